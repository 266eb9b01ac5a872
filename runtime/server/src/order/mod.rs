//! From a request's body to what it asks of the engine.

mod generation;
mod messages;
mod prompts;
mod sampling;

use std::time::Duration;

use laneway_core::{Bytes, Request, Settings, TokenId, Tokens};
use laneway_engine::{Arrival, Charge};
use laneway_text::{Message, TextEngine};
use serde_json::json;

use self::generation::{Generation, Stops};
use crate::caller::Terms;
use crate::error::PAST_CONTEXT;
use crate::fields::{Count, Fields};
use crate::{ApiError, Caller, json, limits};

/// Which of the two routes was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Chat,
    Text,
}

/// A body that has been checked, and whose prompts are not yet tokenised.
pub(crate) struct Order {
    prompts: Vec<Prompt>,
    /// Whether the prompts get the tokenizer's start token and the like.
    add_special_tokens: bool,
    generation: Generation,
    /// Holds the fields that are about scheduling.
    template: Request,
    pub format: Format,
}

enum Prompt {
    Chat(Vec<Message>),
    Text(String),
    Ids(Vec<TokenId>),
}

/// What the reply should look like.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub api: Api,
    pub logprobs: bool,
    pub stream: bool,
    /// Whether a stream ends with an event for the usage.
    pub last_usage: bool,
    /// Whether every event has the usage so far.
    pub running_usage: bool,
}

/// The engine's request for each prompt.
pub(crate) struct Batch {
    pub requests: Vec<Request>,
    /// How many times each is submitted, with seeds that count up from its own.
    pub choices: u32,
    pub stops: Stops,
}

impl Order {
    pub fn parse(
        api: Api,
        body: &[u8],
        model: &str,
        caller: &Caller,
        settings: Settings,
    ) -> Result<Self, ApiError> {
        let mut fields = Fields::of_body(json::parse(body)?)?;
        if let Some(asked) = fields.take::<String>("model")?.filter(|asked| asked != model) {
            return Err(ApiError::no_model(&asked, model));
        }
        let generation = Generation::take(api, &mut fields)?;
        let format = Format::take(api, &mut fields, generation.has_logprobs())?;
        let template = take_scheduling(&mut fields, caller, settings)?;
        let prompts = fields.require(if api == Api::Chat { "messages" } else { "prompt" })?;
        let add_special_tokens = fields.take("add_special_tokens")?.unwrap_or(api == Api::Text);
        refuse_the_rest(fields, generation.choices)?;

        let prompts = match api {
            Api::Chat => {
                let scope = settings.cache_scope(&template);
                vec![Prompt::Chat(messages::read(prompts, &scope)?)]
            }
            Api::Text => prompts::read(prompts)?,
        };
        let this = Self { prompts, add_special_tokens, generation, template, format };
        limits::CHOICES.check("n", this.choices()).map(|()| this)
    }

    /// How many requests it makes of the engine.
    pub fn choices(&self) -> usize {
        self.prompts.len().saturating_mul(self.generation.choices as usize)
    }

    /// Refuses a chat of more parts than `context` has tokens. Empty ones pass any count of bytes.
    pub fn screen(&self, context: Tokens) -> Result<(), ApiError> {
        let [Prompt::Chat(messages)] = &self.prompts[..] else { return Ok(()) };
        let parts: usize = messages.iter().map(|message| message.parts.len().max(1)).sum();
        if parts <= context.get() {
            return Ok(());
        }
        let fault = format!("has {parts} parts, too many for the model's context of {context}");
        Err(ApiError::field("messages", fault).code(PAST_CONTEXT))
    }

    /// The fields that are about scheduling, in a request without a prompt.
    pub fn terms(&self) -> &Request {
        &self.template
    }

    pub fn stall_timeout(self, timeout: Duration) -> Self {
        Self { template: self.template.stall_timeout(timeout), ..self }
    }

    /// What the server holds for its choices until they have been answered.
    pub fn memory_to_answer(&self) -> Bytes {
        self.generation.memory(self.choices())
    }

    /// Tokenises the prompts and decodes their pictures, off the executor. The ids that this makes
    /// are added to `charge`.
    pub async fn prepare(
        self,
        engine: &TextEngine,
        arrival: &Arrival,
        charge: &mut Charge,
    ) -> Result<Batch, ApiError> {
        let Self { prompts, add_special_tokens, generation, template, .. } = self;
        let engine = &engine.clone().add_special_tokens(add_special_tokens);
        let mut requests = Vec::new();
        for prompt in prompts {
            let made = match prompt {
                Prompt::Chat(messages) => engine.chat_for(arrival, messages).await?,
                Prompt::Text(text) => engine.complete_for(arrival, text).await?,
                Prompt::Ids(ids) => engine.ids(ids),
            };
            charge.grow_to(charge.bytes() + ids_memory(&made))?;
            let mut request = template.clone();
            (request.prompt, request.pictures) = (made.prompt, made.pictures);
            (request.stop_tokens, request.is_chat) = (made.stop_tokens, made.is_chat);
            requests.push(generation.apply(request, engine)?);
        }
        Ok(Batch { requests, choices: generation.choices, stops: generation.stops })
    }
}

impl Batch {
    /// What its prompts' ids take. Its pictures carry charges of their own.
    pub fn memory(&self) -> Bytes {
        self.requests.iter().map(ids_memory).sum()
    }
}

fn ids_memory(request: &Request) -> Bytes {
    Bytes::of(request.prompt.capacity() * size_of::<TokenId>())
}

impl Format {
    fn take(api: Api, fields: &mut Fields, logprobs: bool) -> Result<Self, ApiError> {
        let stream = fields.flag("stream")?;
        let mut format = Self { api, logprobs, stream, last_usage: false, running_usage: false };
        if let Some(mut options) = fields.take::<Fields>("stream_options")? {
            format.last_usage = options.flag("include_usage")?;
            format.running_usage = options.flag("continuous_usage_stats")?;
            options.ignore(&["include_obfuscation"]);
            options.finish()?;
        }
        Ok(format)
    }
}

fn take_scheduling(
    fields: &mut Fields,
    caller: &Caller,
    settings: Settings,
) -> Result<Request, ApiError> {
    let labels = fields.take::<Fields>("labels")?.map(|labels| labels.entries(limits::LABELS));
    let labels = labels.transpose()?.into_iter().flatten();
    let asked = Terms {
        tenant: fields.take("user")?,
        priority: fields.take("priority")?,
        labels: labels.map(|(name, value)| (name.into(), value)).collect(),
        first_token_target: fields.take("first_token_target_ms")?,
        per_token_target: fields.take("per_token_target_ms")?,
        timeout: fields.take("timeout_ms")?,
    };
    let mut request = Request::default();
    request.conversation = fields.take("conversation")?;
    request.cache_salt = fields.take("cache_salt")?;
    caller.apply(asked, settings, &mut request);
    Ok(request)
}

/// Clients and routers fill in defaults, so a feature that we lack passes if it is switched off.
fn refuse_the_rest(mut fields: Fields, choices: u32) -> Result<(), ApiError> {
    fields.ignore(&[
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "request_id",
        "safety_identifier",
        "service_tier",
        "store",
    ]);
    if fields.take::<Count<1>>("best_of")?.is_some_and(|Count(of)| of != 1 && of != choices) {
        return Err(ApiError::unsupported("best_of", "is not supported, except as `n`"));
    }
    let idle = [
        ("add_generation_prompt", &[json!(true)][..]),
        ("bad_words", &[json!([])]),
        ("chat_template_kwargs", &[json!({})]),
        ("continue_final_message", &[json!(false)]),
        ("early_stopping", &[json!(false)]),
        ("echo", &[json!(false)]),
        ("function_call", &[json!("none"), json!("auto")]),
        ("functions", &[json!([])]),
        ("include_stop_str_in_output", &[json!(false)]),
        ("length_penalty", &[json!(1), json!(1.0)]),
        ("modalities", &[json!(["text"])]),
        ("response_format", &[json!({"type": "text"})]),
        ("return_token_ids", &[json!(false)]),
        ("skip_special_tokens", &[json!(true)]),
        ("spaces_between_special_tokens", &[json!(true)]),
        ("suffix", &[json!("")]),
        ("tool_choice", &[json!("none"), json!("auto")]),
        ("tools", &[json!([])]),
        ("use_beam_search", &[json!(false)]),
        ("verbosity", &[json!("medium")]),
        // vllm-router adds these to every request. A model's reasoning stays in its content.
        ("include_reasoning", &[json!(true)]),
        ("no_stop_trim", &[json!(false)]),
        ("return_hidden_states", &[json!(false)]),
        ("separate_reasoning", &[json!(true), json!(false)]),
        ("stream_reasoning", &[json!(true)]),
    ];
    idle.into_iter().try_for_each(|(name, idle)| fields.only_idle(name, idle))?;
    fields.finish()
}
