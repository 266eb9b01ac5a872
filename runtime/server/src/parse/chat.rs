//! Reads the parts of a chat that several protocols spell alike: roles, tools, calls and formats.

use std::sync::Arc;

use laneway_text::{Chat, Grammar, Role, Tool, ToolCall, ToolChoice};
use serde_json::{Map, Value, json};

use super::Fields;
use super::values::must_be;
use crate::error::clip;
use crate::limits;

/// Reads a message's `role`, which must be one of `roles`.
pub(crate) fn take_role(fields: &mut Fields, roles: &[&'static str]) -> Role {
    match fields.need("role").word("role", roles) {
        Some("system" | "developer") => Role::System,
        Some("assistant") => Role::Assistant,
        Some("tool") => Role::Tool,
        _ => Role::User,
    }
}

/// Reads a name or an id, whose length is limited.
pub(crate) fn take_name(fields: &mut Fields, name: &str) -> Option<String> {
    fields.take::<Arc<str>>(name).map(|it| it.to_string())
}

/// Like [`take_name`], for a field that must be there.
pub(crate) fn require_name(fields: &mut Fields, name: &str) -> String {
    take_name(fields.need(name), name).unwrap_or_default()
}

/// Begins a chat with vLLM's fields for the template and for reasoning, which every protocol takes.
pub(crate) fn take_extensions(fields: &mut Fields) -> Chat {
    let mut chat = Chat::default();
    chat.variables = fields.take("chat_template_kwargs").unwrap_or_default();
    chat.reasoning_budget = fields.take("thinking_token_budget");
    chat
}

/// Reads a tool's `name`, `description` and `strict`, and its schema from the field `schema`.
pub(crate) fn take_tool(fields: &mut Fields, schema: &str) -> Tool {
    let no_arguments = || json!({"type": "object", "properties": {}});
    let parameters = fields.take::<Map<_, _>>(schema).map_or_else(no_arguments, Value::Object);
    let mut tool = Tool::new(require_name(fields, "name"), parameters).at(fields.path_of(schema));
    tool.description = fields.take("description");
    tool.strict = fields.flag("strict");
    tool
}

/// Reads the `name` and `arguments` of a call in OpenAI's protocols.
pub(crate) fn take_call(fields: &mut Fields, id: String) -> ToolCall {
    // OpenAI's client adds this to the calls of a reply that it has parsed.
    fields.ignore(&["parsed_arguments"]);
    let arguments = fields.take_with("arguments", |arguments, path| match arguments {
        Value::String(text) => Ok(text),
        Value::Object(_) => Ok(arguments.to_string()),
        _ => Err(must_be(path, "a string of JSON")),
    });
    ToolCall::new(id, require_name(fields, "name"), arguments.unwrap_or_else(|| "{}".into()))
}

/// Where an object of OpenAI's protocols has its details. Chat Completions nests them in a field
/// that is named after the object's `type`, and Responses puts them beside the `type`.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    Nested,
    Flat,
}

impl Layout {
    /// The details of `fields`, whose type is `kind`.
    pub fn details(self, mut fields: Fields, kind: &str) -> Option<Fields> {
        match self {
            Self::Nested => fields.need(kind).object(kind),
            Self::Flat => Some(fields),
        }
    }

    /// Reads `{"type": "function", ...}`, and returns its details.
    pub fn function(self, mut fields: Fields) -> Option<Fields> {
        let kind = fields.kind_or_first(&["function"])?;
        self.details(fields, kind)
    }

    /// Reads `tool_choice` and `parallel_tool_calls` into `chat`, which has its tools already.
    pub fn take_tool_choice(self, fields: &mut Fields, chat: &mut Chat) {
        chat.parallel_calls = fields.take("parallel_tool_calls").unwrap_or(true);
        let choice = match fields.peek("tool_choice") {
            Some(Value::Object(_)) => {
                fields.object("tool_choice").and_then(|it| self.chosen_tools(it, &mut chat.tools))
            }
            _ => fields.word("tool_choice", &["auto", "none", "required"]).map(tool_mode),
        };
        chat.tool_choice = choice.unwrap_or_default();
    }

    /// Reads a `tool_choice` that names tools. If it is a list, the other `tools` are removed.
    fn chosen_tools(self, mut choice: Fields, tools: &mut Vec<Tool>) -> Option<ToolChoice> {
        let kind = choice.kind(&["function", "allowed_tools"])?;
        let mut choice = self.details(choice, kind)?;
        if kind == "function" {
            return Some(ToolChoice::Named(require_name(&mut choice, "name")));
        }
        let mut allowed = Vec::new();
        let listed = choice.need("tools").objects("tools", limits::TOOLS);
        for mut function in listed.filter_map(|it| self.function(it)) {
            let name = require_name(&mut function, "name");
            if tools.iter().all(|tool| tool.name != name) {
                function.reject("name", format!("is `{}`, which is not in `tools`", clip(&name)));
            }
            allowed.push(name);
        }
        tools.retain(|tool| allowed.contains(&tool.name));
        choice.need("mode").word("mode", &["auto", "required"]).map(tool_mode)
    }

    /// Reads the format of a reply's text. Plain text has no grammar.
    pub fn format(self, mut format: Fields) -> Option<Grammar> {
        match format.kind(&["text", "json_object", "json_schema"])? {
            "text" => None,
            "json_object" => Some(Grammar::json()),
            kind => {
                let mut details = self.details(format, kind)?;
                // A schema is always enforced, and is not shown to the model.
                details.ignore(&["name", "description", "strict"]);
                Some(take_schema(&mut details, "schema").unwrap_or_else(Grammar::json))
            }
        }
    }
}

fn tool_mode(mode: &str) -> ToolChoice {
    match mode {
        "none" => ToolChoice::None,
        "required" => ToolChoice::Required,
        _ => ToolChoice::Auto,
    }
}

/// Reads the JSON schema in the field `name`, as a grammar whose errors name that field.
pub(crate) fn take_schema(fields: &mut Fields, name: &str) -> Option<Grammar> {
    let schema = Value::Object(fields.take(name)?);
    Some(Grammar::json_schema(schema).at(fields.path_of(name)))
}
