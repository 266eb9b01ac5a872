//! The buffer through which a request's task hands its caller progress, tokens and an ending.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use laneway_core::{Bytes, Ending, Failure, Finish, Request, RequestId, Token, TokenId, Tokens};
use parking_lot::{Mutex, MutexGuard};

use crate::inbox::Command;
use crate::notice::Run;
use crate::{Charge, Error, Progress, ReadHandle, footprint};

/// The scheduler keeps an answer's ids, which are charged to the budget this many at a time.
const IDS_PER_CHARGE: usize = 256;

#[derive(Debug)]
pub(crate) struct Output {
    state: Mutex<State>,
    capacity: usize,
    /// Whether the caller wants no more tokens, but only the ending.
    discards: AtomicBool,
    /// How long the stream may stay stalled, with its caller taking no token, before the request
    /// fails.
    pub(crate) stall_timeout: Option<Duration>,
}

#[derive(Debug)]
struct State {
    progress: Progress,
    /// The prompt's scores so far. The caller takes them all when the read is done.
    scores: Vec<Token>,
    /// The part of `charge` that is for all of the prompt's scores.
    scores_size: Bytes,
    tokens: VecDeque<Token>,
    ending: Option<Result<Finish, Error>>,
    /// Set when `tokens` fills up, and cleared when it is half empty, so that a slow caller doesn't
    /// stall its stream at every token.
    full: bool,
    /// The caller, while it waits for a token or the ending.
    caller: Option<Waker>,
    /// The budget's charge for `scores` and `tokens`, which a caller may still be using after the
    /// request has ended.
    charge: Charge,
}

impl State {
    /// Frees the buffer's spare capacity once no more tokens will come. Returns the charge for that
    /// capacity, which must be dropped outside the lock.
    fn trim(&mut self) -> Charge {
        self.tokens.shrink_to_fit();
        let alternatives = self.tokens.front().map_or(0, |token| token.top.len() as u32);
        let kept = footprint::of_buffer(self.tokens.len(), alternatives) + self.scores_size;
        self.charge.split(self.charge.bytes() - kept)
    }
}

/// Has the caller woken when there is more for it, and releases the lock.
fn wait<T>(mut state: MutexGuard<'_, State>, cx: &Context<'_>) -> Poll<T> {
    if !state.caller.as_ref().is_some_and(|caller| caller.will_wake(cx.waker())) {
        // Dropping a waker runs an executor's code, so that is done outside the lock.
        let _earlier = state.caller.replace(cx.waker().clone());
        drop(state);
    }
    Poll::Pending
}

/// Releases the lock, and then wakes the caller if it is waiting.
fn wake(mut state: MutexGuard<'_, State>) {
    let caller = state.caller.take();
    drop(state);
    if let Some(caller) = caller {
        caller.wake();
    }
}

impl Output {
    pub(crate) fn progress(&self) -> Progress {
        self.state.lock().progress
    }

    /// How many tokens are waiting for the caller.
    pub(crate) fn unread(&self) -> usize {
        self.state.lock().tokens.len()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().ending.is_some()
    }
}

/// The task's end of an output. If it is dropped before the ending, the request has failed.
#[derive(Debug)]
pub(crate) struct Sender {
    output: Arc<Output>,
    held: Charge,
    sent: usize,
    /// How many of the prompt's tokens are to be scored.
    scored: usize,
    /// Whether the caller asked for the prompt's scores and no answer.
    only_scores: bool,
}

impl Sender {
    /// Makes a request's output. `held` pays for the request until its ending, and `charge` pays
    /// for the prompt's scores and `capacity` unread tokens.
    pub(crate) fn new(request: &Request, capacity: usize, held: Charge, charge: Charge) -> Self {
        let progress = Progress { prompt: request.prompt_len(), ..Progress::default() };
        let (scores, tokens, ending, full, caller) = Default::default();
        let scores_size = footprint::of_scores(request);
        let state = State { progress, scores, scores_size, tokens, ending, full, caller, charge };
        let stall_timeout = request.stall_timeout;
        let output =
            Output { state: Mutex::new(state), capacity, discards: false.into(), stall_timeout };
        let (rows, only_scores) = (request.scored_rows(), request.only_scores());
        let scored = (rows.end - rows.start).get();
        Self { output: Arc::new(output), held, sent: 0, scored, only_scores }
    }

    pub(crate) fn output(&self) -> &Arc<Output> {
        &self.output
    }

    /// The length of the answer so far.
    pub(crate) fn sent(&self) -> Tokens {
        Tokens::of(self.sent)
    }

    /// How many more tokens the buffer takes now.
    pub(crate) fn space(&self) -> usize {
        self.output.capacity.saturating_sub(self.output.unread())
    }

    /// Updates what the caller sees of the read. Once the answer has begun, the figures stay as
    /// they are, even if a preemption has the request read again.
    pub(crate) fn set_progress(&self, cached: Tokens, read: Tokens) {
        if self.sent == 0 {
            let progress = &mut self.output.state.lock().progress;
            (progress.cached, progress.read) = (cached, read);
        }
    }

    /// Appends the scores of some more of the prompt's tokens.
    pub(crate) fn add_scores(&self, more: Vec<Token>) {
        if !more.is_empty() {
            let scores = &mut self.output.state.lock().scores;
            scores.reserve_exact(self.scored.saturating_sub(scores.len()));
            scores.extend(more);
        }
    }

    /// Appends a run of tokens, which the caller takes one by one. Returns false if the buffer is
    /// now full. The caller then sends [`Command::Drained`] when it has emptied half of the buffer.
    #[inline(always)]
    pub(crate) fn push(&mut self, run: Run) -> bool {
        if self.only_scores {
            return true;
        }
        let charged = self.sent / IDS_PER_CHARGE;
        self.sent += run.accepted.len() + 1;
        for _ in charged..self.sent / IDS_PER_CHARGE {
            // The scheduler keeps the answer's token ids in a vector, which grows by doubling. So
            // the ids are charged to the budget at twice their size.
            self.held.overdraw(Bytes::of(2 * IDS_PER_CHARGE * size_of::<TokenId>()));
        }
        self.output.discards.load(Relaxed) || self.buffer(run)
    }

    fn buffer(&self, Run { accepted, last }: Run) -> bool {
        let mut state = self.output.state.lock();
        if !accepted.is_empty() {
            state.tokens.extend(accepted);
        }
        state.tokens.push_back(last);
        state.full = state.tokens.len() >= self.output.capacity;
        let has_space = !state.full;
        wake(state);
        has_space
    }

    /// Gives the caller the request's ending. Only the first call counts.
    pub(crate) fn end(&mut self, ending: Ending) {
        let result = match ending {
            Ending::Finished(finish) => Ok(finish),
            Ending::Refused(refusal) => Err(Error::Refused(refusal)),
            Ending::Failed(failure) => Err(Error::Failed(failure)),
            Ending::Cancelled => Err(Error::Failed(Failure::Stopped)),
        };
        // Return the request's memory to the budget before setting the ending, so that a caller can
        // submit again as soon as it sees the ending.
        self.held.shrink_to(Bytes::ZERO);
        let spare = self.output.state.lock().trim();
        drop(spare);
        let mut state = self.output.state.lock();
        state.ending.get_or_insert(result);
        wake(state);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.end(Ending::Failed(Failure::Stopped));
    }
}

/// The caller's end of an output. If it is dropped before the ending, the request is cancelled.
#[derive(Debug)]
pub(crate) struct Receiver(pub(crate) ReadHandle);

impl Receiver {
    /// Waits for the first token, and leaves it in the buffer.
    pub(crate) fn poll_begun(&self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        let state = self.0.output.state.lock();
        match &state.ending {
            _ if !state.tokens.is_empty() => Poll::Ready(Ok(())),
            Some(ending) => Poll::Ready(ending.clone().map(drop)),
            None => wait(state, cx),
        }
    }

    /// Has the task throw away the tokens that are still to come.
    pub(crate) fn discard_tokens(&self) {
        self.0.output.discards.store(true, Relaxed);
    }

    /// Takes the prompt's scores, which are complete once the answer has begun.
    pub(crate) fn take_scores(&self) -> Vec<Token> {
        std::mem::take(&mut self.0.output.state.lock().scores)
    }

    /// Takes the next token. When the last has been taken, returns the ending.
    pub(crate) fn poll_next(&self, cx: &Context<'_>) -> Poll<Result<Token, Result<Finish, Error>>> {
        let ReadHandle { id, output, inbox } = &self.0;
        let mut state = output.state.lock();
        let Some(token) = state.tokens.pop_front() else {
            return match state.ending.clone() {
                Some(ending) => Poll::Ready(Err(ending)),
                None => wait(state, cx),
            };
        };
        if state.full && state.tokens.len() <= output.capacity / 2 {
            state.full = false;
            drop(state);
            inbox.send(Command::Drained(*id));
        }
        Poll::Ready(Ok(token))
    }

    /// Sends the driver `command`, which ends the request, unless the request is over already.
    pub(crate) fn end(&self, command: fn(RequestId) -> Command) {
        let ReadHandle { id, output, inbox } = &self.0;
        let was_live = output.state.lock().ending.replace(Ok(Finish::Stop)).is_none();
        if was_live {
            inbox.send(command(*id));
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.end(Command::Cancel);
    }
}
