//! Draws timelines as an SVG image, with one panel per timeline.

use std::io::{self, Write};
use std::ops::Range;

use itertools::Itertools;
use laneway_core::Time;
use rustc_hash::FxHashMap;

use super::Timeline;
use super::canvas::{AXIS, Canvas, LEFT, MARGIN, time};
use super::recording::Recording;
use super::row::{Row, Snapshots, Span, State};
use super::scene::Scene;
use super::strips::{self, Strips};
use crate::spelling::{clipped, counted, grouped};

/// The heights of the legend, of a panel's heading and of the labels under a panel's axis.
const LEGEND: f64 = 40.0;
const HEADING: f64 = 30.0;
const FOOT: f64 = 36.0;
/// The smallest row height at which text still fits in the row.
const LEGIBLE: f64 = 12.0;

/// Draws `timelines`, with a row for each request, and under those the lanes, the queue and the KV
/// pool.
///
/// Of more than 120 requests it shows only some, and says which. Steps that are too many to tell
/// apart are drawn as the share of the time that their lane was busy. So the image's size doesn't
/// depend on the length of the run.
pub fn svg(timelines: &[Timeline], out: impl Write) -> io::Result<()> {
    let runs = timelines.iter().map(Timeline::snapshot).collect_vec();
    let (mut panels, mut top) = (Vec::new(), LEGEND);
    for run in &runs {
        let panel = Panel::new(run, Scene::of(run, &runs), top);
        top = panel.axis() + FOOT;
        panels.push(panel);
    }
    let mut canvas = Canvas::open(out, top)?;
    legend(&mut canvas, &runs)?;
    panels.iter().try_for_each(|panel| panel.draw(&mut canvas))?;
    canvas.close()
}

fn legend(canvas: &mut Canvas<impl Write>, runs: &[Recording]) -> io::Result<()> {
    for (index, state) in State::ALL.into_iter().enumerate() {
        let x = LEFT + 96.0 * index as f64;
        canvas.rect(state, [x, 16.0, 12.0, 12.0])?;
        let label = match runs.first().filter(|_| state == State::Stalled) {
            Some(run) => format!("{state}: no token for over {}", time(run.stall)),
            None => state.to_string(),
        };
        canvas.text("", (x + 17.0, 26.0), label)?;
    }
    Ok(())
}

struct Panel<'a> {
    run: &'a Recording,
    scene: Scene<'a>,
    /// The scene's window, on the run's clock.
    window: Range<Time>,
    /// The y coordinate of the first row.
    first: f64,
    /// The height of a row.
    pitch: f64,
}

impl<'a> Panel<'a> {
    fn new(run: &'a Recording, scene: Scene<'a>, top: f64) -> Self {
        let pitch = (560.0 / scene.shown.len() as f64).clamp(4.0, 20.0).floor();
        Self { run, window: run.times(&scene.window), scene, first: top + HEADING, pitch }
    }

    /// The y coordinate of the row at `place`.
    fn y(&self, place: usize) -> f64 {
        self.first + self.pitch * place as f64
    }

    /// The y coordinate of the time axis.
    fn axis(&self) -> f64 {
        self.y(self.scene.shown.len()) + strips::HEIGHT
    }

    fn draw(&self, canvas: &mut Canvas<impl Write>) -> io::Result<()> {
        let Self { run, scene, first, .. } = self;
        self.heading(canvas)?;
        let axis = self.axis();
        for (position, label) in scene.ticks() {
            let x = LEFT + AXIS * position;
            canvas.path("grid", format_args!("M{x:.1} {first}V{axis}"))?;
            canvas.text("faint middle", (x, axis + 14.0), label)?;
        }
        if let Some((count, how)) = scene.choice {
            let part = format!("{} of {} requests,", scene.shown.len(), grouped(count));
            canvas.text("faint", (MARGIN, axis + 14.0), part)?;
            canvas.text("faint", (MARGIN, axis + 28.0), how)?;
        }
        let rows: FxHashMap<_, _> = run.rows.iter().map(|row| (row.id, row)).collect();
        for (place, id) in scene.shown.iter().enumerate() {
            let Some(row) = rows.get(id) else { continue };
            if self.pitch >= LEGIBLE {
                self.caption(canvas, row, self.y(place))?;
            } else if place % 10 == 0 {
                canvas.text("faint end", (LEFT - 8.0, self.y(place) + 8.0), id)?;
            }
            self.row(canvas, row, self.y(place))?;
        }
        Strips { run, scene }.draw(canvas, self.y(scene.shown.len()))
    }

    fn heading(&self, canvas: &mut Canvas<impl Write>) -> io::Result<()> {
        let (run, baseline) = (self.run, self.first - 10.0);
        canvas.text("title", (MARGIN, baseline), clipped(&run.title, 70))?;
        let pause = run.rows.iter().map(|row| row.longest_pause).max().unwrap_or_default();
        let class = if pause > run.stall { "end alarm" } else { "end" };
        let words = match run.window.is_some() || run.focus.is_some() {
            _ if self.scene.shown.is_empty() => "no request was live in this time".into(),
            true => format!("the whole run's longest pause {}", time(pause)),
            false => format!("longest pause {}", time(pause)),
        };
        canvas.text(class, (LEFT + AXIS, baseline), words)
    }

    fn caption(&self, canvas: &mut Canvas<impl Write>, row: &Row, y: f64) -> io::Result<()> {
        let is_marked = self.run.focus.as_ref().is_some_and(|focus| focus.request == row.id);
        if is_marked {
            let x = MARGIN - 4.0;
            canvas.rect("mark", [x, y - 1.5, LEFT + AXIS + 4.0 - x, self.pitch])?;
        }
        let baseline = y + self.pitch / 2.0 + 3.0;
        let name = match row.labels.is_empty() {
            true => row.id.to_string(),
            false => clipped(&format!("{} {}", row.id.0, row.labels), 15),
        };
        canvas.text(if is_marked { "marked" } else { "" }, (MARGIN, baseline), name)?;
        canvas.text("faint end", (LEFT - 8.0, baseline), counted(row.prompt.get(), "token"))
    }

    fn row(&self, canvas: &mut Canvas<impl Write>, row: &Row, y: f64) -> io::Result<()> {
        let Row { id, prompt, labels, outcome, .. } = row;
        let mut tip = format!("{id}: a prompt of {prompt}, {outcome}\n");
        tip.extend(row.snapshots.map(|Snapshots { restored, taken }| {
            format!("{restored} restored from a snapshot; snapshots taken: {taken}\n")
        }));
        tip += &clipped(labels, 200);
        // Draw one state at a time, with stalls last, so that they are always visible.
        canvas.group(tip.trim_end(), |canvas| {
            State::ALL.into_iter().try_for_each(|state| self.spans(canvas, row, state, y))
        })
    }

    fn spans(
        &self,
        canvas: &mut Canvas<impl Write>,
        row: &Row,
        state: State,
        y: f64,
    ) -> io::Result<()> {
        let height = self.pitch - (self.pitch / 5.0).ceil();
        let x_of = |time| LEFT + AXIS * self.scene.position(self.run.offset(time));
        // A span that ends inside the last one drawn would not show, so it is left out.
        let mut drawn_to = 0.0;
        for &Span { start, end, .. } in row.spans_in(&self.window).filter(|it| it.state == state) {
            let [x, right] = [start, end].map(x_of);
            let width = (right - x).max(if state == State::Stalled { 2.0 } else { 0.5 });
            if right > drawn_to {
                canvas.rect(state, [x, y, width, height])?;
                drawn_to = x + width;
            }
            if state == State::Stalled && width > 100.0 && self.pitch > LEGIBLE {
                let position = (x + width / 2.0, y + height / 2.0 + 4.0);
                canvas.text("inside middle", position, format!("stalled {}", time(end - start)))?;
            }
        }
        Ok(())
    }
}
