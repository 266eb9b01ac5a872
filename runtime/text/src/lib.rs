//! Text in and text out, for any Laneway back end.
//!
//! A [`Tokenizer`] holds a model's vocabulary and chat template. A [`TextEngine`] joins one to an
//! engine, and gives each [`Answer`] as a stream of whole characters.

#![forbid(unsafe_code)]

mod answer;
mod engine;
mod error;
mod folder;
mod mask;
mod message;
mod spellings;
mod template;
mod tojson;
mod tokenizer;
mod transcript;

pub use answer::{Answer, Delta};
pub use engine::TextEngine;
pub use error::TextError;
pub use message::{Message, Role};
pub use tokenizer::Tokenizer;
