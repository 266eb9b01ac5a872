//! One request's life, as the futures that the driver polls.

use std::convert::Infallible;
use std::task::{Context, Waker};

use futures::future::BoxFuture;
use laneway_core::{Ending, Token};

use crate::pipe::{Backlog, Sender};
use crate::seat::{Notice, Seat};

/// Reads the prompt, step by step, until its first token. Giving way is not being granted a step.
async fn read(seat: &Seat, caller: &Sender) -> Result<Token, Ending> {
    loop {
        seat.grant().await?;
        let outcome = seat.fence().await?;
        caller.advance(outcome.cached, outcome.read);
        if let Some(token) = outcome.token {
            return Ok(token);
        }
    }
}

/// Hands over each token, and takes a seat in the next batch when the caller has room for another.
async fn decode(seat: &Seat, caller: &mut Sender, first: Token) -> Result<Infallible, Ending> {
    let mut next = Some(first);
    loop {
        // A step gives no token only while a preempted request is being read again.
        if let Some(token) = next
            && !caller.push(token)
        {
            seat.caller().await?;
        }
        seat.grant().await?;
        next = seat.fence().await?.token;
    }
}

async fn serve(seat: Seat, mut caller: Sender) {
    let Err(ending) = match read(&seat, &caller).await {
        Ok(first) => decode(&seat, &mut caller, first).await,
        Err(ending) => Err(ending),
    };
    caller.end(ending);
}

/// A request's futures, and the driver's side of its seat.
pub(crate) struct Task {
    future: BoxFuture<'static, ()>,
    seat: Seat,
    backlog: Backlog,
}

impl Task {
    pub(crate) fn new(caller: Sender) -> Self {
        let (seat, backlog) = (Seat::default(), caller.backlog());
        Self { future: Box::pin(serve(seat.clone(), caller)), seat, backlog }
    }

    pub(crate) fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Runs it up to its next wait. Returns whether that is for its caller.
    pub(crate) fn notify(&mut self, notice: Notice) -> bool {
        self.seat.post(notice);
        let poll = self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        poll.is_pending() && self.seat.awaits_caller()
    }
}
