//! Chooses which requests and which range of time a timeline shows.
//!
//! Runs with the same window and the same request in focus are *peers*. They show the same requests
//! on the same time axis, so that they can be compared.

use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::RequestId;
use rustc_hash::FxHashMap;

use super::MOST_ROWS;
use super::recording::Recording;

/// The most rows around a request in focus. With so few, each row has room for its caption.
const FOCUSED_ROWS: usize = 40;
pub(super) const ALL_TIME: Range<Duration> = Duration::ZERO..Duration::MAX;
const SHORTEST_AXIS: Duration = Duration::from_millis(1);

pub(super) struct Scene<'a> {
    pub(super) peers: Vec<&'a Recording>,
    /// The requests that have a row, in order of arrival.
    pub(super) shown: Vec<RequestId>,
    /// If some requests are left out, how many there were to choose from, and which were chosen.
    pub(super) choice: Option<(usize, &'static str)>,
    /// The range of the time axis.
    pub(super) window: Range<Duration>,
}

impl<'a> Scene<'a> {
    /// What is shown of `run`, which is one of `runs`.
    pub(super) fn of(run: &'a Recording, runs: &'a [Recording]) -> Self {
        let (peers, window) = (peers(run, runs), window(run, runs));
        let range = window.clone().unwrap_or(ALL_TIME);
        let lives = peers.iter().flat_map(|run| run.rows_in(&range).map(move |row| (run, row)));
        let lives =
            lives.sorted_by_key(|(run, row)| (run.offset(row.arrived), row.id)).collect_vec();
        let live = lives.iter().map(|(_, row)| row.id).unique().collect_vec();
        let places: FxHashMap<_, _> =
            live.iter().zip(0_usize..).map(|(&id, at)| (id, at)).collect();
        let paused = lives.iter().max_by_key(|(_, row)| row.longest_pause);
        let paused = paused.map_or(0, |(_, row)| places[&row.id]);

        let mut chosen = (0..live.len()).collect_vec();
        let (most, how) = if let Some(focus) = &run.focus {
            let early =
                lives.iter().filter(|(run, row)| run.offset(row.arrived) < focus.life.start);
            let early = || early.map(|(_, row)| row.id).unique().count();
            let centre = places.get(&focus.request).copied().unwrap_or_else(early);
            let named = peers.iter().flat_map(|run| &run.focus).flat_map(|focus| &focus.others);
            let named = named.filter_map(|id| places.get(id)).collect_vec();
            chosen.sort_by_key(|at| (*at != centre && !named.contains(&at), at.abs_diff(centre)));
            (FOCUSED_ROWS, "near the marked one")
        } else if window.is_some() {
            let stride = live.len().div_ceil(MOST_ROWS);
            chosen.retain(|at| at % stride == paused % stride);
            (MOST_ROWS, "evenly spread")
        } else {
            chosen.sort_by_key(|at| at.abs_diff(paused));
            (MOST_ROWS, "near the longest pause")
        };
        chosen.truncate(most);
        let shown = chosen.into_iter().sorted().map(|at| live[at]).collect_vec();

        let window = window.unwrap_or_else(|| {
            let lives = lives.iter().filter(|(_, row)| shown.contains(&row.id));
            cover(lives.map(|(run, row)| run.offset(row.arrived)..run.offset(row.until())))
        });
        let choice = (shown.len() < live.len()).then_some((live.len(), how));
        Self { peers, shown, choice, window }
    }

    /// The position of `offset` on the axis, from 0 to 1. A time outside the window is at its edge.
    pub(super) fn position(&self, offset: Duration) -> f64 {
        let Range { start, end } = self.window;
        (offset.clamp(start, end) - start).div_duration_f64(end - start)
    }

    /// The axis's ticks: up to ten round times, each with its position and its label.
    pub(super) fn ticks(&self) -> impl Iterator<Item = (f64, String)> + use<> {
        let [start, end] = [self.window.start, self.window.end].map(|it| it.as_secs_f64());
        let least = (self.window.end - self.window.start).as_secs_f64() / 9.0;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&step| step >= least);
        let step = step.unwrap_or(10.0 * power);
        let decimals = (-step.log10()).ceil().max(0.0) as usize;
        let ticks = ((start / step).ceil() as u64..=(end / step) as u64).take(10);
        ticks.map(move |index| {
            let seconds = index as f64 * step;
            ((seconds - start) / (9.0 * least), format!("{seconds:.decimals$} s"))
        })
    }
}

fn peers<'a>(run: &Recording, runs: &'a [Recording]) -> Vec<&'a Recording> {
    let key = |run: &Recording| (run.window.clone(), run.focus.as_ref().map(|it| it.request));
    runs.iter().filter(|other| key(other) == key(run)).collect()
}

/// The range of time that was asked for, by a window or by a request in focus. A window stops where
/// the last of the peers does.
pub(super) fn window(run: &Recording, runs: &[Recording]) -> Option<Range<Duration>> {
    let peers = peers(run, runs);
    let Some(Range { start, end }) = run.window else {
        let lives = peers.iter().flat_map(|run| &run.focus).map(|focus| focus.life.clone());
        return run.focus.is_some().then(|| cover(lives));
    };
    let last = peers.iter().map(|run| run.end()).filter(|&last| last > start).max();
    let last = last.unwrap_or(start.saturating_add(Duration::from_secs(1)));
    Some(cover(std::iter::once(start..end.min(last))))
}

/// The shortest time axis that holds all of `ranges`.
fn cover(ranges: impl Iterator<Item = Range<Duration>>) -> Range<Duration> {
    let all = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
    let start = all.start.min(Duration::MAX - SHORTEST_AXIS);
    start..all.end.max(start + SHORTEST_AXIS)
}
