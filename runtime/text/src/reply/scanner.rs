//! Reads a reply's text while it is still arriving.
//!
//! Each method waits until there is enough text to decide. So a parser is plain sequential code,
//! and its result can't depend on where the text was cut into tokens.

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;

/// A position in a reply. The reply ends when the sender of its text is dropped.
pub(crate) struct Scanner {
    input: UnboundedReceiver<String>,
    text: String,
    at: usize,
    /// The text before this offset has been passed on, as text or as part of a call.
    settled: usize,
}

impl Scanner {
    pub fn new(input: UnboundedReceiver<String>) -> Self {
        Self { input, text: String::new(), at: 0, settled: 0 }
    }

    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    /// Waits for more text. Returns false at the reply's end.
    async fn more(&mut self) -> bool {
        self.input.next().await.map(|text| self.text += &text).is_some()
    }

    /// The next character, without moving past it.
    pub async fn peek(&mut self) -> Option<char> {
        while self.rest().is_empty() && self.more().await {}
        self.rest().chars().next()
    }

    /// Moves past the next character if `is_wanted` holds for it.
    pub async fn next_if(&mut self, is_wanted: impl FnOnce(char) -> bool) -> Option<char> {
        let next = self.peek().await.filter(|&next| is_wanted(next))?;
        self.at += next.len_utf8();
        Some(next)
    }

    /// Moves past the next character, unless one of `ends` starts there.
    pub async fn next_before(&mut self, ends: &[&str]) -> Option<char> {
        for end in ends {
            if self.sees(end).await {
                return None;
            }
        }
        self.next_if(|_| true).await
    }

    /// Whether `literal` comes next.
    pub async fn sees(&mut self, literal: &str) -> bool {
        let is_undecided = |rest: &str| rest.len() < literal.len() && literal.starts_with(rest);
        while is_undecided(self.rest()) && self.more().await {}
        self.rest().starts_with(literal)
    }

    /// Moves past `literal` if it comes next.
    pub async fn eat(&mut self, literal: &str) -> bool {
        self.sees(literal).await.then(|| self.at += literal.len()).is_some()
    }

    pub async fn skip_space(&mut self) {
        while self.next_if(char::is_whitespace).await.is_some() {}
    }

    /// Moves past any whitespace, and then past `literal`, or returns `None` if that isn't there.
    pub async fn expect(&mut self, literal: &str) -> Option<()> {
        self.skip_space().await;
        self.eat(literal).await.then_some(())
    }

    /// Moves past the characters for which `is_part` holds, and returns them.
    pub async fn word(&mut self, is_part: impl Fn(char) -> bool) -> String {
        let start = self.at;
        while self.next_if(&is_part).await.is_some() {}
        self.text[start..self.at].to_owned()
    }

    /// Returns the text that has been read since the last call, which the caller now accounts for.
    pub fn settle(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.settled, self.at)..self.at]
    }
}
