//! Waiting for room in an engine's queue.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use laneway_core::Request;

use crate::inbox::Permit;
use crate::semaphore::Ticket;
use crate::{Arrival, Engine, Error, Read};

/// Resolves to a [`Place`] when its turn comes, or fails when the engine stops serving.
///
/// It is in line from when it is made. Dropping it leaves the line.
#[derive(Debug)]
#[must_use = "dropping it leaves the line"]
pub struct Room(Option<Place>);

/// Room for one request in an engine. Dropping it passes the room on.
#[derive(Debug)]
#[must_use = "dropping a place gives it up"]
pub struct Place {
    engine: Engine,
    /// Is gone once a request has taken the place over.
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
    /// Is [`Engine::submit`], but never finds the queue full.
    pub fn submit(mut self, request: Request) -> Result<Read, Error> {
        let read = self
            .engine
            .enter_unpaid(request, Permit { has_place: true, is_before_shutdown: false })?;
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
