//! Draws timelines as an SVG image, with one panel per timeline on a common time axis.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use super::row::{Row, Snapshots, Span, State};
use super::scene::Scene;
use super::{Rows, Timeline};

const WIDTH: f64 = 880.0;
const MARGIN: f64 = 16.0;
/// The x coordinate at which the time axis begins. `AXIS` is its length.
const LEFT: f64 = 190.0;
const AXIS: f64 = WIDTH - LEFT - 30.0;
/// The heights of the legend, of a panel's heading and of the labels under a panel's axis.
const LEGEND: f64 = 40.0;
const HEADING: f64 = 30.0;
const FOOT: f64 = 30.0;
/// The smallest row height at which text still fits in the row.
const LEGIBLE: f64 = 12.0;

/// The style sheet. It sets a background, because the page that embeds the image may not follow the
/// system's light or dark theme. Red is used only for stalls.
const STYLE: &str = "\
text{font:12px sans-serif;fill:#1f2328}.page{fill:#fff}.grid{stroke:#d8dee4}.faint{fill:#59636e}\
.title{font-size:14px;font-weight:bold}.end{text-anchor:end}.middle{text-anchor:middle}\
.alarm{fill:#cf222e;font-weight:bold}.inside{fill:#fff;font-weight:bold;font-size:11px}\
.waiting{fill:#c8d1da}.reading{fill:#2f6fce}.parked{fill:#d9b44a}.decoding{fill:#8fd3b6}\
.stalled{fill:#d1242f}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.grid{stroke:#30363d}\
.faint{fill:#9198a1}.alarm{fill:#ff7b72}.waiting{fill:#3d444d}.decoding{fill:#2b6e58}\
.stalled{fill:#f03e3e}}";

/// Draws `timelines`, with a row for each request.
///
/// With more than 120 requests, it shows only those around the longest pause, and says so.
pub fn svg(timelines: &[Timeline], out: impl Write) -> io::Result<()> {
    let runs: Vec<_> = timelines.iter().map(Timeline::snapshot).collect();
    let scene = Scene::of(&runs);
    let pitch = (480.0 / scene.shown.len() as f64).clamp(4.0, 20.0).floor();
    Canvas { out: BufWriter::new(out), scene: &scene, pitch }.draw(&runs)
}

struct Canvas<'a, W> {
    out: W,
    scene: &'a Scene,
    /// The height of a row.
    pitch: f64,
}

impl<W: Write> Canvas<'_, W> {
    fn draw(mut self, runs: &[Rows]) -> io::Result<()> {
        let panel = HEADING + self.pitch * self.scene.shown.len() as f64 + FOOT;
        let height = LEGEND + panel * runs.len() as f64;
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        let (out, namespace) = (&mut self.out, r#"xmlns="http://www.w3.org/2000/svg""#);
        writeln!(out, r#"<svg {namespace} {size} viewBox="0 0 {WIDTH} {height}" role="img">"#)?;
        writeln!(out, "<title>What each request was doing when</title>\n<style>{STYLE}</style>")?;
        writeln!(out, r#"<rect class="page" {size} rx="6"/>"#)?;
        self.legend(runs)?;
        for (index, run) in runs.iter().enumerate() {
            self.panel(run, LEGEND + panel * index as f64)?;
        }
        writeln!(self.out, "</svg>")?;
        self.out.flush()
    }

    fn legend(&mut self, runs: &[Rows]) -> io::Result<()> {
        for (index, state) in State::ALL.into_iter().enumerate() {
            let x = LEFT + 96.0 * index as f64;
            self.rect(state, [x, 16.0, 12.0, 12.0])?;
            let label = match runs.first().filter(|_| state == State::Stalled) {
                Some(run) => format!("{state}: no token for over {}", time(run.stall)),
                None => state.to_string(),
            };
            self.text("", (x + 17.0, 26.0), label)?;
        }
        Ok(())
    }

    fn panel(&mut self, run: &Rows, top: f64) -> io::Result<()> {
        let (rows, shown) = (self.scene.rows(run), &self.scene.shown);
        let (first, bottom) = (top + HEADING, top + HEADING + self.pitch * shown.len() as f64);
        self.text("title", (MARGIN, first - 10.0), clipped(&run.title, 70))?;
        let pause = run.rows.iter().map(|row| row.longest_pause).max().unwrap_or_default();
        let class = if pause > run.stall { "end alarm" } else { "end" };
        self.text(
            class,
            (LEFT + AXIS, first - 10.0),
            format_args!("longest pause {}", time(pause)),
        )?;
        if rows.len() < run.rows.len() {
            let part = format!("{} of {} requests,", rows.len(), grouped(run.rows.len()));
            self.text("faint", (MARGIN, bottom + 14.0), part)?;
            self.text("faint", (MARGIN, bottom + 28.0), "near the longest pause")?;
        }
        for (position, label) in self.scene.ticks() {
            let x = LEFT + AXIS * position;
            writeln!(self.out, r#"<path class="grid" d="M{x:.1} {first}V{bottom}"/>"#)?;
            self.text("faint middle", (x, bottom + 14.0), label)?;
        }
        for (index, row) in rows.iter().enumerate() {
            let y = first + self.pitch * index as f64;
            if self.pitch >= LEGIBLE {
                self.caption(row, y)?;
            } else if index % 10 == 0 {
                self.text("faint end", (LEFT - 8.0, y + 8.0), row.id)?;
            }
            self.row(run, row, y)?;
        }
        Ok(())
    }

    fn caption(&mut self, row: &Row, y: f64) -> io::Result<()> {
        let baseline = y + self.pitch / 2.0 + 3.0;
        let name =
            if row.labels.is_empty() { row.id.to_string() } else { clipped(&row.labels, 12) };
        self.text("", (MARGIN, baseline), name)?;
        let length = format_args!("{} tokens", grouped(row.prompt.get()));
        self.text("faint end", (LEFT - 8.0, baseline), length)
    }

    fn row(&mut self, run: &Rows, row: &Row, y: f64) -> io::Result<()> {
        let Row { id, prompt, labels, outcome, .. } = row;
        let mut tip = format!("{id}: a prompt of {prompt}, {outcome}\n");
        tip.extend(row.snapshots.map(|Snapshots { restored, taken }| {
            format!("{restored} restored from a snapshot; snapshots taken: {taken}\n")
        }));
        tip += &clipped(labels, 200);
        writeln!(self.out, "<g><title>{}</title>", escaped(tip.trim_end()))?;
        let height = self.pitch - (self.pitch / 5.0).ceil();
        // Draw one state at a time, with stalls last and with a minimum width, so that they are
        // always visible.
        for state in State::ALL {
            // A span that ends inside the last one drawn would not show, so it is left out.
            let mut drawn_to = 0.0;
            for &Span { start, end, .. } in row.spans.iter().filter(|span| span.state == state) {
                let [x, right] = [start, end].map(|it| LEFT + AXIS * self.scene.position(run, it));
                let width = (right - x).max(if state == State::Stalled { 2.0 } else { 0.5 });
                if right > drawn_to {
                    self.rect(state, [x, y, width, height])?;
                    drawn_to = x + width;
                }
                if state == State::Stalled && width > 100.0 && self.pitch > LEGIBLE {
                    let position = (x + width / 2.0, y + height / 2.0 + 4.0);
                    let label = format_args!("stalled {}", time(end - start));
                    self.text("inside middle", position, label)?;
                }
            }
        }
        writeln!(self.out, "</g>")
    }

    fn rect(&mut self, class: State, [x, y, width, height]: [f64; 4]) -> io::Result<()> {
        let size = format_args!(r#"width="{width:.1}" height="{height}""#);
        writeln!(self.out, r#"<rect class="{class}" x="{x:.1}" y="{y}" {size}/>"#)
    }

    /// Writes a `<text>` element. The words are escaped, so that a label can't inject markup.
    fn text(&mut self, class: &str, (x, y): (f64, f64), words: impl Display) -> io::Result<()> {
        let words = escaped(&words.to_string());
        writeln!(self.out, r#"<text class="{class}" x="{x:.1}" y="{y}">{words}</text>"#)
    }
}

fn escaped(text: &str) -> String {
    // XML can't contain these characters, even escaped.
    let is_illegal = |it: char| it != '\n' && matches!(it, '\0'..' ' | '\u{fffe}' | '\u{ffff}');
    let text = text.replace(is_illegal, "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn clipped(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}

fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
