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
    /// A stop token came, or the caller ended the answer itself, as it does on seeing a stop
    /// string.
    Stop,
    /// The answer reached `max_tokens`, or filled the context or the KV pool.
    Length,
}

/// Why a request was turned away.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Refusal {
    /// The prompt has no tokens.
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// The prompt and an answer of this length don't fit the model's context.
    #[error(
        "a prompt of {prompt} and an answer of {answer} don't fit the model's context of {context}"
    )]
    PastContext { prompt: Tokens, answer: Tokens, context: Tokens },
    /// The prompt and an answer of this length need more KV pages than there are.
    #[error("a prompt of {prompt} and an answer of {answer} can never fit the KV pool of {pool}")]
    PastPool { prompt: Tokens, answer: Tokens, pool: Tokens },
    /// The prompt holds an id that the model doesn't have.
    #[error("the prompt has token id {id} at position {}, but the model's ids are below {vocabulary}", .position.0)]
    UnknownToken { id: TokenId, position: Tokens, vocabulary: u32 },
    /// A setting is out of range.
    #[error("{setting} must be {must_be}")]
    BadSetting { setting: &'static str, must_be: &'static str },
    /// The request has pictures and the model takes none.
    #[error("this model takes no pictures")]
    NoPictures,
    /// The request asks for its prompt's log-probabilities, and the back end can't compute them.
    #[error("this back end can't score prompts: it gives no log-probabilities for their tokens")]
    NoScoring,
    /// A picture is empty, overlaps the one before it, or reaches past the prompt.
    #[error("picture {index} is empty, overlaps the one before it or reaches past the prompt")]
    MisplacedPicture { index: usize },
    /// A picture's content is missing, or is not what the model takes.
    #[error("picture {index} {flaw}")]
    BadPicture { index: usize, flaw: PictureFlaw },
    /// The model needs each picture in one step, and this one is taller than any step.
    #[error(
        "picture {index} has {rows} that must be read together, but a step holds {largest_chunk}"
    )]
    PictureTooTall { index: usize, rows: Rows, largest_chunk: Rows },
    /// As many requests are waiting as the engine allows.
    #[error("the queue is full: {limit} requests are waiting")]
    QueueFull { limit: usize },
    /// Other requests hold too much of the memory that is set aside for requests.
    #[error("other requests hold too much of the {} that is set aside for requests", mebibytes(.budget))]
    OverBudget { budget: Bytes },
    /// The request needs more host memory at once than one request may have.
    #[error("it needs {} of memory, and one request may take {}: send less, or raise the memory for requests", mebibytes(.needs), mebibytes(.most))]
    PastBudget { needs: Bytes, most: Bytes },
    /// The engine has been told to shut down.
    #[error("the engine is shutting down")]
    ShuttingDown,
    /// The request was never sent, because it follows one that got no answer to go on from. An
    /// engine doesn't give this refusal: the replay of a trace does.
    #[error("an earlier turn of its conversation was refused or failed")]
    EarlierTurn,
    /// A rule of the policy refused the request.
    #[error("{reason} (rule {rule})")]
    ByRule { rule: Arc<str>, reason: Arc<str> },
}

fn mebibytes(size: &Bytes) -> String {
    format!("{:.1} MiB", size.0 as f64 / f64::from(1 << 20))
}

/// Why a request that was accepted could not be finished.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The request's own timeout passed.
    #[error("it did not end within its timeout of {0:?}")]
    TimedOut(Duration),
    /// The request's stream had stalled, and its caller took no token for this long.
    #[error("its caller took none of its tokens for {0:?}")]
    Unread(Duration),
    /// The back end failed a step that the request was in, or was lost.
    #[error("{0}")]
    Backend(Fault),
    /// The request's next token could not be chosen.
    #[error("{0}")]
    NoToken(NoToken),
    /// The engine was shut down without draining.
    #[error("the engine was shut down")]
    Aborted,
    /// The engine's driver was dropped.
    #[error("the engine's driver was dropped")]
    Stopped,
    /// Laneway reached a state that should be impossible. Please report the message.
    #[error("a bug in Laneway: {0}")]
    Internal(Arc<str>),
}

/// Why no token could be chosen from a row of logits.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoToken {
    /// Every logit that the model gave was NaN or -∞.
    #[error("every one of the model's logits is NaN or -inf")]
    BadLogits,
    /// After the request's constraint and logits hook had run, every logit was NaN or -∞.
    #[error("its constraint or logits hook ruled every token out")]
    AllMasked,
    /// The request's hook panicked, with this message.
    #[error("its logits hook panicked: {0}")]
    HookPanicked(Arc<str>),
    /// The request's constraint failed or panicked, with this message.
    #[error("its constraint failed: {0}")]
    Constraint(Arc<str>),
    /// The request's constraint needed more of the memory for requests, and was refused it.
    #[error("its constraint needed more memory: {0}")]
    NoMemory(Refusal),
}

/// What a back end reports when it can't do as it was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// One step, or one allocation of the upload rings, has failed. The requests that needed it
    /// fail too. The others go on.
    #[error("a step failed: {0}")]
    Step(Arc<str>),
    /// The back end can't go on, and every request fails.
    #[error("the back end is lost: {0}")]
    Lost(Arc<str>),
}

impl Fault {
    /// A failure of one step, or of one allocation of the upload rings.
    pub fn step(cause: impl fmt::Display) -> Self {
        Self::Step(cause.to_string().into())
    }

    /// A failure of the whole back end.
    pub fn lost(cause: impl fmt::Display) -> Self {
        Self::Lost(cause.to_string().into())
    }
}

/// The message of a caught panic, for the [`Fault`] or [`Failure`] that reports it.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message")
}
