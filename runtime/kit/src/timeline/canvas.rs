//! The page of an SVG timeline: its measures, and the elements that are drawn on it.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

pub(super) const WIDTH: f64 = 920.0;
pub(super) const MARGIN: f64 = 16.0;
/// The x coordinate at which the time axis begins. `AXIS` is its length.
pub(super) const LEFT: f64 = 230.0;
pub(super) const AXIS: f64 = WIDTH - LEFT - 30.0;

/// The style sheet. It sets a background, because the page that embeds the image may not follow the
/// system's light or dark theme. Red is used only for stalls.
const STYLE: &str = "\
text{font:12px sans-serif;fill:#1f2328}.page{fill:#fff}.grid{stroke:#d8dee4}.faint{fill:#59636e}\
.title{font-size:14px;font-weight:bold}.end{text-anchor:end}.middle{text-anchor:middle}\
.alarm{fill:#cf222e;font-weight:bold}.inside{fill:#fff;font-weight:bold;font-size:11px}\
.waiting{fill:#c8d1da}.reading{fill:#2f6fce}.parked{fill:#d9b44a}.decoding{fill:#8fd3b6}\
.stalled{fill:#d1242f}.queue{fill:#59636e}.held{fill:#8250df}.filled{fill:#dccbf7}\
.strip{fill:#808080;fill-opacity:.08}.marked{font-weight:bold}\
.mark{fill:#fff3bf;stroke:#9a6700}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.grid{stroke:#30363d}\
.faint{fill:#9198a1}.alarm{fill:#ff7b72}.waiting{fill:#3d444d}.decoding{fill:#2b6e58}\
.stalled{fill:#f03e3e}.queue{fill:#9198a1}.filled{fill:#3c2a5e}.mark{fill:#3b2e00}}";

/// Writes SVG elements. All words are escaped, so that a label can't inject markup.
pub(super) struct Canvas<W: Write>(BufWriter<W>);

impl<W: Write> Canvas<W> {
    pub(super) fn open(out: W, height: f64) -> io::Result<Self> {
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        let (mut out, namespace) = (BufWriter::new(out), r#"xmlns="http://www.w3.org/2000/svg""#);
        writeln!(out, r#"<svg {namespace} {size} viewBox="0 0 {WIDTH} {height}" role="img">"#)?;
        writeln!(out, "<title>What each request was doing when</title>\n<style>{STYLE}</style>")?;
        writeln!(out, r#"<rect class="page" {size} rx="6"/>"#)?;
        Ok(Self(out))
    }

    pub(super) fn close(mut self) -> io::Result<()> {
        writeln!(self.0, "</svg>")?;
        self.0.flush()
    }

    /// Gives all that `draw` draws one tooltip.
    pub(super) fn group(
        &mut self,
        tip: &str,
        draw: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        writeln!(self.0, "<g><title>{}</title>", escaped(tip))?;
        draw(self)?;
        writeln!(self.0, "</g>")
    }

    pub(super) fn rect(&mut self, class: impl Display, area: [f64; 4]) -> io::Result<()> {
        let [x, y, width, height] = area;
        let size = format_args!(r#"width="{width:.1}" height="{height}""#);
        writeln!(self.0, r#"<rect class="{class}" x="{x:.1}" y="{y}" {size}/>"#)
    }

    pub(super) fn path(&mut self, class: &str, commands: impl Display) -> io::Result<()> {
        writeln!(self.0, r#"<path class="{class}" d="{commands}"/>"#)
    }

    pub(super) fn text(
        &mut self,
        class: &str,
        (x, y): (f64, f64),
        words: impl Display,
    ) -> io::Result<()> {
        let words = escaped(&words.to_string());
        writeln!(self.0, r#"<text class="{class}" x="{x:.1}" y="{y}">{words}</text>"#)
    }
}

pub(crate) fn escaped(text: &str) -> String {
    // XML can't contain these characters, even escaped.
    let is_illegal = |it: char| it != '\n' && matches!(it, '\0'..' ' | '\u{fffe}' | '\u{ffff}');
    let text = text.replace(is_illegal, "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(super) fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}
