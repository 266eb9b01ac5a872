//! When to give up on streams whose callers have stopped taking tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{RequestId, Time};

use crate::output::Output;

/// How long a stream without a stall timeout may go unread while new requests are being refused for
/// lack of space.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Stall {
    output: Arc<Output>,
    /// How many tokens the caller had not yet taken when the stream's stall timer last started.
    unread: usize,
    due: Time,
}

/// A timer for each stalled stream.
#[derive(Debug, Default)]
pub(crate) struct Stalls {
    stalls: BTreeMap<RequestId, Stall>,
    /// The deadlines of streams whose requests set a stall timeout.
    timed: BTreeSet<(Time, RequestId)>,
    /// The deadlines of streams without a stall timeout. Such a stream fails only while new
    /// requests are being refused.
    untimed: BTreeSet<(Time, RequestId)>,
}

impl Stalls {
    /// Starts the timer of a stream that has just stalled.
    pub fn insert(&mut self, id: RequestId, output: Arc<Output>, now: Time) {
        let due = now + output.stall_timeout.unwrap_or(GRACE);
        let dues = if output.stall_timeout.is_some() { &mut self.timed } else { &mut self.untimed };
        dues.insert((due, id));
        self.stalls.insert(id, Stall { unread: output.unread(), output, due });
    }

    /// The earliest stall timeout, at which [`expired`](Self::expired) should next be called.
    pub fn next(&self) -> Option<Time> {
        self.timed.first().map(|&(due, _)| due).filter(|&due| due < Time::NEVER)
    }

    /// Removes and returns the streams that must fail, each with its timeout. `is_crowded` says
    /// that a new request has just been refused for lack of space. A stream whose caller has taken
    /// any token since the timer started is only slow, so its timer starts again.
    pub fn expired(&mut self, now: Time, is_crowded: bool) -> Vec<(RequestId, Duration)> {
        let untimed = self.untimed.iter().take_while(|(due, _)| is_crowded && *due <= now);
        let due = self.timed.iter().take_while(|(due, _)| *due <= now).chain(untimed);
        let mut expired = Vec::new();
        for id in due.map(|&(_, id)| id).collect::<Vec<_>>() {
            let Some(Stall { output, unread, .. }) = self.remove(id) else { continue };
            match output.unread() < unread {
                true => self.insert(id, output, now),
                false => expired.push((id, output.stall_timeout.unwrap_or(GRACE))),
            }
        }
        expired
    }

    /// Stops a stream's timer, if it has one.
    pub fn remove(&mut self, id: RequestId) -> Option<Stall> {
        let stall = self.stalls.remove(&id)?;
        self.timed.remove(&(stall.due, id));
        self.untimed.remove(&(stall.due, id));
        Some(stall)
    }
}
