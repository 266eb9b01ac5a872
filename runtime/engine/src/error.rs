//! Why a request got no answer.

use laneway_core::{Ending, Failure, Refusal};

/// Why a request got no answer, or only part of one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request was turned away before any of it ran.
    #[error("the request was refused: {0}")]
    Refused(Refusal),
    /// The request was accepted, and could not be finished.
    #[error("the request failed: {0}")]
    Failed(Failure),
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => Self::Refused(refusal),
            Error::Failed(failure) => Self::Failed(failure),
        }
    }
}
