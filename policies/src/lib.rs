//! Laneway's scheduling rules, its presets, and the language that combines them.
//!
//! A policy is a few rules. It can be written in Rust:
//!
//! ```
//! use laneway_core::{Compose, Tokens};
//! use laneway_policies::conditions::{has_pictures, not};
//! use laneway_policies::{chunk_limit, equal_chunks, give_way};
//!
//! let policy = chunk_limit(Tokens(8192))
//!     .and(equal_chunks())
//!     .and(give_way().when(not(has_pictures())));
//! ```
//!
//! or as text, which builds the same objects:
//!
//! ```
//! let policy = laneway_policies::parse(
//!     "chunk_limit(8_192)
//!      equal_chunks
//!      give_way when not pictures",
//! )?;
//! # Ok::<(), laneway_policies::LoadError>(())
//! ```
//!
//! [`load`] takes a preset's name or a file's path. A [`Registry`] lets text use rules of your own.
//!
//! # Words that the rules use
//!
//! - A **read** is a prompt's prefill. It is cut into **chunks** of tokens.
//! - A **stream** is a request that is decoding. Its **pause** is the time between two of its
//!   tokens (inter-token latency).
//! - A **step** is one batch on the device: some **rows** (token positions) through some layers.
//! - Reads and decode steps each have a **lane**. The lanes are parallel on a GPU, and shared on a
//!   CPU, where the two kinds of step alternate.
//! - A running request holds a **slot** in the batch, and **pages** of the KV cache. A **parked**
//!   request has lost its slot. A **preempted** request has lost its pages too, and is read again.
//! - A hybrid model also keeps a **recurrent state** for each request. A **snapshot** is a copy of
//!   it, from which a later prompt with the same prefix can start.

#![forbid(unsafe_code)]

pub mod conditions;
mod interval;
mod presets;
pub mod promises;
mod rules;
mod text;

pub use interval::Interval;
#[doc(inline)]
pub use laneway_core::Attribute;
use laneway_core::{Job, Rules, View};
pub use presets::PRESETS;
pub use rules::*;
pub use text::{Argument, Arguments, LoadError, Mistake, Registry, Script, Source, Target};

/// A function that computes a number for each request. In text it is written as an expression.
pub type Formula = Box<dyn Fn(&View, &Job) -> f64 + Send>;

/// Builds the preset with this name, or else the policy in the file at this path.
pub fn load(name_or_path: &str) -> Result<Rules, LoadError> {
    Registry::default().load(name_or_path)
}

/// Builds a policy from its text.
pub fn parse(text: &str) -> Result<Rules, LoadError> {
    Source::new("policy", text).build()
}
