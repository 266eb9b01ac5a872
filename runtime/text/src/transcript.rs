//! Turns an answer's bytes into text that can be sent as it comes.
//!
//! Two things are held back: the bytes of a character that is not yet whole, and text that may be
//! the start of a stop string. What comes out depends on the bytes alone, not on how they were cut.

use std::mem;

#[derive(Debug, Default)]
pub(crate) struct Transcript {
    stops: Vec<String>,
    unfinished: Vec<u8>,
    held: String,
    stopped: bool,
}

impl Transcript {
    /// Ends the text just before `stop`. An empty one never matches.
    pub fn stop_at(&mut self, stop: String) {
        if !stop.is_empty() {
            self.stops.push(stop);
        }
    }

    /// Whether a stop string has come.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Takes in one token's bytes, and returns the text that is now certain.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        if self.stopped {
            return String::new();
        }
        self.unfinished.extend_from_slice(bytes);
        let whole = self.unfinished.len() - unfinished_len(&self.unfinished);
        self.held.push_str(&String::from_utf8_lossy(&self.unfinished[..whole]));
        self.unfinished.drain(..whole);
        self.release()
    }

    /// Returns what was held back, now that nothing can follow it.
    pub fn finish(&mut self) -> String {
        self.held.push_str(&String::from_utf8_lossy(&mem::take(&mut self.unfinished)));
        self.release() + &mem::take(&mut self.held)
    }

    fn release(&mut self) -> String {
        // The stop that is complete first wins, as it would if the bytes came one by one.
        let found = self.stops.iter().filter_map(|stop| {
            self.held.find(stop.as_str()).map(|start| (start + stop.len(), start))
        });
        if let Some((_, start)) = found.min() {
            self.stopped = true;
            self.unfinished.clear();
            self.held.truncate(start);
            return mem::take(&mut self.held);
        }
        let may_begin_a_stop =
            |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let certain = self.held.char_indices().map(|(at, _)| at).find(may_begin_a_stop);
        self.held.drain(..certain.unwrap_or(self.held.len())).collect()
    }
}

/// How many of the last bytes are the start of a character that more bytes could complete.
fn unfinished_len(bytes: &[u8]) -> usize {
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

    /// The text released by each token, and then at the end.
    fn stream(stops: &[impl ToString], tokens: &[impl AsRef<[u8]>]) -> (Vec<String>, bool) {
        let mut transcript = Transcript::default();
        stops.iter().for_each(|stop| transcript.stop_at(stop.to_string()));
        let mut sent: Vec<_> = tokens.iter().map(|token| transcript.push(token.as_ref())).collect();
        sent.push(transcript.finish());
        (sent, transcript.is_stopped())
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

    /// Few letters, so that stops overlap and characters both form and break.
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
