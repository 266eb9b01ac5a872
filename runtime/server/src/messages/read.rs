//! Reads the bodies of `/v1/messages` and `/v1/messages/count_tokens`.

use laneway_core::Request;
use laneway_text::{Chat, Role, Tool, ToolChoice};
use serde_json::json;

use super::write::MessageWriter;
use super::{THREAD, history};
use crate::parse::chat::{self, require_name};
use crate::parse::{Fields, Generation, Input, ParsedBody, scheduling};
use crate::{Caller, Server, limits};

pub(super) fn read(fields: &mut Fields, server: &Server, caller: &Caller) -> ParsedBody {
    // This comes first, so that the error has the details that make a client try without it.
    fields.refuse(THREAD, "is not supported: this server stores nothing, so send all `messages`");
    let (template, chat) = take_prompt(fields, server, caller);
    let generation = take_generation(fields, server);
    let writer = Box::new(MessageWriter::new(server, generation.max_tokens));
    let input = Input::Chat { chat: Box::new(chat), field: "messages" };
    let stream = fields.flag("stream");
    ParsedBody { input, add_special_tokens: false, generation, template, stream, writer }
}

/// Reads a body whose tokens are to be counted. Any body that [`read`] takes will do.
pub(super) fn read_to_count(
    fields: &mut Fields,
    server: &Server,
    caller: &Caller,
) -> (Request, Chat) {
    take_generation(fields, server);
    fields.ignore(&["stream"]);
    take_prompt(fields, server, caller)
}

fn take_generation(fields: &mut Fields, server: &Server) -> Generation {
    // In this protocol, 0 asks only that the prompt be cached.
    let max_tokens = fields.take("max_tokens");
    Generation::take(fields, &server.engine, max_tokens, "stop_sequences")
}

/// Reads a request's scheduling and its chat.
fn take_prompt(fields: &mut Fields, server: &Server, caller: &Caller) -> (Request, Chat) {
    let user = fields.object("metadata").and_then(|mut metadata| {
        let user = metadata.take("user_id");
        metadata.ignore_the_rest();
        user
    });
    let mut asked = scheduling::take(fields);
    asked.tenant = asked.tenant.or(user);
    let settings = server.engine.engine().settings();
    let template = caller.schedule(asked, settings);

    let mut chat = chat::take_extensions(fields);
    chat.messages = history::take(fields, &settings.cache_scope(&template));
    chat.continues = chat.messages.last().is_some_and(|last| last.role == Role::Assistant);
    chat.tools = fields.objects("tools", limits::TOOLS).filter_map(tool).collect();
    if let Some(mut choice) = fields.object("tool_choice") {
        chat.tool_choice = match choice.kind(&["auto", "any", "tool", "none"]) {
            Some("any") => ToolChoice::Required,
            Some("tool") => ToolChoice::Named(require_name(&mut choice, "name")),
            Some("none") => ToolChoice::None,
            _ => ToolChoice::Auto,
        };
        chat.parallel_calls = !choice.flag("disable_parallel_tool_use");
    }
    take_thinking(fields, &mut chat);
    take_output(fields, &mut chat);
    check_the_rest_is_off(fields);
    (template, chat)
}

fn tool(mut fields: Fields) -> Option<Tool> {
    fields.kind_or_first(&["custom"])?;
    fields.ignore(&["cache_control", "eager_input_streaming"]);
    fields.only_off("allowed_callers", &[json!(["direct"])]);
    fields.only_off("defer_loading", &[json!(false)]);
    fields.only_off("input_examples", &[json!([])]);
    Some(chat::take_tool(&mut fields, "input_schema"))
}

fn take_thinking(fields: &mut Fields, chat: &mut Chat) {
    let Some(mut thinking) = fields.object("thinking") else {
        // In this protocol a model thinks only when it is asked to, and clients count on that when
        // they read the first block as text. A caller may also ask in the template's own terms.
        chat.reasoning =
            (chat.variables.is_empty() && chat.reasoning_budget.is_none()).then_some(false);
        return;
    };
    let kind = thinking.kind(&["enabled", "adaptive", "disabled"]);
    chat.reasoning = Some(kind != Some("disabled"));
    if kind == Some("enabled") {
        chat.reasoning_budget = thinking.take("budget_tokens").or(chat.reasoning_budget);
    }
    thinking.ignore(&["display"]);
}

fn take_output(fields: &mut Fields, chat: &mut Chat) {
    // `output_format` is where the format was before `output_config` had it.
    let mut format = fields.object("output_format");
    if let Some(mut config) = fields.object("output_config") {
        chat.reasoning_effort = chat::take_name(&mut config, "effort");
        format = config.object("format").or(format);
    }
    chat.output = format.and_then(|mut format| {
        format.kind(&["json_schema"])?;
        chat::take_schema(format.need("schema"), "schema")
    });
}

fn check_the_rest_is_off(fields: &mut Fields) {
    fields.ignore(&["diagnostics", "inference_geo", "speed"]);
    fields.only_off("mcp_servers", &[json!([])]);
    // Claude Code always sends one edit, which says to keep all thinking and so changes nothing.
    if let Some(mut management) = fields.object("context_management") {
        for mut edit in management.objects("edits", limits::CONTAINERS) {
            if edit.kind(&["clear_thinking_20251015"]).is_some() {
                edit.need("keep").only_off("keep", &[json!("all"), json!({"type": "all"})]);
            }
        }
    }
}
