//! What a request's task awaits: its grants, their fences, and its caller.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use laneway_core::{Ending, Token, Tokens};
use parking_lot::Mutex;

/// What the driver tells a task. It polls the task after each, so no waker is needed.
#[derive(Debug)]
pub(crate) enum Notice {
    Granted,
    Fenced(Outcome),
    Drained,
    Ended(Ending),
}

/// What a step came to for one request.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) cached: Tokens,
    pub(crate) read: Tokens,
    pub(crate) token: Option<Token>,
}

/// Shared by a task and the driver. Every wait fails with the request's ending, if that comes first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seat(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    notice: Option<Notice>,
    awaits_caller: bool,
}

impl Seat {
    /// Waits until a step with this request's rows is launched.
    pub(crate) async fn grant(&self) -> Result<(), Ending> {
        self.next(false, |notice| matches!(notice, Notice::Granted).then_some(())).await
    }

    /// Waits until that step is done.
    pub(crate) async fn fence(&self) -> Result<Outcome, Ending> {
        self.next(false, |notice| match notice {
            Notice::Fenced(outcome) => Some(outcome),
            _ => None,
        })
        .await
    }

    /// Waits until the caller has made room for more tokens. Nothing is granted meanwhile.
    pub(crate) async fn caller(&self) -> Result<(), Ending> {
        self.next(true, |notice| matches!(notice, Notice::Drained).then_some(())).await
    }

    pub(crate) fn post(&self, notice: Notice) {
        self.0.lock().notice = Some(notice);
    }

    pub(crate) fn awaits_caller(&self) -> bool {
        self.0.lock().awaits_caller
    }

    fn next<T>(
        &self,
        awaits_caller: bool,
        pick: impl Fn(Notice) -> Option<T>,
    ) -> impl Future<Output = Result<T, Ending>> {
        poll_fn(move |_| {
            let mut state = self.0.lock();
            state.awaits_caller = awaits_caller;
            match state.notice.take() {
                Some(Notice::Ended(ending)) => Poll::Ready(Err(ending)),
                notice => notice.and_then(&pick).map_or(Poll::Pending, |it| Poll::Ready(Ok(it))),
            }
        })
    }
}
