//! What one request's task hands to its caller: progress, a bounded run of tokens, and an ending.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;
use laneway_core::{Bytes, Ending, Failure, Finish, Request, RequestId, Token, TokenId, Tokens};
use parking_lot::Mutex;

use crate::inbox::{Command, Inbox};
use crate::{Charge, Error, Progress, cost};

/// The scheduler keeps an answer's ids. They are charged for in runs of this many, as they come.
const IDS_PER_CHARGE: usize = 256;

#[derive(Debug)]
pub(crate) struct Pipe {
    state: Mutex<State>,
    caller: AtomicWaker,
    capacity: usize,
    stall_timeout: Option<Duration>,
}

#[derive(Debug)]
struct State {
    progress: Progress,
    tokens: VecDeque<Token>,
    ending: Option<Result<Finish, Error>>,
    /// Set when it fills up, and cleared when it is half empty, so that a slow caller doesn't stall
    /// its stream at every token.
    full: bool,
    /// Pays for `tokens`, which may outlast the request.
    charge: Charge,
}

/// `held` pays for the request until its ending, and `buffer` for `capacity` tokens.
pub(crate) fn new(
    request: &Request,
    capacity: usize,
    held: Charge,
    buffer: Charge,
) -> (Sender, Arc<Pipe>) {
    let progress = Progress { prompt: request.prompt_len(), ..Progress::default() };
    let state =
        State { progress, tokens: VecDeque::new(), ending: None, full: false, charge: buffer };
    let (caller, stall_timeout) = (AtomicWaker::new(), request.stall_timeout);
    let pipe = Arc::new(Pipe { state: Mutex::new(state), caller, capacity, stall_timeout });
    (Sender { pipe: pipe.clone(), held, sent: 0 }, pipe)
}

impl State {
    /// Frees the buffer's spare room, since no more tokens will come. The charge for that room is
    /// returned, to be dropped outside the lock.
    fn trim(&mut self) -> Charge {
        self.tokens.shrink_to_fit();
        let alternatives = self.tokens.front().map_or(0, |token| token.top.len() as u32);
        let spare = self.charge.bytes() - cost::of_buffer(self.tokens.len(), alternatives);
        self.charge.split(spare)
    }
}

impl Pipe {
    pub(crate) fn connect(self: Arc<Self>, id: RequestId, inbox: Arc<Inbox>) -> Receiver {
        Receiver(Link { id, pipe: self, inbox })
    }
}

/// The task's end. If it is dropped before the ending, the request has failed.
#[derive(Debug)]
pub(crate) struct Sender {
    pipe: Arc<Pipe>,
    held: Charge,
    sent: usize,
}

impl Sender {
    pub(crate) fn backlog(&self) -> Backlog {
        Backlog(self.pipe.clone())
    }

    pub(crate) fn advance(&self, cached: Tokens, read: Tokens) {
        let progress = &mut self.pipe.state.lock().progress;
        (progress.cached, progress.read) = (cached, read);
    }

    /// Returns whether there is room for another.
    pub(crate) fn push(&mut self, token: Token) -> bool {
        self.sent += 1;
        if self.sent.is_multiple_of(IDS_PER_CHARGE) {
            // Twice their size, since a vector grows by doubling.
            self.held.overdraw(Bytes::of(2 * IDS_PER_CHARGE * size_of::<TokenId>()));
        }
        let mut state = self.pipe.state.lock();
        state.tokens.push_back(token);
        state.full = state.tokens.len() >= self.pipe.capacity;
        let has_room = !state.full;
        drop(state);
        self.pipe.caller.wake();
        has_room
    }

    pub(crate) fn end(&mut self, ending: Ending) {
        let result = match ending {
            Ending::Finished(finish) => Ok(finish),
            Ending::Refused(refusal) => Err(Error::Refused(refusal)),
            Ending::Failed(failure) => Err(Error::Failed(failure)),
            Ending::Cancelled => Err(Error::Failed(Failure::Stopped)),
        };
        // A caller that hears of the ending must find its memory back in the budget.
        self.held.shrink_to(Bytes::ZERO);
        let spare = self.pipe.state.lock().trim();
        drop(spare);
        self.pipe.state.lock().ending.get_or_insert(result);
        self.pipe.caller.wake();
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.end(Ending::Failed(Failure::Stopped));
    }
}

/// The driver's view of the tokens that wait for a caller.
#[derive(Clone, Debug)]
pub(crate) struct Backlog(Arc<Pipe>);

impl Backlog {
    pub(crate) fn len(&self) -> usize {
        self.0.state.lock().tokens.len()
    }

    /// How long the request lets them go unread.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.0.stall_timeout
    }
}

/// A caller's way to one request, which doesn't keep it alive.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) id: RequestId,
    pipe: Arc<Pipe>,
    inbox: Arc<Inbox>,
}

impl Link {
    pub(crate) fn progress(&self) -> Progress {
        self.pipe.state.lock().progress
    }

    pub(crate) fn request_yield(&self) {
        if self.pipe.state.lock().ending.is_none() {
            self.inbox.request_yield(self.id);
        }
    }
}

/// The caller's end. If it is dropped before the ending, the request is cancelled.
#[derive(Debug)]
pub(crate) struct Receiver(pub(crate) Link);

impl Receiver {
    /// Waits for the first token, and leaves it in the pipe.
    pub(crate) fn poll_begun(&self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        self.0.pipe.caller.register(cx.waker());
        let state = self.0.pipe.state.lock();
        match &state.ending {
            _ if !state.tokens.is_empty() => Poll::Ready(Ok(())),
            Some(ending) => Poll::Ready(ending.clone().map(drop)),
            None => Poll::Pending,
        }
    }

    /// The next token, or else the ending.
    pub(crate) fn poll_next(&self, cx: &Context<'_>) -> Poll<Result<Token, Result<Finish, Error>>> {
        let Link { id, pipe, inbox } = &self.0;
        pipe.caller.register(cx.waker());
        let mut state = pipe.state.lock();
        let Some(token) = state.tokens.pop_front() else {
            return state.ending.clone().map_or(Poll::Pending, |ending| Poll::Ready(Err(ending)));
        };
        if state.full && state.tokens.len() <= pipe.capacity / 2 {
            state.full = false;
            drop(state);
            inbox.send(Command::Drained(*id));
        }
        Poll::Ready(Ok(token))
    }

    /// Ends the request by `command`, unless it is over.
    pub(crate) fn end(&self, command: fn(RequestId) -> Command) {
        let Link { id, pipe, inbox } = &self.0;
        let was_live = pipe.state.lock().ending.replace(Ok(Finish::Stop)).is_none();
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
