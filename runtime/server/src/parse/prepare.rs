//! Turns a parsed body into requests for the engine.

use laneway_core::{Bytes, Request, TokenId, Tokens};
use laneway_engine::{Arrival, Charge};
use laneway_text::TextEngine;

use super::generation::{Generation, Stops};
use super::{Input, Prompt};
use crate::ApiError;
use crate::error::PAST_CONTEXT;

/// The tokenised requests that are ready for the engine, one per prompt.
pub(crate) struct Batch {
    pub requests: Vec<Request>,
    /// How many times each request is submitted. If the request has a seed, each copy after the
    /// first adds one more to it.
    pub choices: u32,
    pub stops: Stops,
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

impl Input {
    pub fn prompts(&self) -> usize {
        match self {
            Self::Chat { .. } => 1,
            Self::Prompts(prompts, _) => prompts.len(),
        }
    }

    fn has_grammar(&self) -> bool {
        match self {
            Self::Chat { chat, .. } => chat.is_constrained(),
            Self::Prompts(_, grammar) => grammar.is_some(),
        }
    }

    /// Whether any of the body is still held as a tree of JSON values, which is far larger than
    /// its text.
    pub fn keeps_json(&self) -> bool {
        match self {
            Self::Chat { chat, .. } => {
                !chat.tools.is_empty() || !chat.variables.is_empty() || chat.output.is_some()
            }
            Self::Prompts(_, grammar) => grammar.is_some(),
        }
    }

    /// Refuses a chat with more message parts and calls than `context` has tokens. A limit on bytes
    /// would not catch this, because parts can be empty.
    pub fn check_parts(&self, context: Tokens) -> Result<(), ApiError> {
        let Self::Chat { chat, field } = self else { return Ok(()) };
        let parts = chat.messages.iter().map(|it| (it.parts.len() + it.calls.len()).max(1));
        let parts: usize = parts.sum();
        if parts <= context.get() {
            return Ok(());
        }
        let fault = format!("has {parts} parts, too many for the model's context of {context}");
        Err(ApiError::field(field, fault).code(PAST_CONTEXT))
    }

    /// Tokenises the prompts, decodes their pictures and compiles their grammars, on other threads.
    /// Each request gets its scheduling from `template`. Grows `charge` by the memory that the
    /// token ids take.
    pub async fn prepare(
        self,
        engine: &TextEngine,
        template: &Request,
        generation: Generation,
        arrival: &Arrival,
        charge: &mut Charge,
    ) -> Result<Batch, ApiError> {
        if self.has_grammar() {
            generation.check_may_end()?;
        }
        let mut requests = Vec::new();
        let mut add = |made: Request| {
            charge.grow_to(charge.bytes() + ids_memory(&made))?;
            let mut request = template.clone();
            (request.prompt, request.pictures) = (made.prompt, made.pictures);
            (request.stop_tokens, request.reply_format) = (made.stop_tokens, made.reply_format);
            request.constraint = made.constraint;
            generation.apply(request, engine).map(|request| requests.push(request))
        };
        match self {
            Self::Chat { chat, .. } => add(engine.chat_for(arrival, *chat).await?)?,
            Self::Prompts(prompts, grammar) => {
                // The grammar is compiled once. The engine gives each request a copy of its own.
                let mut constraint = None;
                if let Some(grammar) = &grammar {
                    let empty = engine.ids([]);
                    constraint = engine.constrain_for(arrival, empty, grammar).await?.constraint;
                }
                for prompt in prompts {
                    let mut made = match prompt {
                        Prompt::Text(text) => engine.complete_for(arrival, text).await?,
                        Prompt::Ids(ids) => engine.ids(ids),
                    };
                    made.constraint.clone_from(&constraint);
                    add(made)?;
                }
            }
        }
        Ok(Batch { requests, choices: generation.choices, stops: generation.stops })
    }
}
