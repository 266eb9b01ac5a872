//! Reads the bodies of both completion routes.

use laneway_core::{Sampling, Tokens};
use laneway_text::Chat;
use serde_json::json;

use super::write::CompletionWriter;
use super::{AboutPrompt, Api, Format, history, prompts, structured};
use crate::parse::chat::{self, Layout};
use crate::parse::values::{Count, whole};
use crate::parse::{Fields, Generation, Input, ParsedBody, scheduling};
use crate::{Caller, Server, limits};

/// OpenAI's default `max_tokens` for `/v1/completions`. Chats have no default.
const TEXT_MAX_TOKENS: Tokens = Tokens(16);

pub(super) type Alternatives = Count<0, { Sampling::MAX_TOP_LOGPROBS }>;

pub(crate) fn read_chat(fields: &mut Fields, server: &Server, caller: &Caller) -> ParsedBody {
    read(Api::Chat, fields, server, caller)
}

pub(crate) fn read_text(fields: &mut Fields, server: &Server, caller: &Caller) -> ParsedBody {
    read(Api::Text, fields, server, caller)
}

fn read(api: Api, fields: &mut Fields, server: &Server, caller: &Caller) -> ParsedBody {
    let about_prompt = AboutPrompt::take(api, fields);
    let no_answer = about_prompt.take_no_answer(fields).then_some(Tokens::ZERO);
    let max_tokens = fields.take("max_completion_tokens").or(fields.take("max_tokens"));
    let max_tokens = no_answer.or(max_tokens.map(Count::<1>::tokens));
    let max_tokens = max_tokens.or((api == Api::Text).then_some(TEXT_MAX_TOKENS));
    let mut generation = Generation::take(fields, &server.engine, max_tokens, "stop");
    generation.choices = fields.take("n").map_or(1, |Count::<1>(choices)| choices);
    let logprobs = take_logprobs(api, fields);
    generation.sampling.top_logprobs = logprobs.unwrap_or(0);
    generation.prompt_alternatives = about_prompt.alternatives(logprobs);
    let format = take_format(api, fields, logprobs, about_prompt);

    let settings = server.engine.engine().settings();
    let template = caller.schedule(scheduling::take(fields), settings);
    let input = match api {
        Api::Chat => {
            let chat = take_chat(fields, &settings.cache_scope(&template));
            Input::Chat { chat: Box::new(chat), field: "messages" }
        }
        Api::Text => {
            let prompts = fields.need("prompt").take_with("prompt", |it, _| prompts::read(it));
            check_chat_is_off(fields);
            Input::Prompts(prompts.unwrap_or_default(), structured::take(fields))
        }
    };
    let add_special_tokens = fields.take("add_special_tokens").unwrap_or(api == Api::Text);
    check_the_rest_is_off(fields, generation.choices);
    let (stream, writer) = (format.stream, Box::new(CompletionWriter::new(server, format, &input)));
    ParsedBody { input, add_special_tokens, generation, template, stream, writer }
}

pub(crate) fn take_chat(fields: &mut Fields, salt: &str) -> Chat {
    let mut chat = chat::take_extensions(fields);
    chat.messages = history::take(fields, salt);
    let tools = fields.objects("tools", limits::TOOLS).filter_map(|mut tool| {
        tool.ignore(&["cache_control"]);
        Some(chat::take_tool(&mut Layout::Nested.function(tool)?, "parameters"))
    });
    chat.tools = tools.collect();
    Layout::Nested.take_tool_choice(fields, &mut chat);
    chat.output = structured::take(fields);
    chat.reasoning_effort = chat::take_name(fields, "reasoning_effort");
    chat.continues = fields.flag("continue_final_message");
    // vLLM wants this to be false in a request that continues a message.
    fields.only_off("add_generation_prompt", &[json!(!chat.continues)]);
    chat
}

/// How many alternatives to report for each token, or `None` if log-probabilities are not wanted.
fn take_logprobs(api: Api, fields: &mut Fields) -> Option<u32> {
    if api == Api::Text {
        // This route takes a number in `logprobs`. Clients that use the same settings for both
        // routes send the chat's `logprobs: false` and `top_logprobs: 0`, so accept those too.
        fields.only_off("top_logprobs", &[0.into()]);
        if fields.peek("logprobs").is_some_and(|count| *count == false) {
            fields.ignore(&["logprobs"]);
        }
        return fields.take::<Alternatives>("logprobs").map(|count| count.0);
    }
    let alternatives = fields.take::<Alternatives>("top_logprobs").map_or(0, |count| count.0);
    let wanted = fields.flag("logprobs");
    if alternatives > 0 && !wanted {
        fields.reject("top_logprobs", "needs `logprobs: true`");
    }
    wanted.then_some(alternatives)
}

fn take_format(
    api: Api,
    fields: &mut Fields,
    logprobs: Option<u32>,
    about_prompt: AboutPrompt,
) -> Format {
    let (mut last_usage, mut running_usage) = (false, false);
    if let Some(mut options) = fields.object("stream_options") {
        last_usage = options.flag("include_usage");
        running_usage = options.flag("continuous_usage_stats");
        options.ignore(&["include_obfuscation"]);
    }
    let reasoning = fields.take("include_reasoning").unwrap_or(true);
    Format {
        api,
        logprobs,
        about_prompt,
        reasoning,
        stream: fields.flag("stream"),
        last_usage,
        running_usage,
    }
}

/// Accepts a chat's fields in a text completion if they are switched off, because some clients use
/// the same settings for both routes.
fn check_chat_is_off(fields: &mut Fields) {
    fields.ignore(&["parallel_tool_calls"]);
    fields.only_off("add_generation_prompt", &[json!(true)]);
    fields.only_off("chat_template_kwargs", &[json!({})]);
    fields.only_off("continue_final_message", &[json!(false)]);
    fields.only_off("tool_choice", &[json!("none"), json!("auto")]);
    fields.only_off("tools", &[json!([])]);
}

/// Clients and routers fill in defaults for features that we don't support, so such a field is
/// accepted if its value leaves the feature off.
fn check_the_rest_is_off(fields: &mut Fields, choices: u32) {
    fields.ignore(&["prediction"]);
    let is_idle = |of| whole(of).is_some_and(|of| of == 1 || of == choices.into());
    match fields.peek("best_of").is_none_or(is_idle) {
        true => fields.ignore(&["best_of"]),
        false => fields.refuse("best_of", "is not supported, except as `n`"),
    }
    let off = [
        ("bad_words", &[json!([])][..]),
        ("early_stopping", &[json!(false)]),
        ("function_call", &[json!("none"), json!("auto")]),
        ("functions", &[json!([])]),
        ("include_stop_str_in_output", &[json!(false)]),
        ("length_penalty", &[json!(1), json!(1.0)]),
        ("modalities", &[json!(["text"])]),
        ("return_token_ids", &[json!(false)]),
        ("skip_special_tokens", &[json!(true)]),
        ("spaces_between_special_tokens", &[json!(true)]),
        ("suffix", &[json!("")]),
        ("use_beam_search", &[json!(false)]),
        ("verbosity", &[json!("medium")]),
        // vllm-router adds the following to every request. Whatever their values, a model's
        // reasoning is kept apart from its content.
        ("no_stop_trim", &[json!(false)]),
        ("return_hidden_states", &[json!(false)]),
        ("separate_reasoning", &[json!(true), json!(false)]),
        ("stream_reasoning", &[json!(true)]),
    ];
    off.into_iter().for_each(|(name, off)| fields.only_off(name, off));
}
