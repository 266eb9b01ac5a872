//! Text in and text out, for any Laneway back end.
//!
//! A [`Tokenizer`] holds a model's vocabulary and chat template. A [`TextEngine`] pairs a tokenizer
//! with an engine, and returns each [`Answer`] as a stream of text. A [`Chat`] may offer the model
//! [`Tool`]s, and hold its reply to a [`Grammar`]. A [`Message`] may hold
//! pictures, and [`EncodedRows`] holds the embeddings of a picture that you have encoded yourself.

#![forbid(unsafe_code)]

mod answer;
mod buffer;
mod chat;
mod detokenizer;
mod engine;
mod error;
mod estimate;
mod folder;
mod formats;
mod frame;
mod grammar;
mod layout;
mod mask;
mod message;
mod pictures;
mod pool;
mod prompt;
mod reply;
mod rewrites;
mod rows;
mod separator;
mod template;
mod templates;
mod tojson;
mod token_bytes;
mod tokenizer;
mod tool;

pub use answer::{Answer, Delta};
pub use chat::Chat;
pub use engine::TextEngine;
pub use error::TextError;
pub use grammar::Grammar;
pub use laneway_pictures::{PictureError, PictureFault, PictureFile, Size};
pub use message::{Message, Part, Role};
#[doc(hidden)]
pub use pool::Pool;
pub use rows::EncodedRows;
pub use tokenizer::Tokenizer;
pub use tool::{CallDelta, Tool, ToolCall, ToolChoice};
pub use {schemars, serde_json};
