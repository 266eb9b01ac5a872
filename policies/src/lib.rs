//! Laneway's scheduling rules and presets.

#![forbid(unsafe_code)]

mod interval;
mod rules;

pub use interval::Interval;
use laneway_core::{Compose, Rules};
pub use rules::*;

/// No preset has this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no preset called `{0}`: the presets are blocking and default")]
pub struct LoadError(String);

/// The preset called `name`.
pub fn load(name: &str) -> Result<Rules, LoadError> {
    let whole = chunk_limit(ChunkSize::AUTO).and(equal_chunks());
    match name {
        "blocking" => Ok(whole),
        "default" => {
            Ok(whole.and(read_beside(Interval::Steps(4.0))).and(give_way()).and(reserve_uploads()))
        }
        _ => Err(LoadError(name.to_owned())),
    }
}
