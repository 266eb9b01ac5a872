//! Joins Lark text and grammars into one grammar, and compiles it for a tokenizer.

use std::fmt::{Display, Write};

use laneway_core::TokenId;
use llguidance::api::{GrammarWithLexer, TopLevelGrammar};

use super::{Grammar, Matcher, checks, refusal};
use crate::{TextError, Tokenizer};

/// The grammar of a whole answer, built from lines of Lark and from users' [`Grammar`]s.
///
/// A special token is written `<[id]>`. A token that has text, such as Qwen's `<tool_call>`, must
/// be written as that text, because llguidance miscounts its bytes when it takes back a guess.
#[derive(Default)]
pub(crate) struct Lark {
    lines: String,
    /// The Lark text of each embedded grammar, and what errors call it.
    embedded: Vec<(String, String)>,
    /// Whether the answer continues a text, rather than starting a chat's reply. A reply starts with
    /// the template's [separator](crate::separator), if it has one.
    pub continues: bool,
}

impl Lark {
    /// Checks `grammar`, and returns the name by which a rule can use it.
    pub fn embed(&mut self, grammar: &Grammar) -> Result<String, TextError> {
        self.embedded.push((grammar.to_lark()?, grammar.path.clone()));
        Ok(format!("@embedded-{}", self.embedded.len() - 1))
    }

    /// Adds a rule or a terminal. One rule must be named `start`.
    pub fn line(&mut self, line: impl Display) {
        writeln!(self.lines, "{line}").expect("a string takes any text");
    }

    /// Quotes `text` as a Lark string.
    pub fn literal(text: &str) -> String {
        serde_json::Value::from(text).to_string().replace('\x7f', r"\u007f")
    }

    /// Compiles the grammar. The matcher allows `stop_tokens` exactly where the answer may end.
    pub fn compile(
        self,
        tokenizer: &Tokenizer,
        stop_tokens: &[TokenId],
    ) -> Result<Matcher, TextError> {
        // Each grammar has passed its own checks, so what fails here is most likely too large.
        let largest = self.embedded.iter().max_by_key(|(text, _)| text.len());
        let path = largest.map(|(_, path)| path.clone()).unwrap_or_default();
        if stop_tokens.is_empty() {
            return Err(refusal(&path, "the request has no stop token to end the answer with"));
        }
        let start = format!("start: {} @answer", self.separator(tokenizer));
        let embedded = self.embedded.into_iter().enumerate();
        let embedded = embedded.map(|(index, (text, _))| (format!("embedded-{index}"), text));
        let texts = [("whole".into(), start), ("answer".into(), self.lines)];
        let texts: Vec<_> = texts.into_iter().chain(embedded).collect();
        let bytes = texts.iter().map(|(_, text)| text.len()).sum();
        let grammars = texts.into_iter().map(|(name, text)| GrammarWithLexer {
            name: Some(name),
            ..GrammarWithLexer::from_lark(text)
        });
        let grammar = TopLevelGrammar { grammars: grammars.collect(), max_tokens: None };
        let compile = || Matcher::new(tokenizer.vocabulary()?.parser(grammar)?, stop_tokens);
        checks::with_stack(bytes, compile).map_err(|cause| refusal(&path, cause))
    }

    /// The Lark for the whitespace that the template writes before an earlier reply. The model
    /// writes it too, so that the reply has the same ids when the next turn tokenises it.
    fn separator(&self, tokenizer: &Tokenizer) -> String {
        let separator = tokenizer.separator(!self.continues).0;
        let literal = Self::literal(&String::from_utf8_lossy(&separator));
        // A reply that starts with a special token has no separator.
        if self.lines.contains("<[") { literal + "?" } else { literal }
    }
}
