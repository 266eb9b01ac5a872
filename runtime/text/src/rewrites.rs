//! The replacements that a chat template makes in the texts that it is given.
//!
//! They can turn a harmless text into a control token. SmolLM3's template deletes `/think` from a
//! system message, and so makes `<|im_end|>` of `<|im_/thinkend|>`.

/// Each text that a template replaces, and its replacement, in the template's order.
pub(crate) struct Rewrites(Vec<(String, String)>);

impl Rewrites {
    /// Finds the calls of `replace` in `template` whose arguments are literals. Those that lengthen
    /// a text are left out: they are escapes, and many of them could make a text huge.
    pub fn of(template: &str) -> Self {
        let pairs = template.split("replace(").skip(1).filter_map(|arguments| {
            let (from, rest) = literal(arguments)?;
            let (to, _) = literal(rest.trim_start().strip_prefix(',')?)?;
            (to.len() <= from.len()).then_some((from, to))
        });
        Self(pairs.collect())
    }

    /// Whether `test` holds for a text that the replacements make of `text`, one after another.
    pub fn any(&self, text: &str, test: impl Fn(&str) -> bool) -> bool {
        let mut rewritten: Option<String> = None;
        self.0.iter().any(|(from, to)| {
            let current = rewritten.as_deref().unwrap_or(text);
            let next = current.contains(from).then(|| current.replace(from, to));
            next.is_some_and(|next| test(rewritten.insert(next)))
        })
    }
}

/// The quoted string that starts `source`, and what follows it.
fn literal(source: &str) -> Option<(String, &str)> {
    let source = source.trim_start();
    let quote = source.chars().next().filter(|it| ['"', '\''].contains(it))?;
    let (text, rest) = source[1..].split_once(quote)?;
    Some((text.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\t", "\t"), rest))
}
