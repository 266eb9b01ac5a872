//! The ways in which a request ends.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Bytes, PictureFlaw, Rows, TokenId, Tokens};

/// How a request ended. Each request gets exactly one ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The request was answered.
    Finished(Finish),
    /// The caller dropped the request.
    Cancelled,
    /// The request was turned away before any of it ran.
    Refused(Refusal),
    /// The request was accepted, and then could not be finished.
    Failed(Failure),
}

/// Why an answer is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// A stop token came, or the caller saw the end that it was waiting for.
    Stop,
    /// The answer reached `max_tokens`, or filled the context or the KV pool.
    Length,
}

/// Why a request was turned away.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Refusal {
    /// The prompt has no tokens.
    EmptyPrompt,
    /// The prompt and an answer of this length don't fit the model's context.
    PastContext { prompt: Tokens, answer: Tokens, context: Tokens },
    /// The prompt and an answer of this length need more KV pages than there are.
    PastPool { prompt: Tokens, answer: Tokens, pool: Tokens },
    /// The prompt holds an id that the model doesn't have.
    UnknownToken { id: TokenId, position: Tokens, vocabulary: u32 },
    /// A setting is out of range.
    BadSetting { setting: &'static str, must_be: &'static str },
    /// The request has pictures and the model takes none.
    NoPictures,
    /// A picture is empty, overlaps the one before it, or reaches past the prompt.
    MisplacedPicture { index: usize },
    /// A picture's content is missing, or is not what the model takes.
    BadPicture { index: usize, flaw: PictureFlaw },
    /// The model needs each picture in one step, and this one is taller than any step.
    PictureTooTall { index: usize, rows: Rows, largest_chunk: Rows },
    /// As many requests are waiting as the engine allows.
    QueueFull { limit: usize },
    /// Other requests hold too much of the memory that is set aside for requests.
    OverBudget { budget: Bytes },
    /// The request needs more host memory at once than one request may have.
    PastBudget { needs: Bytes, most: Bytes },
    /// The engine has been told to shut down.
    ShuttingDown,
    /// A rule of the policy refused the request.
    ByRule { rule: Arc<str>, reason: Arc<str> },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmptyPrompt => write!(f, "the prompt is empty"),
            Self::PastContext { prompt, answer, context } => write!(
                f,
                "a prompt of {prompt} and an answer of {answer} don't fit the model's context of {context}"
            ),
            Self::PastPool { prompt, answer, pool } => write!(
                f,
                "a prompt of {prompt} and an answer of {answer} can never fit the KV pool of {pool}"
            ),
            Self::UnknownToken { id, position, vocabulary } => write!(
                f,
                "the prompt has token id {id} at position {}, but the model's ids are below {vocabulary}",
                position.0
            ),
            Self::BadSetting { setting, must_be } => write!(f, "{setting} must be {must_be}"),
            Self::NoPictures => write!(f, "this model takes no pictures"),
            Self::MisplacedPicture { index } => write!(
                f,
                "picture {index} is empty, overlaps the one before it or reaches past the prompt"
            ),
            Self::BadPicture { index, flaw } => write!(f, "picture {index} {flaw}"),
            Self::PictureTooTall { index, rows, largest_chunk } => write!(
                f,
                "picture {index} has {rows} that must be read together, but a step holds {largest_chunk}"
            ),
            Self::QueueFull { limit } => {
                write!(f, "the queue is full: {limit} requests are waiting")
            }
            Self::OverBudget { budget } => write!(
                f,
                "other requests hold too much of the {} that is set aside for requests",
                Mebibytes(*budget)
            ),
            Self::PastBudget { needs, most } => write!(
                f,
                "it needs {} of memory, and one request may take {}: send less, or raise the memory for requests",
                Mebibytes(*needs),
                Mebibytes(*most)
            ),
            Self::ShuttingDown => write!(f, "the engine is shutting down"),
            Self::ByRule { rule, reason } => write!(f, "{reason} (rule {rule})"),
        }
    }
}

impl std::error::Error for Refusal {}

struct Mebibytes(Bytes);

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MiB", self.0.0 as f64 / f64::from(1 << 20))
    }
}

/// Why a request that was accepted could not be finished.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// The request's own timeout passed.
    TimedOut(Duration),
    /// The request's stream had stalled, and its caller took no token for this long.
    Unread(Duration),
    /// The back end failed a step that the request was in, or was lost.
    Backend(Fault),
    /// The request's next token could not be chosen.
    NoToken(NoToken),
    /// The engine was shut down without draining.
    Aborted,
    /// The engine's driver was dropped.
    Stopped,
    /// Laneway reached a state that should be impossible. Please report the message.
    Internal(Arc<str>),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut(timeout) => {
                write!(f, "it did not end within its timeout of {timeout:?}")
            }
            Self::Unread(time) => write!(f, "its caller took none of its tokens for {time:?}"),
            Self::Backend(fault) => fault.fmt(f),
            Self::NoToken(cause) => cause.fmt(f),
            Self::Aborted => write!(f, "the engine was shut down"),
            Self::Stopped => write!(f, "the engine's driver was dropped"),
            Self::Internal(what) => write!(f, "a bug in Laneway: {what}"),
        }
    }
}

impl std::error::Error for Failure {}

/// Why no token could be chosen from a row of logits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoToken {
    /// The model gave only NaN and -∞.
    BadLogits,
    /// The request's hook left only NaN and -∞.
    AllMasked,
    /// The request's hook panicked, with this message.
    HookPanicked(Arc<str>),
}

impl fmt::Display for NoToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadLogits => write!(f, "every one of the model's logits is NaN or -inf"),
            Self::AllMasked => write!(f, "its logits hook ruled every token out"),
            Self::HookPanicked(message) => write!(f, "its logits hook panicked: {message}"),
        }
    }
}

impl std::error::Error for NoToken {}

/// What a back end reports when it can't do as it was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// One step or reservation failed, and with it the requests that needed it. The others go on.
    Step(Arc<str>),
    /// The back end can't go on, and every request fails.
    Lost(Arc<str>),
}

impl Fault {
    /// A failure of one step or one reservation.
    pub fn step(cause: impl fmt::Display) -> Self {
        Self::Step(cause.to_string().into())
    }

    /// A failure of the whole back end.
    pub fn lost(cause: impl fmt::Display) -> Self {
        Self::Lost(cause.to_string().into())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step(cause) => write!(f, "a step failed: {cause}"),
            Self::Lost(cause) => write!(f, "the back end is lost: {cause}"),
        }
    }
}

impl std::error::Error for Fault {}

/// The message of a caught panic, for the [`Fault`] or [`Failure`] that reports it.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message")
}
