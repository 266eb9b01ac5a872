//! Text in and text out, for any Laneway back end.

#![forbid(unsafe_code)]

mod error;
mod folder;
mod mask;
mod message;
mod spellings;
mod template;
mod tojson;
mod tokenizer;
mod transcript;

pub use error::TextError;
pub use message::{Message, Role};
pub use tokenizer::Tokenizer;
