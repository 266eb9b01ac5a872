//! Buffers an answer's bytes, and releases text as soon as it is safe to send.
//!
//! Two things are held back: the bytes of an incomplete character, and text that might be the start
//! of a stop string. The output depends only on the bytes, not on how they were split into tokens.

use std::mem;
use std::ops::Range;

#[derive(Debug, Default)]
pub(crate) struct TextBuffer {
    stops: Vec<String>,
    unfinished: Vec<u8>,
    held: String,
    /// The ranges of `held` that are names of special tokens. A stop string can match a whole name,
    /// but the names are never sent.
    hidden: Vec<Range<usize>>,
    /// While set, a completed stop string is treated as ordinary text.
    ignores_stops: bool,
    /// The stop string that was found.
    stopped: Option<String>,
}

impl TextBuffer {
    /// Adds a stop string: the text ends just before it. An empty string is ignored.
    pub fn stop_at(&mut self, stop: String) {
        if !stop.is_empty() {
            self.stops.push(stop);
        }
    }

    /// Sets whether stop strings completed by the next tokens are treated as ordinary text.
    pub fn ignore_stops(&mut self, ignores_stops: bool) {
        self.ignores_stops = ignores_stops;
    }

    /// Whether a stop string has been found.
    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// The stop string that has been found.
    pub fn stop_string(&self) -> Option<&str> {
        self.stopped.as_deref()
    }

    /// Adds one token's bytes, and returns the text that is now safe to send.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        if self.is_stopped() {
            return String::new();
        }
        let new = self.held.len();
        self.unfinished.extend_from_slice(bytes);
        self.decode(self.unfinished.len() - unfinished_len(&self.unfinished));
        self.release(new)
    }

    /// Adds a special token, whose name is never sent but may be all or part of a stop string.
    pub fn push_special(&mut self, spelling: &str) -> String {
        if self.is_stopped() || !self.stops.iter().any(|stop| stop.contains(spelling)) {
            return String::new();
        }
        let new = self.held.len();
        self.decode(self.unfinished.len());
        self.hidden.push(self.held.len()..self.held.len() + spelling.len());
        self.held.push_str(spelling);
        self.release(new)
    }

    /// Ends a stretch of text, and returns what was still held back.
    pub fn finish(&mut self) -> String {
        let new = self.held.len();
        self.decode(self.unfinished.len());
        self.release(new) + &self.take(self.held.len())
    }

    /// Decodes the first `bytes` bytes of `unfinished`, and appends them to `held`.
    fn decode(&mut self, bytes: usize) {
        self.held.push_str(&String::from_utf8_lossy(&self.unfinished[..bytes]));
        self.unfinished.drain(..bytes);
    }

    /// Looks for a stop string that ends after offset `new` of `held`. If there is one, stops the
    /// buffer and returns the text before it. Otherwise removes and returns all the text that can't
    /// be the start of a stop string.
    fn release(&mut self, new: usize) -> String {
        if let Some(stop) = self.find_stop(new).filter(|_| !self.ignores_stops) {
            let stopped = Some(self.held[stop.clone()].to_owned());
            let text = self.take(stop.start);
            *self = Self { stopped, ..Self::default() };
            return text;
        }
        let may_begin_a_stop = |&at: &usize| {
            self.is_boundary(at) && self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]))
        };
        let certain = (0..self.held.len()).find(may_begin_a_stop);
        self.take(certain.unwrap_or(self.held.len()))
    }

    /// The place of the stop string that ends earliest after offset `new`. Choosing by the end
    /// gives the same result as if the bytes had come one at a time.
    fn find_stop(&self, new: usize) -> Option<Range<usize>> {
        (new + 1..=self.held.len()).filter(|&end| self.is_boundary(end)).find_map(|end| {
            let befores = self.stops.iter().filter_map(|stop| self.held[..end].strip_suffix(stop));
            Some(befores.map(str::len).filter(|&start| self.is_boundary(start)).min()?..end)
        })
    }

    /// Whether byte `at` of the held text is inside neither a character nor a special token.
    fn is_boundary(&self, at: usize) -> bool {
        let is_inside = |token: &Range<usize>| token.start < at && at < token.end;
        self.held.is_char_boundary(at) && !self.hidden.iter().any(is_inside)
    }

    /// Removes `held[..end]`, and returns it without the names of special tokens.
    fn take(&mut self, end: usize) -> String {
        let mut text: String = self.held.drain(..end).collect();
        let later = self.hidden.split_off(self.hidden.partition_point(|token| token.start < end));
        let later = later.into_iter().map(|token| token.start - end..token.end - end).collect();
        for token in mem::replace(&mut self.hidden, later).into_iter().rev() {
            text.replace_range(token, "");
        }
        text
    }
}

/// The number of bytes at the end of `bytes` that begin a character and don't complete it.
pub(crate) fn unfinished_len(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    match str::from_utf8(tail) {
        Err(error) if error.error_len().is_none() => tail.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns the text released by each token and then by `finish`, and whether a stop string was
    /// found.
    fn stream(stops: &[impl ToString], tokens: &[impl AsRef<[u8]>]) -> (Vec<String>, bool) {
        let mut buffer = TextBuffer::default();
        stops.iter().for_each(|stop| buffer.stop_at(stop.to_string()));
        let mut sent: Vec<_> = tokens.iter().map(|token| buffer.push(token.as_ref())).collect();
        sent.push(buffer.finish());
        (sent, buffer.is_stopped())
    }

    #[test]
    fn a_character_that_spans_tokens_is_sent_once_it_is_whole() {
        assert_eq!(stream(&[""], &[&[0xe6, 0xad][..], &[0xaa]]).0, ["", "歪", ""]);
    }

    #[test]
    fn bytes_that_can_never_be_a_character_are_not_held() {
        let tokens = [&[0xff][..], &[b'a', 0xe6], &[b'b', 0xe6]];
        assert_eq!(stream(&[""], &tokens).0, ["\u{fffd}", "a", "\u{fffd}b", "\u{fffd}"]);
    }

    #[test]
    fn a_stop_string_spans_tokens_and_is_not_sent() {
        let (sent, stopped) = stream(&["END"], &["a E", "N", "D b", "c"]);
        assert_eq!(sent, ["a ", "", "", "", ""]);
        assert!(stopped);
    }

    #[test]
    fn a_false_start_is_released_when_it_fails_or_the_answer_ends() {
        let (sent, stopped) = stream(&["END"], &["E", "N", "E", "N"]);
        assert_eq!(sent, ["", "", "EN", "", "EN"]);
        assert!(!stopped);
    }

    #[test]
    fn a_special_token_matches_only_whole_and_is_never_sent() {
        let stream = |stops: &[&str], tokens: &[&str]| {
            let mut buffer = TextBuffer::default();
            stops.iter().for_each(|&stop| buffer.stop_at(stop.into()));
            let sent = tokens.iter().map(|&token| match token {
                "<s>" => buffer.push_special(token),
                text => buffer.push(text.as_bytes()),
            });
            (sent.collect::<String>() + &buffer.finish(), buffer.is_stopped())
        };
        assert_eq!(stream(&["END", "<s>"], &["aE", "<s>", "b"]), ("aE".into(), true));
        assert_eq!(stream(&["<s>"], &["a<", "s>", "b"]), ("a".into(), true));
        assert_eq!(stream(&["s", "<", ">b", "<s>x"], &["a", "<s>", "b"]), ("ab".into(), false));
        let turns = ["a\n", "<s>", "bot\n", "<s>", "user", "b"];
        assert_eq!(stream(&["\n<s>user"], &turns), ("a\nbot".into(), true));
        assert_eq!(stream(&["<s><s>a"], &["<s>", "<s>", "<s>"]), (String::new(), false));
    }

    /// Picks one of only a few bytes, so that stop strings often overlap, and both valid and
    /// invalid UTF-8 are common.
    fn byte() -> impl Strategy<Value = u8> {
        prop::sample::select(&[b'a', b'b', 0xe6, 0xad, 0xaa, 0xf0, 0x9f, 0xc3][..])
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_joined_stream_is_the_unstreamed_text_up_to_the_first_stop(
            tokens in prop::collection::vec(prop::collection::vec(byte(), 0..5), 0..12),
            stops in prop::collection::vec("[abê\u{fffd}]{1,4}", 0..3),
        ) {
            let text = String::from_utf8_lossy(&tokens.concat()).into_owned();
            let mut heads = text.char_indices().map(|(at, last)| &text[..at + last.len_utf8()]);
            let before_stop = heads.find_map(|head| {
                stops.iter().filter_map(|stop| head.strip_suffix(stop.as_str())).min()
            });

            let (sent, stopped) = stream(&stops, &tokens);
            prop_assert_eq!(sent.concat(), before_stop.unwrap_or(&text));
            prop_assert_eq!(stopped, before_stop.is_some());
        }
    }
}
