//! Shows one policy's run of the demo on standard error: as live lines on a terminal, and as a log
//! otherwise.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use console::{Term, measure_text_width, style};
use indicatif::{MultiProgress, ProgressBar};
use laneway::{TokenId, Tokenizer};

use crate::bars;
use crate::measure::{Event, Phase};

/// A stream that has been silent for this long is shown as paused.
const NOTICEABLE: Duration = Duration::from_millis(500);
/// The width of the label and status to the left of a stream's text.
const MARGIN: usize = 26;

pub struct Screen<'a> {
    tokenizer: &'a Tokenizer,
    lines: MultiProgress,
    read: ProgressBar,
    streams: RefCell<Vec<Stream>>,
}

struct Stream {
    line: ProgressBar,
    ids: Vec<TokenId>,
    last_token: Option<Instant>,
}

impl<'a> Screen<'a> {
    pub fn new(policy: &str, streams: usize, tokenizer: &'a Tokenizer) -> Self {
        bars::note(format_args!("\n{}", style(format!("Under {policy}")).for_stderr().bold()));
        let lines = MultiProgress::new();
        let stream =
            |_| Stream { line: lines.add(bars::bar("{msg}")), ids: Vec::new(), last_token: None };
        let streams = RefCell::new((0..streams).map(stream).collect());
        Self { tokenizer, read: lines.add(bars::reading()), lines, streams }
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Phase(phase) => self.announce(phase),
            Event::Read(progress) => bars::show_read(&self.read, progress),
            Event::Token { stream, id } => {
                let stream = &mut self.streams.borrow_mut()[stream];
                stream.ids.push(id);
                stream.last_token = Some(Instant::now());
            }
        }
        if !self.lines.is_hidden() {
            for (index, stream) in self.streams.borrow().iter().enumerate() {
                stream.line.set_message(self.describe(index, stream));
            }
        }
    }

    /// Clears the live lines, and prints each stream's final state as an ordinary line.
    pub fn close(self) {
        self.read.finish_and_clear();
        let streams = self.streams.take();
        streams.iter().for_each(|stream| stream.line.finish_and_clear());
        for (index, stream) in streams.iter().enumerate() {
            bars::note(self.describe(index, stream));
        }
    }

    fn announce(&self, phase: Phase) {
        let words = match phase {
            Phase::Alone => "  Reading the prompt alone",
            Phase::Streams => "  Starting the streams    ",
            Phase::Beside => "  Reading it beside them  ",
        };
        self.read.set_position(0);
        self.read.set_message(words);
        if self.lines.is_hidden() {
            bars::note(words.trim_end());
        }
    }

    fn describe(&self, index: usize, stream: &Stream) -> String {
        let state = match stream.last_token.map(|at| at.elapsed()) {
            None => style("not started".to_owned()).dim(),
            Some(pause) if pause >= NOTICEABLE => {
                style(format!("paused {:.1} s", pause.as_secs_f64())).red()
            }
            Some(_) => style(format!("{} tokens", stream.ids.len())).green(),
        };
        let columns = usize::from(Term::stderr().size().1).saturating_sub(MARGIN + 2);
        let recent = &stream.ids[stream.ids.len().saturating_sub(columns)..];
        let text = tail(&self.tokenizer.decode(recent), columns);
        format!("  Stream {} {:>14} {text}", index + 1, state.for_stderr())
    }
}

/// As much of the end of `text` as fits on one line of `columns`, without control characters.
fn tail(text: &str, columns: usize) -> String {
    let is_blank = |character: char| character.is_whitespace() || character.is_control();
    let words = text.trim_end_matches('\u{fffd}').split(is_blank).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    let mut width = 0;
    let fitting = line.char_indices().rev().take_while(|&(at, character)| {
        width += measure_text_width(&line[at..at + character.len_utf8()]);
        width <= columns
    });
    fitting.last().map_or("", |(at, _)| &line[at..]).to_owned()
}

#[cfg(test)]
mod tests {
    use super::tail;

    #[test]
    fn a_streams_text_stays_on_its_line() {
        assert_eq!(tail("one\n\n\u{1b}[2Jtwo\u{fffd}", 20), "one [2Jtwo");
        assert_eq!(tail("a 灯台守", 5), "台守");
        assert_eq!(tail("abc", 0), "");
    }
}
