//! Text in and text out, for any Laneway back end.
//!
//! A [`Tokenizer`] holds a model's vocabulary and chat template. A [`TextEngine`] joins one to an
//! engine, and gives each [`Answer`] as a stream of whole characters. A [`Message`] may hold
//! pictures, and [`EncodedRows`] carries one that you have encoded yourself.

#![forbid(unsafe_code)]

mod answer;
mod engine;
mod error;
mod folder;
mod frame;
mod mask;
mod message;
mod pictures;
mod pool;
mod prompt;
mod rows;
mod screen;
mod spellings;
mod template;
mod tojson;
mod tokenizer;
mod transcript;
mod turn;

pub use answer::{Answer, Delta};
pub use engine::TextEngine;
pub use error::TextError;
pub use laneway_pictures::{PictureError, PictureFault, PictureFile, Size};
pub use message::{Message, Part, Role};
#[doc(hidden)]
pub use pool::Pool;
pub use rows::EncodedRows;
pub use tokenizer::Tokenizer;
