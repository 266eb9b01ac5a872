//! The caller's side of a prompt being read.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::FusedFuture;
use laneway_core::{RequestId, Tokens};

use crate::inbox::Inbox;
use crate::output::{Output, Receiver};
use crate::{Decode, Error};

/// A prompt being read (prefilled). Resolves to the answer's stream when the first token is ready.
///
/// The [`Driver`](crate::Driver) runs the request, whether or not this future is polled. Dropping
/// the future cancels the request.
#[derive(Debug)]
#[must_use = "dropping a read cancels its request"]
pub struct Read {
    handle: ReadHandle,
    receiver: Option<Receiver>,
}

/// Watches a [`Read`], or asks it to yield, while another task awaits it.
#[derive(Clone, Debug)]
pub struct ReadHandle {
    pub(crate) id: RequestId,
    pub(crate) output: Arc<Output>,
    pub(crate) inbox: Arc<Inbox>,
}

/// How far a read has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The prompt's length.
    pub prompt: Tokens,
    /// How much of the prompt the prefix cache supplied.
    pub cached: Tokens,
    /// How much of the prompt has been read, the cached part included. Preemption can set this
    /// back.
    pub read: Tokens,
}

impl Read {
    pub(crate) fn new(handle: ReadHandle) -> Self {
        Self { receiver: Some(Receiver(handle.clone())), handle }
    }

    /// The request's id, as it appears in events.
    pub fn id(&self) -> RequestId {
        self.handle.id
    }

    /// How far the read has come.
    pub fn progress(&self) -> Progress {
        self.handle.progress()
    }

    /// See [`ReadHandle::request_yield`].
    pub fn request_yield(&self) {
        self.handle.request_yield();
    }

    /// A handle that can be kept while the read is awaited. The handle doesn't keep the request
    /// alive.
    pub fn handle(&self) -> ReadHandle {
        self.handle.clone()
    }
}

impl ReadHandle {
    /// How far the read has come.
    pub fn progress(&self) -> Progress {
        self.output.progress()
    }

    /// Asks the read to let the next prompt go first, and then to go on with nothing recomputed. If
    /// no rule of the policy allows that, the engine logs it and the read goes on.
    pub fn request_yield(&self) {
        if !self.output.has_ended() {
            self.inbox.request_yield(self.id);
        }
    }
}

impl Future for Read {
    type Output = Result<Decode, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(receiver) = &self.receiver else { return Poll::Pending };
        let begun = ready!(receiver.poll_begun(cx));
        self.receiver
            .take()
            .map_or(Poll::Pending, |it| Poll::Ready(begun.map(|()| Decode::new(it))))
    }
}

impl FusedFuture for Read {
    fn is_terminated(&self) -> bool {
        self.receiver.is_none()
    }
}
