//! Joins Lark text and grammars into one grammar, and compiles it for a tokenizer.

use std::fmt::{Display, Write};

use laneway_core::TokenId;

use super::{Grammar, Matcher, checks, refusal};
use crate::{TextError, Tokenizer};

/// The most bytes in all the grammars of one answer, both before and after they are translated.
const MOST_BYTES_IN_ALL: usize = 4 * Grammar::MOST_BYTES;

/// The grammar of a whole answer, built from lines of Lark and from users' [`Grammar`]s.
///
/// A special token is written `<[id]>`. A token that has text, such as Qwen's `<tool_call>`, must
/// be written as that text, because llguidance miscounts its bytes when it takes back a guess.
#[derive(Default)]
pub(crate) struct Lark {
    lines: String,
    /// A rule for each embedded grammar. Each is nested, so that it has its own names.
    embedded: String,
    /// The sum of the embedded grammars' sizes.
    size: usize,
    /// The size and the path of the largest of them.
    largest: (usize, String),
    /// The work done on the embedded schemas, which share one allowance.
    steps: usize,
    /// Whether the answer continues a text, rather than starting a chat's reply. A reply starts with
    /// the template's [separator](crate::separator), if it has one.
    pub continues: bool,
}

impl Lark {
    /// Checks `grammar`, and returns the name by which a rule can use it.
    pub fn embed(&mut self, grammar: &Grammar) -> Result<String, TextError> {
        // A refused grammar counts too, since checking it takes time and the caller may go on.
        let size = grammar.size();
        self.size += size.min(Grammar::MOST_BYTES);
        if self.size > MOST_BYTES_IN_ALL {
            let cause =
                format!("the request's grammars are past the limit of {MOST_BYTES_IN_ALL} bytes");
            return Err(refusal(&grammar.path, cause));
        }
        let lark = grammar.to_lark(&mut self.steps)?;
        // A schema's unions multiply, so a short one can have a long translation.
        let room = ((256 << 10) + 64 * self.size).min(MOST_BYTES_IN_ALL);
        if self.embedded.len() + lark.len() > room {
            return Err(refusal(&grammar.path, "it has too many alternatives or rules"));
        }
        if size >= self.largest.0 {
            self.largest = (size, grammar.path.clone());
        }
        let name = format!("embedded-{}", self.embedded.len());
        self.embedded += &format!("{name}: %lark {{\n{lark}\n}}\n");
        Ok(name)
    }

    /// Adds a rule or a terminal. One rule must be named `start`.
    pub fn line(&mut self, line: impl Display) {
        writeln!(self.lines, "{line}").expect("a string takes any text");
    }

    /// Adds a rule for the regular expression `terminal`, and returns its name. As soon as the rule
    /// matches, the text is taken for it, and every alternative that could go on is dropped.
    pub fn lazy(&mut self, terminal: &str) -> String {
        let name = format!("lazy-{}", self.lines.len());
        self.line(format_args!("{name}[lazy]: {terminal}"));
        name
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
        let path = &self.largest.1;
        if stop_tokens.is_empty() {
            return Err(refusal(path, "the request has no stop token to end the answer with"));
        }
        let (Self { lines, embedded, size, .. }, separator) = (&self, self.separator(tokenizer));
        let lark = format!("start: {separator} %lark {{\n{lines}{embedded}}}");
        checks::with_stack(lark.len(), || {
            Matcher::new(tokenizer.vocabulary()?.parser(lark, size + lines.len())?, stop_tokens)
        })
        .map_err(|cause| refusal(path, cause))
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
