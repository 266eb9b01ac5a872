//! Reads the grammar that an answer must follow, from OpenAI's `response_format` or vLLM's
//! `structured_outputs`.

use laneway_text::Grammar;
use serde_json::{Value, json};

use crate::parse::Fields;
use crate::parse::chat::{Layout, take_schema};
use crate::parse::values::{Field, items};

pub(super) fn take(fields: &mut Fields) -> Option<Grammar> {
    let format = fields.object("response_format").and_then(|it| Layout::Nested.format(it));
    let structured = fields.object("structured_outputs").map(grammars).into_iter().flatten();
    let mut grammars: Vec<_> = format.into_iter().chain(structured).collect();
    if grammars.len() > 1 {
        let fault = "must have only one constraint, and none if `response_format` has one";
        fields.reject("structured_outputs", fault);
    }
    grammars.pop()
}

/// Every grammar in `structured_outputs`.
fn grammars(mut fields: Fields) -> Vec<Grammar> {
    for name in ["disable_additional_properties", "disable_any_whitespace", "disable_fallback"] {
        fields.only_off(name, &[json!(false)]);
    }
    let choices = |choices: Value, path: &str| items::<String>(Field::read(choices, path)?, path);
    let grammars = [
        take_schema(&mut fields, "json"),
        fields.flag("json_object").then(Grammar::json),
        fields.take::<String>("regex").map(|it| Grammar::regex(it).at(fields.path_of("regex"))),
        fields
            .take_with("choice", choices)
            .map(|it| Grammar::choice(it).at(fields.path_of("choice"))),
        fields.take::<String>("grammar").map(|it| Grammar::lark(it).at(fields.path_of("grammar"))),
    ];
    grammars.into_iter().flatten().collect()
}
