//! Draws the strips under an SVG panel's requests: the two lanes, the queue and the KV pool.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::{Lane, Time};

use super::canvas::{AXIS, Canvas, LEFT, MARGIN};
use super::gauges::{Gauge, levels};
use super::lanes::{Bar, Lanes};
use super::recording::Recording;
use super::scene::Scene;
use crate::spelling::{counted, grouped};

/// The heights of a lane's strip, of a strip of two gauges, and of the space above each.
const LANE: f64 = 16.0;
const GAUGES: f64 = 34.0;
const SPACE: f64 = 6.0;
pub(super) const HEIGHT: f64 = 2.0 * (LANE + GAUGES) + 4.0 * SPACE;

/// The time axis has a column for each pixel.
const COLUMNS: usize = AXIS as usize;
/// The most steps on one track that are drawn one by one.
const MOST_STEPS: usize = COLUMNS / 2;
/// The narrowest read step that has room for its request's id.
const LABELLED: f64 = 44.0;

pub(super) struct Strips<'a> {
    pub(super) run: &'a Recording,
    pub(super) scene: &'a Scene<'a>,
}

impl Strips<'_> {
    pub(super) fn draw(&self, canvas: &mut Canvas<impl Write>, top: f64) -> io::Result<()> {
        let mut y = top + SPACE;
        for (lane, name) in Lanes::NAMED {
            self.lane(canvas, lane, name, y)?;
            y += LANE + SPACE;
        }
        let peak =
            |run: &&Recording| run.gauges.peak(Gauge::Waiting, &run.times(&self.scene.window));
        let longest = self.scene.peers.iter().map(peak).max().unwrap_or(0);
        let queue =
            [(Gauge::Waiting, "waiting", "waiting"), (Gauge::Queue, "queue", "with no slot")];
        self.gauges(canvas, queue, longest, y, |peak| grouped(peak as usize))?;

        let pages = self.run.gauges.pool;
        let pool = [(Gauge::Filled, "filled", "KV pool filled"), (Gauge::Held, "held", "held")];
        let share = |peak| format!("{:.0}%", 100.0 * f64::from(peak) / f64::from(pages.max(1)));
        self.gauges(canvas, pool, pages, y + GAUGES + SPACE, share)
    }

    fn window(&self) -> Range<Time> {
        self.run.times(&self.scene.window)
    }

    /// How many pixels along the axis `time` is.
    fn pixel(&self, time: Time) -> f64 {
        AXIS * self.scene.position(self.run.offset(time))
    }

    fn lane(
        &self,
        canvas: &mut Canvas<impl Write>,
        lane: Lane,
        name: &str,
        y: f64,
    ) -> io::Result<()> {
        let window = self.window();
        let tracks = self.run.lanes.tracks(lane).map(|track| track.bars(&window)).collect_vec();
        let steps = tracks.iter().copied().flatten().map(|bar| bar.steps as usize).sum();
        canvas.rect("strip", [LEFT, y, AXIS, LANE])?;
        canvas.text("", (MARGIN, y + 12.0), name)?;
        canvas.text("faint end", (LEFT - 8.0, y + 12.0), counted(steps, "step"))?;

        let class = if lane == Lane::Read { "reading" } else { "decoding" };
        if steps > MOST_STEPS {
            let mut busy = [0.0; COLUMNS];
            tracks.iter().copied().flatten().for_each(|bar| self.spread(bar, &mut busy));
            return area(canvas, class, &busy.map(|it| it / tracks.len() as f64), y + LANE, LANE);
        }
        let height = LANE / tracks.len() as f64;
        for (place, bars) in tracks.iter().enumerate() {
            let top = y + height * place as f64;
            let outline = |bar: &Bar| {
                let (x, right) = (self.pixel(bar.start), self.pixel(bar.end));
                // Leave a hairline after each step, so that neighbours can be told apart.
                let width = (right - x - 0.7).max(0.6);
                format!("M{:.1} {top:.1}h{width:.1}v{height:.1}h-{width:.1}z", LEFT + x)
            };
            canvas.path(class, bars.iter().map(outline).format(""))?;
        }
        for bar in tracks.iter().copied().flatten().filter(|_| lane == Lane::Read) {
            let (x, right) = (self.pixel(bar.start), self.pixel(bar.end));
            if right - x >= LABELLED {
                canvas.text(
                    "inside middle",
                    (LEFT + (x + right) / 2.0, y + 12.0),
                    bar.request.0,
                )?;
            }
        }
        Ok(())
    }

    /// Adds to each column the share of it in which `bar` was busy.
    fn spread(&self, bar: &Bar, busy: &mut [f64; COLUMNS]) {
        let length = (bar.end - bar.start).max(Duration::from_nanos(1));
        let (left, right) = (self.pixel(bar.start), self.pixel(bar.end));
        let columns = busy.iter_mut().enumerate().take(right.ceil() as usize).skip(left as usize);
        for (column, busy) in columns {
            let overlap = right.min(column as f64 + 1.0) - left.max(column as f64);
            *busy += overlap * bar.busy.div_duration_f64(length);
        }
    }

    /// Draws two gauges, each given with its class and its name. The second counts a part of the
    /// first. The top of the strip is at the level `full`.
    fn gauges(
        &self,
        canvas: &mut Canvas<impl Write>,
        gauges: [(Gauge, &str, &str); 2],
        full: u32,
        y: f64,
        spell: impl Fn(u32) -> String,
    ) -> io::Result<()> {
        canvas.rect("strip", [LEFT, y, AXIS, GAUGES])?;
        for ((gauge, class, name), baseline) in gauges.into_iter().zip([y + 13.0, y + 29.0]) {
            let peaks = self.peaks(gauge);
            let peak = spell(self.run.gauges.peak(gauge, &self.window()));
            canvas.rect(class, [MARGIN, baseline - 9.0, 10.0, 10.0])?;
            canvas.text("", (MARGIN + 15.0, baseline), name)?;
            canvas.text("faint end", (LEFT - 8.0, baseline), format_args!("up to {peak}"))?;
            let shares = peaks.map(|peak| f64::from(peak) / f64::from(full.max(1)));
            area(canvas, class, &shares, y + GAUGES, GAUGES)?;
        }
        Ok(())
    }

    /// A gauge's highest level in each column.
    fn peaks(&self, gauge: Gauge) -> [u32; COLUMNS] {
        let (window, mut peaks) = (self.window(), [0; COLUMNS]);
        let levels = levels(self.run.gauges.changes(gauge, &window)).chain([(window.end, 0)]);
        for ((from, level), (to, _)) in levels.tuple_windows() {
            let first = (self.pixel(from) as usize).min(COLUMNS - 1);
            let end = (self.pixel(to).ceil() as usize).clamp(first + 1, COLUMNS);
            peaks[first..end].iter_mut().for_each(|peak| *peak = level.max(*peak));
        }
        peaks
    }
}

/// Fills each column up from `bottom`, to its share of `height`.
fn area(
    canvas: &mut Canvas<impl Write>,
    class: &str,
    shares: &[f64; COLUMNS],
    bottom: f64,
    height: f64,
) -> io::Result<()> {
    // Round to half a pixel, so that level stretches are written once, but never down to nothing.
    let halves = |share: f64| (2.0 * height * share.min(1.0)).round().max(f64::from(share > 0.0));
    let runs = shares.iter().map(|&share| bottom - halves(share) / 2.0).dedup_with_count();
    let outline = runs.format_with("", |(width, top), f| f(&format_args!("V{top}h{width}")));
    canvas.path(class, format_args!("M{LEFT} {bottom}{outline}V{bottom}z"))
}
