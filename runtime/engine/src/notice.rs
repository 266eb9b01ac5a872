//! The messages between the driver and one request's task.
//!
//! The driver posts one [`Notice`], polls the task, and then acts on the task's [`Reply`]s. A task
//! runs only at those times, so it needs no waker.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use laneway_core::{Change, Ending, Failure, Token, TokenId, Tokens, Wait};
use parking_lot::Mutex;

use crate::output::Output;

/// Something that has happened to a request.
///
/// Each variant holds one word, so that a notice passes in two registers. A stream gets two for each
/// token.
#[derive(derive_more::Debug)]
pub(crate) enum Notice {
    /// The scheduler has given the request a slot or the read lane, or has taken one away.
    Moved(Change),
    /// A step with work for the request has gone to the back end.
    Launched(StepKind),
    /// The request's step has reached its fence.
    Fenced(Box<Outcome>),
    /// The stream's step has reached its fence, and has given it only this token.
    Token(#[debug(skip)] PlainToken),
    /// The caller has emptied half of the request's full output buffer.
    Drained,
    /// Why the request is in no step, if it is in none. This is sent only if the request's tracing
    /// span records waits.
    Waiting(Box<Option<Wait>>),
    /// The request is over.
    Ended(Box<Ending>),
}

/// What a step does for one request.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub(crate) enum StepKind {
    Encode,
    Read,
    Decode,
}

/// A token's id and log-probability, in one word.
#[derive(Clone, Copy)]
pub(crate) struct PlainToken(u64);

impl PlainToken {
    pub(crate) fn new(id: TokenId, logprob: f32) -> Self {
        Self(u64::from(logprob.to_bits()) << 32 | u64::from(id))
    }

    pub(crate) fn token(self) -> Token {
        Token::new(self.0 as TokenId, f32::from_bits((self.0 >> 32) as u32))
    }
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

thread_local! {
    /// The notice for the task that this thread is about to poll. That poll takes it, so it is
    /// never here for longer. A stream gets two notices for each token, and passing them through
    /// a lock would cost more than all else that its task does.
    ///
    /// Nothing is left to drop when the thread ends. Saying so with `ManuallyDrop` saves each access
    /// from checking that the thread still lives.
    static POSTED: Cell<ManuallyDrop<Option<Notice>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

/// Leaves `notice` for the task that this thread polls next.
#[inline(always)]
pub(crate) fn post(notice: Notice) {
    POSTED.with(|posted| posted.set(ManuallyDrop::new(Some(notice))));
}

/// Takes the notice for the task that is being polled, unless the task has had it already.
#[inline(always)]
pub(crate) fn take() -> Option<Notice> {
    ManuallyDrop::into_inner(POSTED.with(Cell::take))
}

/// Carries one task's replies to the driver. The two share it.
#[derive(Debug, Default)]
pub(crate) struct Replies {
    queue: Mutex<VecDeque<Reply>>,
    /// Whether `queue` may hold anything. Few notices get a reply, so checking this first usually
    /// saves the driver from taking the lock.
    has_any: AtomicBool,
}

impl Replies {
    pub(crate) fn send(&self, reply: Reply) {
        self.queue.lock().push_back(reply);
        self.has_any.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Reply> {
        let mut queue = self.has_any.load(Relaxed).then(|| self.queue.lock())?;
        self.has_any.store(queue.len() > 1, Relaxed);
        queue.pop_front()
    }
}
