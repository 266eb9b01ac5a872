//! What callers have said since the driver last looked.
//!
//! It is bounded: so are the live requests, and each has at most one command of a kind here.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures::task::AtomicWaker;
use laneway_core::{Failure, Refusal, Request, RequestId, Rules};

use crate::pipe::Sender;
use crate::{Error, lock};

#[derive(Debug)]
pub(crate) enum Command {
    Submit(Arc<Request>, Sender),
    /// The caller has made room for more tokens.
    Drained(RequestId),
    Stop(RequestId),
    Cancel(RequestId),
}

#[derive(Debug, Default)]
pub(crate) struct Mail {
    pub(crate) commands: Vec<Command>,
    pub(crate) yields: BTreeSet<RequestId>,
    pub(crate) policy: Option<Rules>,
    /// Whether the last handle to the engine is gone.
    pub(crate) hung_up: bool,
}

impl Mail {
    pub(crate) fn has_news(&self) -> bool {
        !self.commands.is_empty() || !self.yields.is_empty() || self.policy.is_some()
    }
}

#[derive(Debug)]
pub(crate) struct Inbox {
    state: Mutex<State>,
    driver: AtomicWaker,
    slots: usize,
    queue: usize,
}

#[derive(Debug, Default)]
struct State {
    mail: Mail,
    submitted: u64,
    live: usize,
    closed: bool,
}

impl Inbox {
    pub(crate) fn new(slots: usize, queue: usize) -> Self {
        Self { state: Mutex::default(), driver: AtomicWaker::new(), slots, queue }
    }

    /// Returns the id that the scheduler will give the request, since both count in this order.
    pub(crate) fn submit(&self, request: Arc<Request>, sender: Sender) -> Result<RequestId, Error> {
        self.post(|state| {
            if state.closed {
                return Err(Error::Failed(Failure::Stopped));
            }
            if state.live >= self.slots.saturating_add(self.queue) {
                return Err(Error::Refused(Refusal::QueueFull { limit: self.queue }));
            }
            state.mail.commands.push(Command::Submit(request, sender));
            state.live += 1;
            state.submitted += 1;
            Ok(RequestId(state.submitted - 1))
        })
    }

    pub(crate) fn send(&self, command: Command) {
        self.post(|state| state.mail.commands.extend((!state.closed).then_some(command)));
    }

    pub(crate) fn request_yield(&self, id: RequestId) {
        self.post(|state| state.mail.yields.insert(id));
    }

    pub(crate) fn set_policy(&self, policy: Rules) {
        // Dropping a policy runs its author's code, and so must wait until the lock is released.
        let _superseded = self.post(|state| state.mail.policy.replace(policy));
    }

    pub(crate) fn hang_up(&self) {
        self.post(|state| state.mail.hung_up = true);
    }

    /// Empties it. The driver is woken when there is more.
    pub(crate) fn take(&self, driver: &Waker) -> Mail {
        self.driver.register(driver);
        let mail = &mut lock(&self.state).mail;
        std::mem::replace(mail, Mail { hung_up: mail.hung_up, ..Mail::default() })
    }

    /// Makes room for another request, since one has ended.
    pub(crate) fn retire(&self) {
        lock(&self.state).live -= 1;
    }

    /// Turns away all that comes from now on, and returns what has not been read.
    pub(crate) fn close(&self) -> Mail {
        let mut state = lock(&self.state);
        state.closed = true;
        std::mem::take(&mut state.mail)
    }

    fn post<T>(&self, write: impl FnOnce(&mut State) -> T) -> T {
        let result = write(&mut lock(&self.state));
        self.driver.wake();
        result
    }
}
