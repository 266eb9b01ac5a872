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
use crate::reply::{CallSink, ReplyGrammar, Scanner};
use crate::{TextError, tojson};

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
            // A client that parses the arguments and writes them again may lose the model's spaces.
            let style = style_of(id);
            let spaced = tojson::respaced(arguments).filter(|_| !style.is_compact);
            let arguments = spaced.as_ref().unwrap_or(arguments);
            match style.has_arguments_first {
                true => format!(r#"{{"arguments": {arguments}, "name": {name}}}"#),
                false => format!(r#"{{"name": {name}, "arguments": {arguments}}}"#),
            }
        });
        let marker = if style_of(calls.first()?.id).has_second_marker { TOKEN } else { SPELLED };
        Some(format!("{marker}[{}]", objects.collect::<Vec<_>>().join(", ")))
    }

    fn new_id(&self, style: Style) -> String {
        let digit = u8::from(style.has_second_marker)
            + 2 * u8::from(style.has_arguments_first)
            + 4 * u8::from(style.is_compact);
        format!("call_{digit}_{}", random_letters(22))
    }
}

/// The style that `id` records. An id that was made elsewhere gets the template's marker, the
/// name first, and spaces.
fn style_of(id: &str) -> Style {
    let digit = (0..8_u8).find(|digit| id.starts_with(&format!("call_{digit}_"))).unwrap_or(1);
    let has = |bit| digit & bit != 0;
    Style { has_second_marker: has(1), has_arguments_first: has(2), is_compact: has(4) }
}
