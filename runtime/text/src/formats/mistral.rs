//! Mistral's tool formats. Older models write a JSON list, and newer ones a block for each call,
//! which has an id in some versions.
//!
//! ```text
//! [TOOL_CALLS][{"name": "get_weather", "arguments": {"city": "Oslo"}, "id": "a1B2c3D4e"}]
//! [TOOL_CALLS]get_weather[CALL_ID]a1B2c3D4e[ARGS]{"city": "Oslo"}
//! [TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}
//! ```
//!
//! The ids that a model makes up are dropped, because it repeats them.

use laneway_engine::async_trait;

use super::{Format, Style, is_in_name, json, random_letters};
use crate::TextError;
use crate::grammar::Lark;
use crate::reply::{CallSink, ReplyGrammar, Scanner};

const CALLS: &str = "[TOOL_CALLS]";
const ID: &str = "[CALL_ID]";
const ARGUMENTS: &str = "[ARGS]";
/// The templates refuse an id of any other length.
const ID_LENGTH: usize = 9;

enum Mistral {
    List,
    Blocks { have_ids: bool },
}

pub(super) fn of_template(source: &str) -> Option<&'static dyn Format> {
    match [CALLS, ARGUMENTS, ID].map(|marker| source.contains(marker)) {
        [false, ..] => None,
        [_, false, _] => Some(&Mistral::List),
        [.., false] => Some(&Mistral::Blocks { have_ids: false }),
        [.., true] => Some(&Mistral::Blocks { have_ids: true }),
    }
}

#[async_trait]
impl Format for Mistral {
    fn markers(&self) -> &'static [&'static str] {
        &[CALLS]
    }

    fn inner_markers(&self) -> &'static [&'static str] {
        &[ID, ARGUMENTS]
    }

    async fn read(&self, _: &str, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
        if let Self::List = self {
            return json::read_list(text, calls, Style::default()).await;
        }
        text.skip_space().await;
        let name = text.word(is_in_name).await;
        if text.eat(ID).await {
            text.word(is_in_name).await;
        }
        text.expect(ARGUMENTS).await?;
        text.skip_space().await;
        calls.begin(name, Style::default())?;
        json::read_arguments(text, calls).await?;
        calls.end(text)
    }

    fn grammar(&self, grammar: &mut ReplyGrammar) -> Result<String, TextError> {
        let id = format!("/[a-zA-Z0-9]{{{ID_LENGTH}}}/");
        let Self::Blocks { have_ids } = self else {
            json::define_call(
                grammar,
                "arguments",
                &format!(r#"(", \"id\": \"" {id} "\"")? "}}""#),
            )?;
            return Ok(format!(r#"/ ?\[/ {} "]""#, grammar.repeated("call", r#"", ""#)));
        };
        let id = if *have_ids { format!("({} {id})?", grammar.marker(ID)) } else { String::new() };
        grammar.define_call(|grammar, index, tool| {
            let (name, marker) = (Lark::literal(&tool.name), grammar.marker(ARGUMENTS));
            Ok(format!("{name} {id} {marker} {}", grammar.arguments(index, tool)?))
        })?;
        Ok(grammar.repeated("call", &grammar.marker(CALLS)))
    }

    fn new_id(&self, _: Style) -> String {
        random_letters(ID_LENGTH)
    }

    fn id_in_prompt(&self, id: &str) -> String {
        match id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            true => id.to_owned(),
            false => blake3::hash(id.as_bytes()).to_hex()[..ID_LENGTH].to_owned(),
        }
    }
}
