//! What can go wrong between text and token ids.

use std::path::PathBuf;

use laneway_core::Tokens;
use laneway_engine::Error;
use laneway_pictures::PictureError;

use crate::Tokenizer;

/// Why a tokenizer could not be loaded, or a prompt could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// One of the tokenizer's files is missing, unreadable or malformed.
    #[error("can't load {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The tokenizer's description is malformed, or it can't split this text.
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    /// The model comes without a chat template, as base models do.
    #[error("this model has no chat template: give it plain text to continue")]
    NoTemplate,
    /// The chat template is malformed, uses something that we lack, or fails on ordinary chats.
    #[error("the model's chat template failed: {0}")]
    Template(String),
    /// The chat template turned these messages down, for example for their order of roles, or broke
    /// on them although it serves ordinary chats.
    #[error("the model's chat template refuses these messages: {0}")]
    Refused(String),
    /// There is nothing to answer.
    #[error("the chat has no messages")]
    NoMessages,
    /// The text is so far past the context that it was not tokenised to its end.
    #[error("a prompt of {bytes} bytes doesn't fit the model's context of {context}")]
    PastContext {
        /// The size of the text.
        bytes: usize,
        /// The longest prompt and answer together.
        context: Tokens,
    },
    /// One picture is corrupt, too large or no picture at all.
    #[error(transparent)]
    Picture(#[from] PictureError),
    /// The chat has a picture, and the model has no processor that we know for it.
    #[error("this model takes no pictures")]
    TakesNoPictures,
    /// The chat has this many pictures, which is past [`Tokenizer::MOST_PICTURES`].
    #[error("the chat has {0} pictures, past the limit of {most}", most = Tokenizer::MOST_PICTURES)]
    TooManyPictures(usize),
    /// The prompt is past the context with its pictures, so none of them was decoded.
    #[error(
        "with its pictures the prompt takes at least {prompt}, which leaves no room in the model's context of {context}"
    )]
    PicturesPastContext {
        /// As much of the prompt as was counted.
        prompt: Tokens,
        /// The longest prompt and answer together.
        context: Tokens,
    },
    /// The numbers given to [`EncodedRows::new`](crate::EncodedRows::new) are not a picture's rows.
    #[error("can't use these encoded rows: {0}")]
    BadRows(String),
    /// The engine had no memory for making the prompt, or the request ended before it was made.
    #[error(transparent)]
    Engine(Error),
}

impl TextError {
    pub(crate) fn tokenizer(cause: impl ToString) -> Self {
        Self::Tokenizer(cause.to_string())
    }
}
