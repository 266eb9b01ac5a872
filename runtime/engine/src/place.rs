//! Waiting for room in an engine's queue.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use laneway_core::Request;

use crate::inbox::Permit;
use crate::semaphore::Ticket;
use crate::{Arrival, Engine, Error, Read};

/// Resolves to a [`Place`] once the queue has one free and earlier callers have theirs. Fails when
/// the engine stops serving.
///
/// The wait begins when the future is made, not when it is first polled. Dropping it ends the wait.
#[derive(Debug)]
#[must_use = "dropping it ends the wait"]
pub struct Room(Option<Place>);

/// A place for one request in an engine's queue. Dropping it gives the place to the next waiter.
#[derive(Debug)]
#[must_use = "dropping a place gives it up"]
pub struct Place {
    engine: Engine,
    /// `None` once a request or an arrival has taken the place over.
    ticket: Option<Ticket>,
}

impl Room {
    pub(crate) fn new(engine: Engine) -> Self {
        Self(Some(Place { ticket: Some(engine.inbox().join()), engine }))
    }
}

impl Future for Room {
    type Output = Result<Place, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(Place { engine, ticket: Some(ticket) }) = &self.0 else { return Poll::Pending };
        let served = ready!(engine.inbox().poll_place(*ticket, cx.waker()));
        self.0.take().map_or(Poll::Pending, |place| Poll::Ready(served.map(|()| place)))
    }
}

impl Place {
    /// Like [`Engine::submit`], but never finds the queue full.
    pub fn submit(mut self, request: Request) -> Result<Read, Error> {
        let permit = Permit { has_place: true, is_before_shutdown: false };
        let read = self.engine.enter_unpaid(request, permit)?;
        self.ticket = None;
        Ok(read)
    }

    pub(crate) fn hand_to(mut self, arrival: &mut Arrival) {
        self.ticket = None;
        arrival.adopt_place();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.engine.inbox().leave(ticket);
        }
    }
}
