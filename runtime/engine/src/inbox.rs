//! The queue of commands from callers to the driver, and the limit on live requests.
//!
//! The queue is bounded, because the live requests are, and each has at most one command of each
//! kind waiting.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Poll, Waker};

use laneway_core::{Failure, Fault, Refusal, Request, RequestId, Rules};
use metrics::Gauge;
use parking_lot::Mutex;

use crate::output::Sender;
use crate::semaphore::{Semaphore, Ticket};
use crate::span::RequestSpan;
use crate::{Error, Health, Shutdown};

#[derive(Debug)]
pub(crate) enum Command {
    Submit(Submission),
    /// The caller has emptied half of the request's full output buffer.
    Drained(RequestId),
    Stop(RequestId),
    Cancel(RequestId),
}

#[derive(Debug)]
pub(crate) struct Submission {
    pub(crate) request: Arc<Request>,
    pub(crate) sender: Sender,
    pub(crate) span: Option<Box<RequestSpan>>,
}

/// What a submission has secured beforehand, so that the inbox needn't check it again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Permit {
    /// Whether the request already holds a place in the queue.
    pub(crate) has_place: bool,
    /// Whether the request comes from an `Arrival` that began before any shutdown. An engine that
    /// is draining still takes such a request.
    pub(crate) is_before_shutdown: bool,
}

/// All that callers have sent since the driver last looked.
#[derive(Debug, Default)]
pub(crate) struct Mail {
    pub(crate) commands: Vec<Command>,
    pub(crate) yields: BTreeSet<RequestId>,
    pub(crate) policy: Option<Rules>,
    /// Whether a request has been refused for lack of a place or of memory. Streams that nobody
    /// reads may then be failed to make space.
    pub(crate) is_crowded: bool,
    /// The shutdown that has been asked for. Unlike the fields above, it stays set when mail is
    /// taken.
    pub(crate) shutdown: Option<Shutdown>,
    /// How many `Arrival`s that began before any shutdown may still submit their requests. Like
    /// `shutdown`, this count stays set when the driver takes the mail.
    pub(crate) arrivals: usize,
}

impl Mail {
    pub(crate) fn has_news(&self) -> bool {
        !self.commands.is_empty() || !self.yields.is_empty() || self.policy.is_some()
    }
}

#[derive(Debug)]
pub(crate) struct Inbox {
    state: Mutex<State>,
    queue: usize,
    /// The `requests_waiting` gauge. The inbox adds to it each `Arrival`: a request that is still
    /// being received, parsed or tokenised.
    waiting: Gauge,
}

#[derive(Debug)]
struct State {
    mail: Mail,
    /// One place for each request that may be live: the slots plus the queue.
    places: Semaphore,
    submitted: u64,
    ended: u64,
    lost: Option<Fault>,
    /// Whether the driver is gone.
    closed: bool,
    /// The driver, unless it has been woken since it last took the mail.
    driver: Option<Waker>,
}

impl State {
    /// Fails if the driver is gone or a shutdown has begun. If the shutdown is a drain, a request
    /// that arrived before it began is still let in.
    fn check_open(&self, is_before_shutdown: bool) -> Result<(), Error> {
        match self.mail.shutdown {
            Some(Shutdown::Drain) if is_before_shutdown && !self.closed => Ok(()),
            Some(_) => Err(Error::Refused(Refusal::ShuttingDown)),
            None if self.closed => Err(Error::Failed(Failure::Stopped)),
            None => Ok(()),
        }
    }

    /// Fails if the back end is lost, and otherwise as [`check_open`](Self::check_open) does.
    fn check_serving(&self, is_before_shutdown: bool) -> Result<(), Error> {
        match &self.lost {
            Some(fault) => Err(Error::Failed(Failure::Backend(fault.clone()))),
            None => self.check_open(is_before_shutdown),
        }
    }

    fn take_mail(&mut self) -> Mail {
        let Mail { shutdown, arrivals, .. } = self.mail;
        std::mem::replace(&mut self.mail, Mail { shutdown, arrivals, ..Mail::default() })
    }
}

/// The methods that callers of the engine use.
impl Inbox {
    pub(crate) fn new(slots: usize, queue: usize, waiting: Gauge) -> Self {
        let (mail, places) = (Mail::default(), Semaphore::new(slots.saturating_add(queue)));
        let state =
            State { mail, places, submitted: 0, ended: 0, lost: None, closed: false, driver: None };
        Self { state: Mutex::new(state), queue, waiting }
    }

    /// Queues a request for the driver. Returns the id that the scheduler will give it, which is
    /// known because both number the requests in this order.
    pub(crate) fn submit(&self, it: Submission, permit: Permit) -> Result<RequestId, Error> {
        // A refused submission closes its span, which runs a subscriber's code. So the submission
        // is owned out here, and dropped after the lock is released.
        let mut unsent = Some(Command::Submit(it));
        self.post(|state| {
            state.check_open(permit.is_before_shutdown)?;
            if !(permit.has_place || state.places.take(1)) {
                return Err(self.full());
            }
            state.mail.commands.extend(unsent.take());
            state.submitted += 1;
            Ok(RequestId(state.submitted - 1))
        })
    }

    /// Registers an `Arrival`, a request that is still being received or tokenised, unless the
    /// engine has stopped taking requests. Returns whether it did.
    pub(crate) fn begin_arrival(&self) -> bool {
        let mut state = self.state.lock();
        let is_before_shutdown = state.check_open(false).is_ok();
        state.mail.arrivals += usize::from(is_before_shutdown);
        drop(state);
        self.waiting.increment(u8::from(is_before_shutdown));
        is_before_shutdown
    }

    /// Unregisters an `Arrival`, and frees the `places` in the engine's queue that it has not used.
    pub(crate) fn end_arrival(&self, is_before_shutdown: bool, places: usize) {
        let mut is_draining = false;
        self.wake(|state| {
            state.mail.arrivals -= usize::from(is_before_shutdown);
            is_draining = state.mail.shutdown.is_some();
            (0..places).filter_map(|_| state.places.free()).collect::<Vec<_>>()
        });
        self.waiting.decrement(u8::from(is_before_shutdown));
        if is_draining {
            self.wake(|state| state.driver.take());
        }
    }

    pub(crate) fn arrivals(&self) -> usize {
        self.state.lock().mail.arrivals
    }

    /// How many requests have been submitted, and how many of them have ended.
    pub(crate) fn traffic(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.submitted, state.ended)
    }

    /// Takes `count` places in the queue for an `Arrival`. If it can't take them all, it takes none
    /// and fails.
    pub(crate) fn reserve(&self, count: usize, is_before_shutdown: bool) -> Result<(), Error> {
        let mut state = self.state.lock();
        state.check_serving(is_before_shutdown)?;
        if state.places.take(count) { Ok(()) } else { Err(self.full()) }
    }

    /// Tells the driver that a request was refused for lack of a place or of memory.
    pub(crate) fn crowd(&self) {
        self.post(|state| state.mail.is_crowded = true);
    }

    /// The error for an `Arrival` whose request had not been submitted when the driver stopped.
    pub(crate) fn why_stopped(&self) -> Error {
        let is_aborted = self.state.lock().mail.shutdown == Some(Shutdown::Abort);
        Error::Failed(if is_aborted { Failure::Aborted } else { Failure::Stopped })
    }

    pub(crate) fn full(&self) -> Error {
        Error::Refused(Refusal::QueueFull { limit: self.queue })
    }

    pub(crate) fn join(&self) -> Ticket {
        self.state.lock().places.join()
    }

    pub(crate) fn poll_place(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), Error>> {
        let mut waker = waker.clone();
        let mut state = self.state.lock();
        state.places.poll(ticket, &mut waker).map(|()| state.check_serving(false))
    }

    pub(crate) fn leave(&self, ticket: Ticket) {
        self.wake(|state| state.places.leave(ticket));
    }

    pub(crate) fn send(&self, command: Command) {
        self.post(|state| state.mail.commands.extend((!state.closed).then_some(command)));
    }

    pub(crate) fn request_yield(&self, id: RequestId) {
        self.post(|state| state.mail.yields.insert(id));
    }

    pub(crate) fn set_policy(&self, policy: Rules) {
        // Dropping a policy runs its author's code, so the old one is dropped after the lock is
        // released.
        let _superseded = self.post(|state| state.mail.policy.replace(policy));
    }

    pub(crate) fn shut_down(&self, how: Shutdown) {
        self.wake(|state| {
            state.mail.shutdown = state.mail.shutdown.max(Some(how));
            state.places.open()
        });
        self.wake(|state| state.driver.take());
    }

    pub(crate) fn health(&self) -> Health {
        let state = self.state.lock();
        match &state.lost {
            Some(fault) => Health::Lost(fault.clone()),
            None if state.closed => Health::Stopped,
            None if state.mail.shutdown.is_some() => Health::Draining,
            None => Health::Serving,
        }
    }

    /// Changes the state, and wakes the driver after the lock is released.
    fn post<T>(&self, write: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (result, driver) = (write(&mut state), state.driver.take());
        drop(state);
        driver.into_iter().for_each(Waker::wake);
        result
    }

    /// Changes the state, and wakes the callers that `write` returns after the lock is released.
    fn wake<W: IntoIterator<Item = Waker>>(&self, write: impl FnOnce(&mut State) -> W) {
        let wakers = write(&mut self.state.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// The methods that the driver uses.
impl Inbox {
    /// Takes all that callers have sent. The driver is woken when they send more.
    pub(crate) fn take(&self, driver: &Waker) -> Mail {
        let mut state = self.state.lock();
        let is_known = state.driver.as_ref().is_some_and(|known| known.will_wake(driver));
        // Dropping a waker runs an executor's code, so that is done outside the lock.
        let _earlier = if is_known { None } else { state.driver.replace(driver.clone()) };
        let mail = state.take_mail();
        drop(state);
        mail
    }

    /// Frees the place of a request that has ended.
    pub(crate) fn retire(&self) {
        self.wake(|state| {
            state.ended += 1;
            state.places.free()
        });
    }

    /// Records that the back end is lost, and wakes the callers that wait for a place, so that they
    /// get the error.
    pub(crate) fn lose(&self, fault: &Fault) {
        self.wake(|state| {
            state.lost.get_or_insert_with(|| fault.clone());
            state.places.open()
        });
    }

    /// Refuses all later requests, and returns the submissions that the driver has not seen.
    pub(crate) fn close(&self) -> Vec<Submission> {
        let mut unseen = Mail::default();
        self.wake(|state| {
            (state.closed, unseen) = (true, state.take_mail());
            state.places.open()
        });
        let submission = |command| match command {
            Command::Submit(submission) => Some(submission),
            _ => None,
        };
        unseen.commands.into_iter().filter_map(submission).collect()
    }
}
