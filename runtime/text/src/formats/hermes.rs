//! The tool format of Hermes, Qwen 2.5, Qwen3 and Granite 4: each call is JSON between two tags.
//!
//! ```text
//! <tool_call>
//! {"name": "get_weather", "arguments": {"city": "Oslo"}}
//! </tool_call>
//! ```

use laneway_engine::async_trait;

use super::{Format, Style, WrittenCall, json};
use crate::TextError;
use crate::reply::{CallSink, ReplyGrammar, Scanner};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";

struct Hermes;

pub(super) fn of_template(source: &str) -> Option<&'static dyn Format> {
    // Other formats have the same tags around something else, so look for the JSON's key too.
    let has_key = [r#""arguments":"#, r#"\"arguments\":"#].iter().any(|key| source.contains(key));
    (has_key && source.contains(OPEN) && source.contains(CLOSE)).then_some(&Hermes)
}

#[async_trait]
impl Format for Hermes {
    fn markers(&self) -> &'static [&'static str] {
        &[OPEN]
    }

    fn inner_markers(&self) -> &'static [&'static str] {
        &[CLOSE]
    }

    async fn read(&self, _: &str, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
        json::read_call(text, calls, Style::default()).await?;
        text.expect(CLOSE).await
    }

    fn grammar(&self, grammar: &mut ReplyGrammar) -> Result<String, TextError> {
        json::define_call(grammar, "arguments", r#""}\n""#)?;
        let call = format!(r#""\n" call {}"#, grammar.marker(CLOSE));
        Ok(grammar.repeated(&call, &format!(r#""\n" {}"#, grammar.marker(OPEN))))
    }

    fn write(&self, calls: &[WrittenCall]) -> Option<String> {
        let blocks = calls.iter().map(|WrittenCall { name, arguments, .. }| {
            format!("{OPEN}\n{{\"name\": {name}, \"arguments\": {arguments}}}\n{CLOSE}")
        });
        Some(blocks.collect::<Vec<_>>().join("\n"))
    }
}
