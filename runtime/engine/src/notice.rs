//! The messages between the driver and one request's task.
//!
//! The driver posts one [`Notice`], polls the task, and then acts on the task's [`Reply`]s. A task
//! runs only at those times, so it needs no waker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use laneway_core::{Change, Ending, Failure, Token, TokenId, Tokens, Wait};
use parking_lot::Mutex;

use crate::output::Output;

/// Something that has happened to a request.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The scheduler has given the request a slot or the read lane, or has taken one away.
    Moved(Change),
    /// A step with work for the request has gone to the back end.
    Launched(StepKind),
    /// The request's step has reached its fence.
    Fenced(Outcome),
    /// The caller has emptied half of the request's full output buffer.
    Drained,
    /// Why the request is in no step, if it is in none. This is sent only if the request's tracing
    /// span records waits.
    Waiting(Option<Wait>),
    /// The request is over.
    Ended(Ending),
}

/// What a step does for one request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StepKind {
    Encode,
    Read,
    Decode,
}

/// The result of one step for one request.
#[derive(derive_more::Debug)]
pub(crate) struct Outcome {
    /// How much of the prompt the prefix cache supplied.
    pub(crate) cached: Tokens,
    /// How much of the prompt has been read, the cached part included.
    pub(crate) read: Tokens,
    /// The prompt's tokens that the step scored. They are left out of `Debug`, which can reach the
    /// log.
    #[debug(skip)]
    pub(crate) scores: Vec<Token>,
    /// The run of new tokens, unless the step ended before the last row or the last layer.
    pub(crate) run: Option<Run>,
}

/// The tokens that one step adds to an answer. Without guesses it is one token, and allocates
/// nothing. `Debug` shows only their number, because notices can reach the log.
#[derive(derive_more::Debug)]
#[debug("Run({} tokens)", accepted.len() + 1)]
pub(crate) struct Run {
    /// The guesses that the step confirmed.
    pub(crate) accepted: Vec<Token>,
    /// The token that the step drew after the confirmed guesses.
    pub(crate) last: Token,
}

impl Run {
    pub(crate) fn ids(&self) -> impl Iterator<Item = TokenId> {
        self.accepted.iter().chain([&self.last]).map(|token| token.id)
    }
}

/// What a task asks the driver to tell the scheduler.
#[derive(Debug)]
pub(crate) enum Reply {
    /// The output buffer is full, so the request must join no step.
    Stall(Arc<Output>),
    /// The output buffer has space again.
    Unstall,
    /// The next decode step may check these guesses.
    Guess(Vec<TokenId>),
    /// The request can't go on.
    Fail(Failure),
}

/// Carries notices to one task and its replies back. The driver and the task share it.
#[derive(Debug, Default)]
pub(crate) struct Channel {
    notice: Mutex<Option<Notice>>,
    replies: Mutex<VecDeque<Reply>>,
    /// Whether `replies` may hold anything. Few notices get a reply, so checking this first usually
    /// saves the driver from taking the lock.
    has_replies: AtomicBool,
}

impl Channel {
    pub(crate) fn post(&self, notice: Notice) {
        *self.notice.lock() = Some(notice);
    }

    /// Hands control back to the driver, and resolves with the next notice that it posts.
    pub(crate) fn receive(&self) -> impl Future<Output = Notice> {
        let mut has_yielded = false;
        poll_fn(move |_| match std::mem::replace(&mut has_yielded, true) {
            true => self.notice.lock().take().map_or(Poll::Pending, Poll::Ready),
            false => Poll::Pending,
        })
    }

    pub(crate) fn reply(&self, reply: Reply) {
        self.replies.lock().push_back(reply);
        self.has_replies.store(true, Relaxed);
    }

    pub(crate) fn take_reply(&self) -> Option<Reply> {
        let mut replies = self.has_replies.load(Relaxed).then(|| self.replies.lock())?;
        self.has_replies.store(replies.len() > 1, Relaxed);
        replies.pop_front()
    }
}
