//! When to give up on streams whose callers have stopped reading.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use laneway_core::{RequestId, Time};

use crate::pipe::Backlog;

/// How long a stream without a stall timeout may go unread while others are turned away.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Stall {
    backlog: Backlog,
    /// How many tokens were waiting when its time last started.
    unread: usize,
    due: Time,
}

/// The streams that are stalled, by when their time is up.
#[derive(Debug, Default)]
pub(crate) struct Stalls {
    stalls: BTreeMap<RequestId, Stall>,
    /// Those with a stall timeout of their own.
    timed: BTreeSet<(Time, RequestId)>,
    /// The rest, which are dropped only to make room.
    untimed: BTreeSet<(Time, RequestId)>,
}

impl Stalls {
    /// Starts a stream's time, unless it is stalled already.
    pub fn begin(&mut self, id: RequestId, backlog: &Backlog, now: Time) {
        if !self.stalls.contains_key(&id) {
            let due = now + backlog.timeout().unwrap_or(GRACE);
            let dues =
                if backlog.timeout().is_some() { &mut self.timed } else { &mut self.untimed };
            dues.insert((due, id));
            self.stalls.insert(id, Stall { backlog: backlog.clone(), unread: backlog.len(), due });
        }
    }

    pub fn end(&mut self, id: RequestId) {
        self.remove(id);
    }

    /// When [`expired`](Self::expired) should next be called, if the engine stays uncrowded.
    pub fn next(&self) -> Option<Time> {
        self.timed.first().map(|&(due, _)| due).filter(|&due| due < Time::NEVER)
    }

    /// Takes out the streams to drop, each with how long it was given. One whose caller has taken
    /// any token meanwhile is only slow, and its time starts again.
    pub fn expired(&mut self, now: Time, is_crowded: bool) -> Vec<(RequestId, Duration)> {
        let untimed = self.untimed.iter().take_while(|(due, _)| is_crowded && *due <= now);
        let due = self.timed.iter().take_while(|(due, _)| *due <= now).chain(untimed);
        let mut expired = Vec::new();
        for id in due.map(|&(_, id)| id).collect::<Vec<_>>() {
            let Some(Stall { backlog, unread, .. }) = self.remove(id) else { continue };
            match backlog.len() < unread {
                true => self.begin(id, &backlog, now),
                false => expired.push((id, backlog.timeout().unwrap_or(GRACE))),
            }
        }
        expired
    }

    fn remove(&mut self, id: RequestId) -> Option<Stall> {
        let stall = self.stalls.remove(&id)?;
        self.timed.remove(&(stall.due, id));
        self.untimed.remove(&(stall.due, id));
        Some(stall)
    }
}
