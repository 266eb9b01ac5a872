//! What the protocols' readers share, and the [`ParsedBody`] that each of them makes.

pub(crate) mod chat;
mod fields;
mod generation;
pub(crate) mod json;
pub(crate) mod pictures;
mod prepare;
mod sampling;
pub(crate) mod scheduling;
mod surrogates;
mod transcript;
pub(crate) mod values;

use laneway_core::{Request, TokenId};
use laneway_text::{Chat, Grammar};

pub(crate) use self::fields::Fields;
pub(crate) use self::generation::{Generation, check_ids};
pub(crate) use self::prepare::Batch;
pub(crate) use self::transcript::Transcript;
use crate::ApiError;
use crate::reply::Writer;

/// A body that has been parsed and validated. Its prompts are not tokenised yet.
pub(crate) struct ParsedBody {
    pub input: Input,
    /// Whether the prompts get the tokenizer's special tokens, such as the start token.
    pub add_special_tokens: bool,
    pub generation: Generation,
    /// A request with the scheduling fields set and no prompt. It is cloned for each prompt.
    pub template: Request,
    pub stream: bool,
    pub writer: Box<dyn Writer>,
}

/// What the model is to answer.
pub(crate) enum Input {
    Chat {
        chat: Box<Chat>,
        /// The field of the body that holds the messages, for errors to name.
        field: &'static str,
    },
    /// Prompts to continue, and the grammar that each answer must follow.
    Prompts(Vec<Prompt>, Option<Grammar>),
}

#[derive(Clone)]
pub(crate) enum Prompt {
    Text(String),
    Ids(Vec<TokenId>),
}

/// Parses `body` as JSON, checks that it asks for `model` or for none, and reads it with `read`.
pub(crate) fn body<T>(
    body: &mut [u8],
    model: &str,
    read: impl FnOnce(&mut Fields) -> T,
) -> Result<T, ApiError> {
    surrogates::replace_lone(body);
    let body = json::parse(body)?;
    if let Some(asked) = body["model"].as_str().filter(|&asked| asked != model) {
        return Err(ApiError::no_model(asked, model));
    }
    Fields::of_body(body, |fields| {
        fields.take::<String>("model");
        read(fields)
    })
}
