//! What one request's task hands to its caller: progress, a bounded run of tokens, and an ending.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;
use laneway_core::{Ending, Failure, Finish, Request, RequestId, Token, Tokens};

use crate::inbox::{Command, Inbox};
use crate::{Error, Progress, lock};

#[derive(Debug)]
pub(crate) struct Pipe {
    state: Mutex<State>,
    caller: AtomicWaker,
    capacity: usize,
    /// As the caller set it. The scheduler sees only what was left after the wait for room.
    timeout: Option<Duration>,
}

#[derive(Debug, Default)]
struct State {
    progress: Progress,
    tokens: VecDeque<Token>,
    ending: Option<Result<Finish, Error>>,
    /// Set when it fills up, and cleared when it is half empty, so that a slow caller doesn't stall
    /// its stream at every token.
    full: bool,
}

pub(crate) fn new(request: &Request, capacity: usize) -> (Sender, Arc<Pipe>) {
    let (prompt, timeout, caller) = (request.prompt_len(), request.timeout, AtomicWaker::new());
    let state = State { progress: Progress { prompt, ..Progress::default() }, ..State::default() };
    let pipe = Arc::new(Pipe { state: Mutex::new(state), caller, capacity, timeout });
    (Sender(pipe.clone()), pipe)
}

impl Pipe {
    pub(crate) fn connect(self: Arc<Self>, id: RequestId, inbox: Arc<Inbox>) -> Receiver {
        Receiver(Link { id, pipe: self, inbox })
    }
}

/// The task's end. If it is dropped before the ending, the request has failed.
#[derive(Debug)]
pub(crate) struct Sender(Arc<Pipe>);

impl Sender {
    pub(crate) fn advance(&self, cached: Tokens, read: Tokens) {
        let progress = &mut lock(&self.0.state).progress;
        (progress.cached, progress.read) = (cached, read);
    }

    /// Returns whether there is room for another.
    pub(crate) fn push(&self, token: Token) -> bool {
        let mut state = lock(&self.0.state);
        state.tokens.push_back(token);
        state.full = state.tokens.len() >= self.0.capacity;
        let has_room = !state.full;
        drop(state);
        self.0.caller.wake();
        has_room
    }

    pub(crate) fn end(&self, ending: Ending) {
        let result = match ending {
            Ending::Finished(finish) => Ok(finish),
            Ending::Refused(refusal) => Err(Error::Refused(refusal)),
            Ending::Failed(Failure::TimedOut(left)) => {
                Err(Error::Failed(Failure::TimedOut(self.0.timeout.unwrap_or(left))))
            }
            Ending::Failed(failure) => Err(Error::Failed(failure)),
            Ending::Cancelled => Err(Error::Failed(Failure::Stopped)),
        };
        lock(&self.0.state).ending.get_or_insert(result);
        self.0.caller.wake();
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.end(Ending::Failed(Failure::Stopped));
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
        lock(&self.pipe.state).progress
    }

    pub(crate) fn request_yield(&self) {
        if lock(&self.pipe.state).ending.is_none() {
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
        let state = lock(&self.0.pipe.state);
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
        let mut state = lock(&pipe.state);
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
        let was_live = lock(&pipe.state).ending.replace(Ok(Finish::Stop)).is_none();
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
