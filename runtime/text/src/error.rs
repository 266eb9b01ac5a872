//! What can go wrong between text and token ids.

use std::path::PathBuf;

use laneway_core::Tokens;
use laneway_engine::Error;
use laneway_pictures::PictureError;

use crate::Tokenizer;

/// Why a tokenizer could not be loaded, or a prompt could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// One of the tokenizer's files is missing, unreadable or malformed.
    #[error("can't load {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The path of the file.
        path: PathBuf,
        /// What is wrong with the file.
        cause: String,
    },
    /// The tokenizer's JSON is malformed, or the tokenizer failed on this text.
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    /// The model comes without a chat template, as base models do.
    #[error("this model has no chat template: give it plain text to continue")]
    NoTemplate,
    /// The chat template is malformed, uses a Jinja feature that isn't supported, or fails even on
    /// ordinary chats.
    #[error("the model's chat template failed: {0}")]
    Template(String),
    /// The chat template rejected these messages, for example for the order of their roles, or
    /// failed on them although it works for ordinary chats.
    #[error("the model's chat template refuses these messages: {0}")]
    Refused(String),
    /// The list of messages is empty.
    #[error("the chat has no messages")]
    NoMessages,
    /// The chat contradicts itself, or is past a limit.
    #[error("`{field}` {cause}")]
    #[non_exhaustive]
    Chat {
        /// The part of the [`Chat`](crate::Chat) that is at fault, such as `tools[2].name`.
        field: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The chat has tools or calls, but the chat template has no format for them that is supported.
    #[error(
        "this model's chat template doesn't take tools in a format that Laneway knows: Granite, Hermes or Qwen, Qwen3-Coder, Llama 3 or Mistral"
    )]
    NoTools,
    /// The reply to [`TextEngine::ask`](crate::TextEngine::ask) is not of the type that was asked
    /// for. It was cut off by its length, or the type has a rule that its schema doesn't state.
    #[error("the model's reply is not of the type that was asked for: {cause}")]
    #[non_exhaustive]
    Unparsed {
        /// The reply's text.
        text: String,
        /// Why it could not be deserialised.
        cause: String,
    },
    /// The text is so much longer than the model's context that tokenising it was abandoned.
    #[error("a prompt of {bytes} bytes doesn't fit the model's context of {context}")]
    PastContext {
        /// The size of the text, in bytes.
        bytes: usize,
        /// The model's context: the most tokens in a prompt and its answer together.
        context: Tokens,
    },
    /// A picture is corrupt, too large or not in a supported format.
    #[error(transparent)]
    Picture(#[from] PictureError),
    /// The chat has a picture, but the model has no supported picture processor.
    #[error("this model takes no pictures")]
    TakesNoPictures,
    /// The chat has a picture, and the model was loaded without its encoder, for this reason.
    #[error("this model takes no pictures, because {0}")]
    NoEncoder(&'static str),
    /// The chat has this many pictures, which is more than [`Tokenizer::MOST_PICTURES`].
    #[error("the chat has {0} pictures, past the limit of {most}", most = Tokenizer::MOST_PICTURES)]
    TooManyPictures(usize),
    /// With its pictures, the prompt is too long for the model's context. No picture was decoded.
    #[error(
        "with its pictures the prompt takes at least {prompt}, which leaves no room in the model's context of {context}"
    )]
    PicturesPastContext {
        /// A lower bound on the prompt's length. It may count only the pictures' positions.
        prompt: Tokens,
        /// The model's context: the most tokens in a prompt and its answer together.
        context: Tokens,
    },
    /// The numbers given to [`EncodedRows::new`](crate::EncodedRows::new) don't form whole rows, or
    /// are not all finite.
    #[error("can't use these encoded rows: {0}")]
    BadRows(String),
    /// A [`Grammar`](crate::Grammar) is malformed, unsupported, contradictory or too large.
    #[error("can't follow the grammar{}{path}: {cause}", if path.is_empty() { "" } else { " at " })]
    Grammar {
        /// What [`Grammar::at`](crate::Grammar::at) was given, and then the place inside a schema,
        /// such as `properties.age.minimum`.
        path: String,
        /// What is wrong there.
        cause: String,
    },
    /// The engine's memory for requests was too full to build the prompt, or the request timed out
    /// or the engine shut down meanwhile.
    #[error(transparent)]
    Engine(Error),
    /// A parser, tokenizer or template panicked on this prompt. This is a bug in that library.
    #[error("preparing the request panicked: {0}")]
    Panicked(String),
}

impl TextError {
    pub(crate) fn chat(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Chat { field: field.into(), cause: cause.into() }
    }

    pub(crate) fn tokenizer(cause: impl ToString) -> Self {
        Self::Tokenizer(cause.to_string())
    }
}
