//! Draws a plot as an SVG image.

use std::io::{self, BufWriter, Write};

use super::{Curve, Plot, Point, percent};
use crate::timeline::escaped;

const WIDTH: f64 = 720.0;
/// The frame that the curves are drawn in: its left and top edges, its width and its height.
const LEFT: f64 = 70.0;
const TOP: f64 = 50.0;
const ACROSS: f64 = 620.0;
const DOWN: f64 = 300.0;
/// The baseline of the legend's first line, and the distance between its lines.
const LEGEND: f64 = TOP + DOWN + 64.0;
const LINE: f64 = 18.0;

/// The colours of the curves, in turn. They can be told apart on a light page and on a dark one.
const COLOURS: [&str; 6] = ["#2f81f7", "#db6d28", "#2da44e", "#bf4b8a", "#8957e5", "#b08800"];

const STYLE: &str = "\
text{font:12px sans-serif;fill:#1f2328}.page,.hollow{fill:#fff}.grid{stroke:#d8dee4}\
.goal{stroke:#59636e;stroke-dasharray:2 3}.title{font-size:14px;font-weight:bold}\
.end{text-anchor:end}.middle{text-anchor:middle}.curve{stroke-width:2}\
.partial{stroke-dasharray:5 4}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page,.hollow{fill:#0d1117}\
.grid{stroke:#30363d}.goal{stroke:#9198a1}}";

impl Plot {
    /// Draws the plot as an image. Each probe is a dot, which is hollow if the probe gave up.
    pub fn svg(&self, out: impl Write) -> io::Result<()> {
        let out = &mut BufWriter::new(out);
        let note = LEGEND + LINE * self.curves.len() as f64;
        let (height, namespace) = (note + LINE, r#"xmlns="http://www.w3.org/2000/svg""#);
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        writeln!(out, r#"<svg {namespace} {size} viewBox="0 0 {WIDTH} {height}" role="img">"#)?;
        writeln!(out, "<title>Attainment against load</title>\n<style>{STYLE}</style>")?;
        writeln!(out, r#"<rect class="page" {size} rx="6"/>"#)?;
        text(out, "title", (16.0, 26.0), &format!("Attainment against load, {}", self.title))?;
        self.axes(out)?;
        for (index, (curve, colour)) in self.curves.iter().zip(COLOURS.iter().cycle()).enumerate() {
            let y = LEGEND + LINE * index as f64;
            writeln!(out, r#"<g stroke="{colour}" fill="{colour}">"#)?;
            self.curve(out, curve)?;
            writeln!(out, r#"<path class="curve" d="M{LEFT} {}h20"/></g>"#, y - 4.0)?;
            text(out, "", (LEFT + 28.0, y), &curve.caption())?;
        }
        if self.curves.iter().flat_map(|it| &it.points).any(|it| it.is_partial && self.shows(it)) {
            let words = "A hollow dot is a probe that gave up, and covers only the trace's start.";
            text(out, "", (LEFT, note), words)?;
        }
        writeln!(out, "</svg>")?;
        out.flush()
    }

    fn axes(&self, out: &mut impl Write) -> io::Result<()> {
        for depth in (0..=5).map(|step| f64::from(step) / 5.0) {
            let y = TOP + DOWN * depth;
            writeln!(out, r#"<path class="grid" d="M{LEFT} {y:.1}h{ACROSS}"/>"#)?;
            text(out, "end", (LEFT - 8.0, y + 4.0), &self.level(depth))?;
        }
        for (across, label) in self.ticks() {
            let x = LEFT + ACROSS * across;
            writeln!(out, r#"<path class="grid" d="M{x:.1} {TOP}v{DOWN}"/>"#)?;
            text(out, "middle", (x, TOP + DOWN + 18.0), &label)?;
        }
        text(out, "middle", (LEFT + ACROSS / 2.0, TOP + DOWN + 38.0), "requests a second")?;
        let y = TOP + DOWN * self.depth(self.goal);
        writeln!(out, r#"<path class="goal" d="M{LEFT} {y:.1}h{ACROSS}"/>"#)?;
        text(out, "", (LEFT + 6.0, y + 14.0), &format!("goal {}", percent(self.goal)))
    }

    fn curve(&self, out: &mut impl Write, curve: &Curve) -> io::Result<()> {
        let place = |point: &Point| {
            (ACROSS * point.rate / self.widest(), DOWN * self.depth(point.attainment))
        };
        // An inner image cuts off the lines where they leave the frame. It starts a little higher,
        // so that a line at 100% keeps its width.
        let (y, height) = (TOP - 2.0, DOWN + 2.0);
        let frame = format!(r#"x="{LEFT}" y="{y}" width="{ACROSS}" height="{height}""#);
        writeln!(out, r#"<svg {frame} viewBox="0 -2 {ACROSS} {height}">"#)?;
        for pair in curve.points.windows(2).filter(|pair| pair[0].rate < self.widest()) {
            let [(x1, y1), (x2, y2)] = [&pair[0], &pair[1]].map(place);
            let class = if pair[1].is_partial { "curve partial" } else { "curve" };
            writeln!(out, r#"<path class="{class}" d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}"/>"#)?;
        }
        writeln!(out, "</svg>")?;
        for point in curve.points.iter().filter(|point| self.shows(point)) {
            let ((x, y), class) = (place(point), if point.is_partial { "hollow" } else { "whole" });
            let (x, y) = (LEFT + x, TOP + y);
            writeln!(out, r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="2.5"/>"#)?;
        }
        Ok(())
    }

    fn shows(&self, point: &Point) -> bool {
        point.rate <= self.widest() && point.attainment >= self.foot
    }
}

/// Writes a `<text>` element. The words are escaped, so that a name can't inject markup.
fn text(out: &mut impl Write, class: &str, (x, y): (f64, f64), words: &str) -> io::Result<()> {
    writeln!(out, r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, escaped(words))
}
