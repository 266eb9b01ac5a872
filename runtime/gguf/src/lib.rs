//! Reads GGUF files, the format of llama.cpp: their metadata, tensors and tokenizer.
//!
//! A file is untrusted input. Every count and length in it is checked against a limit and
//! against the file's size before memory is spent on it, and no content causes a panic.
//!
//! ```no_run
//! # fn main() -> Result<(), laneway_gguf::GgufError> {
//! let gguf = laneway_gguf::Gguf::open("granite-Q4_K_M.gguf")?;
//! println!("{}", gguf.header.metadata["general.architecture"]);
//! for (name, tensor) in &gguf.header.tensors {
//!     println!("{name}: {:?} in {}", tensor.shape, tensor.encoding);
//! }
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod encoding;
mod error;
mod file;
mod header;
mod reader;
mod vocabulary;

pub use error::{Flaw, GgufError};
pub use file::Gguf;
pub use header::{Header, Metadata, Tensor};
pub use vocabulary::Vocabulary;
