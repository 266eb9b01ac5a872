//! Renders a chat template in the Jinja dialect that transformers sets up.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, State, Value};
use serde_json::{Map, Value as Json, json};

use crate::{Part, TextError, tojson};

const NAME: &str = "chat_template";

/// The form in which a template expects each message's `content`.
#[derive(Clone, Copy)]
enum Content {
    /// A single string.
    Text,
    /// A list of typed parts, as the templates of vision models expect.
    Parts,
}

impl Content {
    fn of(self, parts: &[Part]) -> Json {
        let typed = |part: &Part| match part {
            Part::Text(text) => json!({"type": "text", "text": text}),
            Part::Picture(_) => json!({"type": "image"}),
        };
        match self {
            Self::Text => parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n").into(),
            // Templates index the first part without checking that it exists, so give an empty
            // message one empty text part.
            Self::Parts if parts.is_empty() => self.of(&[Part::Text(String::new())]),
            Self::Parts => parts.iter().map(typed).collect(),
        }
    }

    /// The variables for a sample chat, in which each of `roles` says `text`.
    fn sample(self, roles: &[&str], text: &str) -> Map<String, Json> {
        let content = self.of(&[Part::Text(text.to_owned())]);
        let messages = roles.iter().map(|role| json!({"role": role, "content": content}));
        Map::from_iter([("messages".into(), messages.collect())])
    }
}

/// A compiled chat template.
pub(crate) struct Template {
    jinja: Environment<'static>,
    content: Content,
    /// Whether the template renders ordinary chats without error. If so, a later failure is blamed
    /// on the messages and not on the template.
    renders_ordinary_chats: bool,
}

impl Template {
    /// Compiles `source`, with each of `named_tokens` available as a variable. Fails only on a
    /// Jinja syntax error.
    pub fn new(
        source: &str,
        named_tokens: &BTreeMap<String, String>,
        takes_pictures: bool,
    ) -> Result<Self, TextError> {
        let mut jinja = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        jinja.set_syntax(syntax.map_err(broken)?);
        jinja.set_unknown_method_callback(python_method);
        jinja.add_filter("tojson", tojson::filter);
        jinja.add_filter("string", tojson::string);
        // In Python `None` is not iterable, and Qwen3 Coder's template relies on that for `tools`.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        jinja.add_function("raise_exception", raise_exception);
        jinja.add_function("strftime_now", strftime_now);
        jinja.add_global("add_generation_prompt", true);
        jinja.add_global("tools", ());
        jinja.add_global("documents", ());
        for (name, spelling) in named_tokens {
            jinja.add_global(name.clone(), spelling.as_str());
        }
        // Python's Jinja reads every line ending as `\n`, inside string literals too.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        jinja.add_template_owned(NAME, without_generation_tags(&source)).map_err(broken)?;
        let mut template = Self { jinja, content: Content::Text, renders_ordinary_chats: false };
        // A template that expects parts may accept a string, loop over its characters and output
        // nothing. So test which form gets a message's text into the prompt.
        let needs_parts = || !template.shows(Content::Text) && template.shows(Content::Parts);
        if takes_pictures || needs_parts() {
            template.content = Content::Parts;
        }
        let chats = [&["user"][..], &["system", "user"], &["user", "assistant", "user"]];
        let chats = chats.map(|roles| template.content.sample(roles, "Hello."));
        let breaks = |chat| matches!(template.render(chat), Err(TextError::Template(_)));
        template.renders_ordinary_chats = !chats.iter().any(breaks);
        Ok(template)
    }

    /// A message's `content`, in the form that the template expects.
    pub fn content(&self, parts: &[Part]) -> Json {
        self.content.of(parts)
    }

    /// Whether `name` is a variable or function that a caller may not replace.
    pub fn is_reserved(&self, name: &str) -> bool {
        name == "messages" || name != "documents" && self.jinja.globals().any(|it| it.0 == name)
    }

    /// Renders a prompt from `variables`, which include the `messages`.
    pub fn render(&self, variables: &Map<String, Json>) -> Result<String, TextError> {
        let template = self.jinja.get_template(NAME).map_err(broken)?;
        template.render(Value::from(Serde(variables))).map_err(|error| {
            match certain_cause(&error) {
                Some(cause) => cause,
                None if self.renders_ordinary_chats => TextError::Refused(error.to_string()),
                None => broken(error),
            }
        })
    }

    /// Fails if two different questions render to the same prompt, as happens when the file is not
    /// really a template, such as a saved error page.
    pub fn check_that_it_reads_messages(&self) -> Result<(), TextError> {
        match ["Why?", "Since when?"].map(|it| self.render(&self.content.sample(&["user"], it))) {
            [Ok(one), Ok(other)] if one == other => {
                Err(broken("it leaves the messages out of the prompt"))
            }
            _ => Ok(()),
        }
    }

    /// Whether a message's text appears in the prompt when it is passed in the form `content`.
    fn shows(&self, content: Content) -> bool {
        const WORDS: &str = "Does this show?";
        self.render(&content.sample(&["user"], WORDS)).is_ok_and(|prompt| prompt.contains(WORDS))
    }
}

/// Replaces `{% generation %}` blocks, which only mark the assistant's text for training, with
/// `{% if true %}`. Deleting the tags instead would change the whitespace around them.
fn without_generation_tags(source: &str) -> String {
    let blocks = source.split_inclusive("{%").map(|block| {
        let tag = block.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" => block.replacen("generation", "if true", 1),
            "endgeneration" => block.replacen("endgeneration", "endif", 1),
            _ => block.to_owned(),
        }
    });
    blocks.collect()
}

fn raise_exception(message: String) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(TextError::Refused(message)))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format)).map_err(|_| {
        Error::new(ErrorKind::InvalidOperation, format!("{format:?} is not a time format"))
    })?;
    Ok(text)
}

/// Calls a Python method on a value. An unsupported string method is reported as the template's
/// fault, never as the messages'.
fn python_method(
    state: &mut State<'_, '_>,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    match minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments) {
        Err(error) if error.kind() == ErrorKind::UnknownMethod && value.as_str().is_some() => {
            let lack = broken(format!("the string method {method} is unknown"));
            Err(Error::from(ErrorKind::InvalidOperation).with_source(lack))
        }
        result => result,
    }
}

/// Classifies a rendering error if its cause is certain: the template rejected the messages on
/// purpose, or it uses a Jinja feature that isn't supported.
fn certain_cause(error: &Error) -> Option<TextError> {
    use ErrorKind::{UnknownFilter, UnknownFunction, UnknownTest};
    if matches!(error.kind(), UnknownFilter | UnknownFunction | UnknownTest) {
        return Some(broken(error));
    }
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<TextError>()).cloned()
}

fn broken(cause: impl ToString) -> TextError {
    TextError::Template(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String, TextError> {
        let named_tokens = [("eos_token".to_owned(), "</s>".to_owned())].into();
        Template::new(source, &named_tokens, false)?
            .render(&Content::Text.sample(&["user"], " a <b> & é\n"))
    }

    /// Each expected text is what transformers renders.
    #[test]
    fn speaks_the_dialect_of_transformers() {
        let cases = [
            ("  {% if true %}\n  a\n  {% endif %}\nb\n", "  a\nb"),
            ("{{ 'a\r\nb' }}\r\n{% if true %}\r\nc{% endif %}\r\n", "a\nb\nc"),
            ("{{ messages[0].content.strip().split(' ')[1].upper() + eos_token }}", "<B></s>"),
            ("{{ messages[0]['content'].startswith((' a', 'x')) }} {{ tools }}", "True None"),
            ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
            ("a {%- generation %}\nb{% endgeneration -%} c", "abc"),
            ("{% if 'x' in controls or tools is not none %}no{% endif %}", ""),
            (
                "{{ [0.00001, 0.0001, 1e16] | tojson }} {{ 1.5e-7 | string }}",
                "[1e-05, 0.0001, 1e+16] 1.5e-07",
            ),
            ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
            ("{{ messages | tojson }}", r#"[{"role": "user", "content": " a <b> & é\n"}]"#),
            (
                "{{ {'b': [1.0, none], 'a': {}} | tojson(indent=1) }}",
                "{\n \"b\": [\n  1.0,\n  null\n ],\n \"a\": {}\n}",
            ),
            (
                "{{ {'b': 'é😀', 'a': true} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
                r#"{"a":true,"b":"\u00e9\ud83d\ude00"}"#,
            ),
        ];
        for (source, expected) in cases {
            assert_eq!(render(source).as_deref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn tells_the_date() {
        let today = || chrono::Local::now().date_naive().to_string();
        let (before, told, after) = (today(), render("{{ strftime_now('%Y-%m-%d') }}"), today());
        assert!(told == Ok(before) || told == Ok(after), "{told:?}");
        assert!(matches!(render("{{ strftime_now('%!') }}"), Err(TextError::Template(_))));
    }

    #[test]
    fn a_raised_exception_is_a_refusal_in_the_templates_words() {
        let refusal = Err(TextError::Refused("roles must alternate".into()));
        assert_eq!(render("{{ raise_exception('roles must alternate') }}"), refusal);
        let in_macro = "{% macro m() %}{{ raise_exception('roles must alternate') }}{% endmacro %}";
        assert_eq!(render(&format!("{in_macro}{{{{ m() }}}}")), refusal);
    }
}
