//! The tool format of Llama 3.1 to 3.3: the reply is one call in JSON, with or without a marker.
//!
//! ```text
//! <|python_tag|>{"name": "get_weather", "parameters": {"city": "Oslo"}}
//! ```
//!
//! The templates refuse a reply with several calls in the history, so a constrained reply has one.

use laneway_engine::async_trait;

use super::{Format, Style, json};
use crate::TextError;
use crate::reply::{CallSink, ReplyGrammar, Scanner};

struct Llama3;

pub(super) fn of_template(source: &str) -> Option<&'static dyn Format> {
    let signs = ["<|start_header_id|>ipython", r#"{"name": function name, "parameters":"#];
    signs.iter().all(|sign| source.contains(sign)).then_some(&Llama3)
}

#[async_trait]
impl Format for Llama3 {
    fn markers(&self) -> &'static [&'static str] {
        &["<|python_tag|>"]
    }

    fn starts_bare(&self) -> bool {
        true
    }

    async fn read(&self, _: &str, text: &mut Scanner, calls: &mut CallSink) -> Option<()> {
        json::read_call(text, calls, Style::default()).await
    }

    fn grammar(&self, grammar: &mut ReplyGrammar) -> Result<String, TextError> {
        json::define_call(grammar, "parameters", r#""}""#).map(|()| "call".into())
    }
}
