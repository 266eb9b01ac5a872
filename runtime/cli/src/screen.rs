//! Shows a model's words on a terminal, without letting them control it.

use std::io::{self, Write};

use console::style;

/// `text` without the control characters that begin escape sequences or move the cursor back. A
/// prompt can make a model write those, to hide text, retitle the window or set the clipboard.
pub fn harmless(text: &str) -> String {
    let shown = |character: char| match character {
        '\n' | '\t' => Some(character),
        '\r' => None,
        _ if character.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(character),
    };
    text.chars().filter_map(shown).collect()
}

/// Streams one reply: its text to `out`, and its reasoning apart from that to `aside`.
pub struct Screen<O, A> {
    out: O,
    aside: A,
    /// Whether the text is written as it is, control characters and all.
    is_verbatim: bool,
    /// Whether reasoning has been shown, and no text since.
    is_reasoning: bool,
    /// Whether the last thing that was shown left its line unfinished.
    is_mid_line: bool,
}

impl<O: Write, A: Write> Screen<O, A> {
    pub fn new(out: O, aside: A) -> Self {
        Self { out, aside, is_verbatim: false, is_reasoning: false, is_mid_line: false }
    }

    /// Leaves the text as the model wrote it, for an `out` that is no terminal.
    pub fn verbatim(self, is_verbatim: bool) -> Self {
        Self { is_verbatim, ..self }
    }

    pub fn reasoning(&mut self, words: &str) -> io::Result<()> {
        let words = harmless(words);
        if words.is_empty() {
            return Ok(());
        }
        if !self.is_reasoning {
            self.end_line()?;
            self.is_reasoning = true;
            self.put_aside("Thinking:\n");
        }
        self.is_mid_line = !words.ends_with('\n');
        self.put_aside(&words);
        Ok(())
    }

    pub fn text(&mut self, words: &str) -> io::Result<()> {
        let words = if self.is_verbatim { words } else { &harmless(words) };
        if words.is_empty() {
            return Ok(());
        }
        if self.is_reasoning {
            self.end_line()?;
            self.is_reasoning = false;
            self.put_aside("\n");
        }
        self.is_mid_line = !words.ends_with('\n');
        self.out.write_all(words.as_bytes())?;
        self.out.flush()
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        match (std::mem::take(&mut self.is_mid_line), self.is_reasoning) {
            (false, _) => {}
            (true, true) => self.put_aside("\n"),
            (true, false) => writeln!(self.out)?,
        }
        Ok(())
    }

    /// A failure to write is ignored, since the answer may be wanted even if the reasoning is not.
    fn put_aside(&mut self, words: &str) {
        let _ = write!(self.aside, "{}", style(words).for_stderr().dim());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_but_line_breaks_and_tabs_gets_through() {
        let shown = harmless("a\x1b]52;c;aGk=\x07\u{9b}2J\x08\x7f\r\n\té");
        assert_eq!(shown, "a\u{fffd}]52;c;aGk=\u{fffd}\u{fffd}2J\u{fffd}\u{fffd}\n\té");
    }

    #[test]
    fn reasoning_is_kept_out_of_the_text_and_each_ends_its_line() {
        let mut screen = Screen::new(Vec::new(), Vec::new());
        ["Hm", "", "m\x07."].iter().try_for_each(|words| screen.reasoning(words)).unwrap();
        ["", "Four", "."].iter().try_for_each(|words| screen.text(words)).unwrap();
        screen.end_line().unwrap();
        let aside = String::from_utf8(screen.aside).unwrap();
        assert_eq!(console::strip_ansi_codes(&aside), "Thinking:\nHmm\u{fffd}.\n\n");
        assert_eq!(screen.out, b"Four.\n");
    }
}
