//! Parses a request's body, and turns it into requests for the engine.

mod generation;
mod messages;
mod prompts;
mod sampling;

use laneway_core::{Bytes, Request, TokenId, Tokens};
use laneway_engine::{Arrival, Charge};
use laneway_text::{Message, TextEngine};
use serde_json::json;

use self::generation::{Generation, Stops};
use crate::error::PAST_CONTEXT;
use crate::fields::{Count, Fields};
use crate::{ApiError, Caller, Server, json, limits};

/// Which route was called: `/v1/chat/completions` or `/v1/completions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Chat,
    Text,
}

/// A body that has been parsed and validated. Its prompts are not tokenised yet.
pub(crate) struct ParsedBody {
    prompts: Vec<Prompt>,
    /// Whether the prompts get the tokenizer's special tokens, such as the start token.
    add_special_tokens: bool,
    generation: Generation,
    /// A request with the scheduling fields set and no prompt. It is cloned for each prompt.
    pub template: Request,
    pub format: Format,
}

enum Prompt {
    Chat(Vec<Message>),
    Text(String),
    Ids(Vec<TokenId>),
}

/// The format that the caller wants the reply in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub api: Api,
    pub logprobs: bool,
    pub stream: bool,
    /// Whether a streamed reply ends with an event that reports token usage.
    pub last_usage: bool,
    /// Whether every event of a streamed reply reports the usage so far.
    pub running_usage: bool,
}

/// The tokenised requests that are ready for the engine, one per prompt.
pub(crate) struct Batch {
    pub requests: Vec<Request>,
    /// How many times each request is submitted. If the request has a seed, each copy after the
    /// first adds one more to it.
    pub choices: u32,
    pub stops: Stops,
}

impl ParsedBody {
    pub fn parse(
        api: Api,
        body: &[u8],
        server: &Server,
        caller: &Caller,
    ) -> Result<Self, ApiError> {
        let (model, settings) = (&*server.model, server.engine.engine().settings());
        let mut fields = Fields::of_body(json::parse(body)?)?;
        if let Some(asked) = fields.take::<String>("model")?.filter(|asked| asked != model) {
            return Err(ApiError::no_model(&asked, model));
        }
        let generation = Generation::take(api, &mut fields, &server.engine)?;
        let format = Format::take(api, &mut fields, generation.logprobs.is_some())?;
        let template = caller.schedule(take_scheduling(&mut fields)?, settings);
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

    /// The number of engine requests that the body asks for: prompts times `n`.
    pub fn choices(&self) -> usize {
        self.prompts.len().saturating_mul(self.generation.choices as usize)
    }

    /// Refuses a chat with more message parts than `context` has tokens. A limit on bytes would not
    /// catch this, because parts can be empty.
    pub fn check_parts(&self, context: Tokens) -> Result<(), ApiError> {
        let [Prompt::Chat(messages)] = &self.prompts[..] else { return Ok(()) };
        let parts: usize = messages.iter().map(|message| message.parts.len().max(1)).sum();
        if parts <= context.get() {
            return Ok(());
        }
        let fault = format!("has {parts} parts, too many for the model's context of {context}");
        Err(ApiError::field("messages", fault).code(PAST_CONTEXT))
    }

    /// The memory that the server holds for the choices until they have all been answered.
    pub fn memory_to_answer(&self) -> Bytes {
        self.generation.memory(self.choices())
    }

    /// Tokenises the prompts and decodes their pictures, on other threads. Grows `charge` by the
    /// memory that the token ids take.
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
            (request.stop_tokens, request.reply_format) = (made.stop_tokens, made.reply_format);
            requests.push(generation.apply(request, engine)?);
        }
        Ok(Batch { requests, choices: generation.choices, stops: generation.stops })
    }
}

impl Batch {
    /// The memory of the prompts' token ids. Pictures are charged separately.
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

/// Reads the scheduling fields that the body asks for. [`Caller::schedule`] decides which count.
fn take_scheduling(fields: &mut Fields) -> Result<Request, ApiError> {
    let labels = fields.take::<Fields>("labels")?.map(|labels| labels.entries(limits::LABELS));
    let labels = labels.transpose()?.into_iter().flatten();
    let mut asked = Request::default();
    asked.labels = labels.map(|(name, value)| (name.into(), value)).collect();
    asked.tenant = fields.take("user")?;
    asked.priority = fields.take("priority")?.unwrap_or(0);
    asked.first_token_target = fields.take("first_token_target_ms")?;
    asked.per_token_target = fields.take("per_token_target_ms")?;
    asked.timeout = fields.take("timeout_ms")?;
    asked.conversation = fields.take("conversation")?;
    asked.cache_salt = fields.take("cache_salt")?;
    Ok(asked)
}

/// Refuses every field that has not been read. Clients and routers fill in defaults for features
/// that we don't support, so such a field is accepted if its value leaves the feature off.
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
    let off = [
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
        // vllm-router adds the following to every request. Whatever their values, a model's
        // reasoning is returned as part of `content`.
        ("include_reasoning", &[json!(true)]),
        ("no_stop_trim", &[json!(false)]),
        ("return_hidden_states", &[json!(false)]),
        ("separate_reasoning", &[json!(true), json!(false)]),
        ("stream_reasoning", &[json!(true)]),
    ];
    off.into_iter().try_for_each(|(name, off)| fields.only_off(name, off))?;
    fields.finish()
}
