//! Divides a reply's text into reasoning, text and tool calls, as it arrives.

use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::{BoxFuture, Fuse};

use super::calls::{CallSink, Calling};
use super::output::Output;
use super::scanner::Scanner;
use super::thoughts::Reasoning;
use crate::Delta;

/// Parses one reply.
pub(crate) struct Parser {
    input: UnboundedSender<String>,
    /// Runs whenever text is pushed, until it needs more. The mutex only makes the parser `Sync`.
    parse: Mutex<Fuse<BoxFuture<'static, ()>>>,
    output: Output,
}

impl Parser {
    pub fn new(reasoning: Option<Reasoning>, calling: Option<Arc<Calling>>) -> Self {
        let ((input, text), output) = (mpsc::unbounded(), Output::default());
        let mut reader = Reader { scanner: Scanner::new(text), output: output.clone() };
        let parse = async move {
            if let Some(reasoning) = reasoning {
                reader.reasoning(reasoning).await;
            }
            if let Some(calling) = calling {
                reader.text_and_calls(calling).await;
            }
            reader.plain_text().await;
        };
        let mut this = Self { input, parse: Mutex::new(parse.boxed().fuse()), output };
        this.run();
        this
    }

    /// Adds text, and returns the parts of the reply that are now certain.
    pub fn push(&mut self, text: String) -> Delta {
        // Sending fails only after `finish`, when there is no more text.
        let _ = self.input.unbounded_send(text);
        self.run()
    }

    /// Ends the reply with the text `last`, and returns the parts that were still uncertain.
    pub fn finish(&mut self, last: String) -> Delta {
        let _ = self.input.unbounded_send(last);
        self.input.close_channel();
        self.run()
    }

    fn run(&mut self) -> Delta {
        self.parse.get_mut().unwrap_or_else(PoisonError::into_inner).now_or_never();
        self.output.take()
    }

    /// Whether the text so far ends inside the reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.output.is_reasoning()
    }

    /// How many calls have begun.
    pub fn calls(&self) -> usize {
        self.output.calls()
    }
}

struct Reader {
    scanner: Scanner,
    output: Output,
}

impl Reader {
    /// Reads the reasoning, if the reply starts with any, and drops the whitespace around it.
    async fn reasoning(&mut self, Reasoning { thoughts, is_open }: Reasoning) {
        if !is_open && self.scanner.expect(thoughts.open).await.is_none() {
            return;
        }
        self.output.set_reasoning(true);
        self.drop_space().await;
        self.text_before(&[thoughts.close]).await;
        if !self.scanner.eat(thoughts.close).await {
            self.scanner.settle();
            return;
        }
        self.output.set_reasoning(false);
        self.drop_space().await;
    }

    /// Reads text and blocks of calls. Whitespace next to a call is dropped, because the template
    /// writes its own there.
    async fn text_and_calls(&mut self, calling: Arc<Calling>) {
        let (format, has_output) = (calling.format, calling.has_output);
        let mut calls = CallSink::new(calling, self.output.clone());
        self.scanner.skip_space().await;
        let mut is_bare = !has_output && format.starts_bare() && self.scanner.sees("{").await;
        loop {
            let takes_text = !is_bare && !has_output;
            if takes_text {
                self.text_before(format.markers()).await;
            }
            let Some(marker) = self.marker(format.markers()).await.or(is_bare.then_some("")) else {
                return;
            };
            let (before, is_whole) =
                (self.output.calls(), format.read(marker, &mut self.scanner, &mut calls).await);
            if is_whole.is_some() {
                self.scanner.settle();
            }
            let unread = self.scanner.settle();
            if self.output.calls() == before || !unread.trim().is_empty() {
                self.output.write(unread);
            } else {
                self.drop_space().await;
            }
            is_bare = false;
        }
    }

    /// Moves past the one of `markers` that comes next, and returns it.
    async fn marker(&mut self, markers: &[&'static str]) -> Option<&'static str> {
        for marker in markers {
            if self.scanner.eat(marker).await {
                return Some(marker);
            }
        }
        None
    }

    /// Passes text on until one of `ends` or the reply's end. Whitespace at the end of that text is
    /// left unsettled, for the caller to keep or drop.
    async fn text_before(&mut self, ends: &[&str]) {
        while let Some(character) = self.scanner.next_before(ends).await {
            if !character.is_whitespace() {
                self.output.write(self.scanner.settle());
            }
        }
    }

    /// Passes on all the text that is left.
    async fn plain_text(&mut self) {
        self.output.write(self.scanner.settle());
        while self.scanner.next_before(&[]).await.is_some() {
            self.output.write(self.scanner.settle());
        }
    }

    async fn drop_space(&mut self) {
        self.scanner.skip_space().await;
        self.scanner.settle();
    }
}
