//! The regular expressions of a schema, which match anywhere in a string unless they are anchored.

use llguidance::derivre::RegexAst;
use llguidance::regex_to_lark;

/// A regular expression that a string must match, or must not.
pub(super) struct Pattern {
    pub regex: String,
    pub is_negated: bool,
    /// The keyword that it came from.
    pub keyword: &'static str,
}

impl Pattern {
    /// The patterns that together assert `regex`. The regex engine has no look-ahead, so each one
    /// at the start becomes a pattern of its own. zod writes them for an email address, and
    /// pydantic for a decimal.
    pub fn split(regex: &str, keyword: &'static str) -> Vec<Self> {
        let (mut patterns, mut rest) = (Vec::new(), regex.strip_prefix('^').unwrap_or_default());
        while (rest.starts_with("(?!") || rest.starts_with("(?="))
            && let Some(end) = closing_bracket(rest)
            // Where only some alternatives are anchored, the look-ahead is left to be refused.
            && !(rest[..end].contains('|') && rest[..end].contains('$'))
        {
            let regex = format!("^(?:{})", rest[3..end].trim_start_matches('^'));
            let is_negated = rest.starts_with("(?!");
            patterns.push(Self { regex, is_negated, keyword });
            rest = &rest[end + 1..];
        }
        let regex = if patterns.is_empty() { regex.into() } else { format!("^{rest}") };
        patterns.push(Self { regex, is_negated: false, keyword });
        patterns
    }

    /// The regex with `\d` and `\w` as JSON Schema means them: ASCII only.
    fn ascii(&self) -> String {
        regex_to_lark(&self.regex, "dw")
    }

    /// The strings that the pattern allows, for the regex engine.
    pub fn ast(&self) -> RegexAst {
        let matching = RegexAst::SearchRegex(self.ascii());
        if self.is_negated { RegexAst::Not(Box::new(matching)) } else { matching }
    }

    /// The pattern as a Lark terminal, which must match a whole string.
    pub fn lark(&self) -> String {
        let ends_anchored = self.regex.trim_end_matches(')').strip_suffix('$');
        let after =
            if ends_anchored.is_some_and(|it| !it.ends_with('\\')) { "" } else { "(?s:.*)" };
        let before = if self.regex.starts_with('^') { "" } else { "(?s:.*)" };
        let regex = self.ascii();
        format!("{}/{before}(?:{regex}){after}/", if self.is_negated { "~" } else { "" })
    }
}

/// The offset of the bracket that closes the one at the start of `regex`.
fn closing_bracket(regex: &str) -> Option<usize> {
    let (mut depth, mut in_class, mut characters) = (0, false, regex.char_indices());
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '[' | ']' => in_class = character == '[',
            '(' if !in_class => depth += 1,
            ')' if !in_class && depth == 1 => return Some(offset),
            ')' if !in_class => depth -= 1,
            _ => {}
        }
    }
    None
}
