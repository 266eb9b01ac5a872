//! Reads the body of `/v1/responses`.

use laneway_core::Tokens;
use laneway_text::{Chat, Tool};
use serde_json::{Value, json};

use super::write::ResponseWriter;
use super::{STATELESS, input};
use crate::parse::chat::{self, Layout};
use crate::parse::values::Count;
use crate::parse::{Fields, Generation, Input, ParsedBody, scheduling};
use crate::{Caller, Server, limits};

pub(crate) fn read(fields: &mut Fields, server: &Server, caller: &Caller) -> ParsedBody {
    // The reply repeats many of the body's fields, so its writer must see them before they are read.
    let writer = Box::new(ResponseWriter::new(server, fields));
    // In this protocol, `conversation` is the id of a stored one.
    for name in ["previous_response_id", "conversation", "prompt"] {
        fields.refuse(name, STATELESS);
    }
    let no_answer = take_prewarm(fields).then_some(Tokens::ZERO);
    let settings = server.engine.engine().settings();
    let template = caller.schedule(scheduling::take(fields), settings);
    let chat = take_chat(fields, &settings.cache_scope(&template));
    let max_tokens = no_answer.or(fields.take("max_output_tokens").map(Count::<1>::tokens));
    let generation = Generation::take(fields, &server.engine, max_tokens, "stop");
    check_the_rest_is_off(fields);
    let input = Input::Chat { chat: Box::new(chat), field: "input" };
    let stream = fields.flag("stream");
    ParsedBody { input, add_special_tokens: false, generation, template, stream, writer }
}

/// Whether the body asks only that its prompt be cached.
fn take_prewarm(fields: &mut Fields) -> bool {
    fields.object("prompt_cache_options").is_some_and(|mut options| {
        let prewarm = options.flag("prewarm");
        options.ignore_the_rest();
        prewarm
    })
}

fn take_chat(fields: &mut Fields, salt: &str) -> Chat {
    let mut chat = chat::take_extensions(fields);
    chat.messages = input::take(fields, salt);
    chat.tools = fields.objects("tools", limits::TOOLS).filter_map(tool).collect();
    Layout::Flat.take_tool_choice(fields, &mut chat);
    if let Some(mut text) = fields.object("text") {
        chat.output = text.object("format").and_then(|it| Layout::Flat.format(it));
        text.only_off("verbosity", &[json!("medium")]);
    }
    if let Some(mut reasoning) = fields.object("reasoning") {
        chat.reasoning_effort = chat::take_name(&mut reasoning, "effort");
        // The reasoning itself is sent, and no summary of it.
        reasoning.ignore(&["summary", "generate_summary"]);
        reasoning.only_off("context", &[json!("auto")]);
        reasoning.only_off("mode", &[json!("standard")]);
    }
    chat
}

fn tool(fields: Fields) -> Option<Tool> {
    let mut fields = Layout::Flat.function(fields)?;
    // No template shows the model what a tool's results look like.
    fields.ignore(&["output_schema"]);
    fields.only_off("allowed_callers", &[json!(["direct"])]);
    fields.only_off("defer_loading", &[json!(false)]);
    // In this protocol a tool is strict by default. A caller that didn't ask for that must not be
    // refused for a schema that can't be enforced.
    let is_default = fields.peek("strict").is_none();
    let tool = chat::take_tool(&mut fields, "parameters");
    Some(if is_default { tool.strict_if_possible() } else { tool })
}

fn check_the_rest_is_off(fields: &mut Fields) {
    // `max_tool_calls` limits only the calls of hosted tools.
    fields.ignore(&["client_metadata", "max_tool_calls", "storage_routing", "stream_options"]);
    fields.only_off("background", &[json!(false)]);
    fields.only_off("context_management", &[json!([])]);
    fields.only_off("top_logprobs", &[json!(0)]);
    fields.only_off("truncation", &[json!("disabled")]);
    // All else that can be included is part of a hosted tool's output, or is encrypted reasoning,
    // which a client doesn't need when it has the reasoning itself.
    let logprobs = json!("message.output_text.logprobs");
    let included = fields.peek("include").and_then(Value::as_array);
    if included.is_some_and(|it| it.contains(&logprobs)) {
        fields.refuse("include", "can't have log-probabilities: use /v1/chat/completions");
    }
    fields.take::<Vec<Value>>("include");
}
