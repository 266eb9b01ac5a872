//! The text form of a policy.
//!
//! A [`Source`] is cut into tokens and parsed into a [`Script`]. Binding then looks up the script's
//! names in a [`Registry`], checks units, checks that each rule can be reached, and composes the
//! same rules that Rust code would.

mod argument;
mod arguments;
mod basis;
mod bind;
mod builtins;
mod claim;
mod comparisons;
mod error;
mod node;
mod parse;
mod print;
mod reach;
mod registry;
mod source;
mod syntax;
mod target;
mod thresholds;
mod token;
mod typing;
mod unit;
mod variables;
mod version;

pub use argument::Argument;
pub use arguments::Arguments;
pub use error::{LoadError, Mistake};
pub use registry::Registry;
pub use source::Source;
pub use syntax::Script;
pub use target::Target;
