//! Chooses which requests and which range of time an SVG shows. All its panels show the same ones.

use std::ops::Range;
use std::time::Duration;

use laneway_core::Time;

use super::row::Row;
use super::{MOST_ROWS, Rows};

pub(super) struct Scene {
    /// The indices of the requests that are shown, each as one row of the timeline.
    pub(super) shown: Range<usize>,
    /// The range of the time axis, in seconds since each run's first arrival.
    pub(super) seconds: Range<f64>,
}

impl Scene {
    /// Shows all the requests of `runs`, or if there are too many, those around the longest pause.
    pub(super) fn of(runs: &[Rows]) -> Self {
        let count = runs.iter().map(|run| run.rows.len()).max().unwrap_or(0);
        let rows = runs.iter().flat_map(|run| run.rows.iter().enumerate());
        let worst = rows.max_by_key(|(_, row)| row.longest_pause).map_or(0, |(index, _)| index);
        let first = worst.saturating_sub(MOST_ROWS / 2).min(count.saturating_sub(MOST_ROWS));
        let shown = first..count.min(first + MOST_ROWS);

        let lives = runs.iter().flat_map(|run| {
            let rows = run.rows.iter().skip(first).take(shown.len());
            rows.map(|row| (row.arrived - run.origin, row.until() - run.origin))
        });
        let (start, end) = lives.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let end = end.max(start + Duration::from_millis(1));
        Self { shown, seconds: start.as_secs_f64()..end.as_secs_f64() }
    }

    pub(super) fn rows<'a>(&self, run: &'a Rows) -> &'a [Row] {
        run.rows.get(self.shown.start..self.shown.end.min(run.rows.len())).unwrap_or_default()
    }

    /// The position of `time` on the axis, from 0 to 1.
    pub(super) fn position(&self, run: &Rows, time: Time) -> f64 {
        self.along((time - run.origin).as_secs_f64())
    }

    fn along(&self, seconds: f64) -> f64 {
        (seconds - self.seconds.start) / (self.seconds.end - self.seconds.start)
    }

    /// The axis's ticks: up to ten round times, each with its position and its label.
    pub(super) fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let Range { start, end } = self.seconds;
        let least = (end - start) / 9.0;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&step| step >= least);
        let step = step.unwrap_or(10.0 * power);
        let decimals = (-step.log10()).ceil().max(0.0) as usize;
        ((start / step).ceil() as u64..=(end / step) as u64).map(move |index| {
            let seconds = index as f64 * step;
            (self.along(seconds), format!("{seconds:.decimals$} s"))
        })
    }
}
