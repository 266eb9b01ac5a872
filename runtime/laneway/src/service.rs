//! An engine as a `tower::Service`.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::task::{Context, Poll};

use laneway_core::Request;
use laneway_engine::{Error, Place, Room};
use laneway_text::{Answer, TextEngine};
use tower_service::Service;

/// A `tower::Service` from a [`Request`] to its [`Answer`].
///
/// It is ready when it holds a place in the engine's queue, so layers that shed or balance load see
/// the engine's own backpressure. Each clone waits for a place of its own. A layer's timeout covers
/// only the submit: to bound the whole answer, set [`Request::timeout`].
#[derive(Debug)]
pub struct EngineService {
    engine: TextEngine,
    room: Option<Room>,
    place: Option<Place>,
}

impl EngineService {
    /// A service that submits to `engine`.
    pub fn new(engine: TextEngine) -> Self {
        Self { engine, room: None, place: None }
    }
}

impl Clone for EngineService {
    fn clone(&self) -> Self {
        Self::new(self.engine.clone())
    }
}

impl Service<Request> for EngineService {
    type Response = Answer;
    type Error = Error;
    type Future = Ready<Result<Answer, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.place.is_none() {
            let room = self.room.get_or_insert_with(|| self.engine.engine().room());
            let place = std::task::ready!(Pin::new(room).poll(cx));
            self.room = None;
            self.place = Some(place?);
        }
        Poll::Ready(Ok(()))
    }

    /// If the service was not ready, the request may find the queue full.
    fn call(&mut self, request: Request) -> Self::Future {
        ready(match self.place.take() {
            Some(place) => self.engine.submit_in(place, request),
            None => self.engine.submit(request),
        })
    }
}
