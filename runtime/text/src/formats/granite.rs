//! The tool format of Granite 3: a marker, and then a JSON list of calls.
//!
//! ```text
//! <tool_call>[{"arguments": {"city": "Oslo"}, "name": "get_weather"}]
//! ```
//!
//! The template asks for the special token `<|tool_call|>`, but Granite 3.1 spells out
//! `<tool_call>`. A call's two members come in either order. The template leaves earlier calls out of
//! the prompt, so they are written here, and the prefix cache has them only if they are written as
//! the model wrote them. A call's id therefore records its [`Style`].

use laneway_engine::async_trait;

use super::{Format, Style, WrittenCall, json, random_letters};
use crate::TextError;
use crate::reply::{CallSink, ReplyGrammar, Scanner};

const SPELLED: &str = "<tool_call>";
const TOKEN: &str = "<|tool_call|>";

struct Granite;

pub(super) fn of_template(source: &str) -> Option<&'static dyn Format> {
    (source.contains(TOKEN) && source.contains("<|start_of_role|>")).then_some(&Granite)
}

#[async_trait]
impl Format for Granite {
    fn markers(&self) -> &'static [&'static str] {
        &[SPELLED, TOKEN]
    }

    async fn read(&self, marker: &str, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
        json::read_list(
            text,
            calls,
            Style { has_second_marker: marker == TOKEN, ..Style::default() },
        )
        .await
    }

    fn grammar(&self, grammar: &mut ReplyGrammar) -> Result<String, TextError> {
        json::define_call(grammar, "arguments", r#""}""#)?;
        Ok(format!(r#""[" {} "]""#, grammar.repeated("call", r#"", ""#)))
    }

    fn write(&self, calls: &[WrittenCall]) -> Option<String> {
        let objects = calls.iter().map(|WrittenCall { id, name, arguments }| {
            match style_of(id).has_arguments_first {
                true => format!(r#"{{"arguments": {arguments}, "name": {name}}}"#),
                false => format!(r#"{{"name": {name}, "arguments": {arguments}}}"#),
            }
        });
        let marker = if style_of(calls.first()?.id).has_second_marker { TOKEN } else { SPELLED };
        Some(format!("{marker}[{}]", objects.collect::<Vec<_>>().join(", ")))
    }

    fn new_id(&self, style: Style) -> String {
        let digit = u8::from(style.has_second_marker) + 2 * u8::from(style.has_arguments_first);
        format!("call_{digit}_{}", random_letters(22))
    }
}

/// The style that `id` records. An id that was made elsewhere gets the template's marker, and the
/// name first.
fn style_of(id: &str) -> Style {
    let is_in = |digits: [&str; 2]| digits.iter().any(|it| id.starts_with(&format!("call_{it}_")));
    Style { has_second_marker: !is_in(["0", "2"]), has_arguments_first: is_in(["2", "3"]) }
}
