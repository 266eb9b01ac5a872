//! The budget's arithmetic: what fits, and who is served next. It takes no lock and reads no clock.
//!
//! Three shares keep one kind of request from shutting out another, and rule out deadlock:
//!
//! - A charge must leave sixteen times its own size free, up to a sixteenth of the budget. So a
//!   short request finds room after larger ones have taken all that they can.
//! - Pictures take at most three quarters, so text doesn't wait for them.
//! - Those who wait hold at most an eighth between them, and one charge is at most three quarters.
//!   So once the running requests have ended, the first in each line fits.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::task::Waker;

use laneway_core::{Bytes, Refusal, Time};

/// Which share a charge comes out of. Each has a line of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Small,
    Large,
    Pictures,
}

/// A waiter's position in its line: by priority, and then by its request's arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    arrived: Time,
    number: u64,
}

/// What a request holds already when it asks for more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holdings {
    pub all: Bytes,
    pub has_pictures: bool,
}

#[derive(Debug)]
struct Waiter {
    wants: Bytes,
    /// What its request holds already, and so can't give back while it waits.
    holds: Bytes,
    waker: Waker,
}

#[derive(Debug)]
pub(crate) struct Ledger {
    total: Bytes,
    used: Bytes,
    pictures: Bytes,
    held_by_waiters: Bytes,
    lines: [BTreeMap<Rank, Waiter>; 3],
    joined: u64,
    served: u64,
}

impl Ledger {
    pub fn new(total: Bytes) -> Self {
        let (used, pictures, held_by_waiters, lines, joined, served) = Default::default();
        Self { total, used, pictures, held_by_waiters, lines, joined, served }
    }

    pub fn used(&self) -> Bytes {
        self.used
    }

    /// How many waiters have been served. While it stands still, no line has moved.
    pub fn served(&self) -> u64 {
        self.served
    }

    /// The class of a charge of this size, or why it can never be granted.
    pub fn class(&self, size: Bytes, for_pictures: bool) -> Result<Class, Refusal> {
        let most = self.sixteenths(12);
        match size {
            _ if size > most => Err(Refusal::PastBudget { needs: size, most }),
            _ if for_pictures => Ok(Class::Pictures),
            _ if size.0 > self.total.0 / 256 => Ok(Class::Large),
            _ => Ok(Class::Small),
        }
    }

    /// Whether a charge can grow by `bytes`, to `size`.
    pub fn fits(&self, class: Class, bytes: Bytes, size: Bytes) -> bool {
        let spare = Bytes(size.0.saturating_mul(16)).min(self.sixteenths(1));
        self.used + bytes <= self.total - spare
            && (class != Class::Pictures || self.pictures + bytes <= self.sixteenths(12))
    }

    /// Takes `bytes` whether or not they fit.
    pub fn take(&mut self, class: Class, bytes: Bytes) {
        self.used += bytes;
        if class == Class::Pictures {
            self.pictures += bytes;
        }
    }

    pub fn give_back(&mut self, for_pictures: bool, bytes: Bytes) {
        self.used -= bytes;
        if for_pictures {
            self.pictures -= bytes;
        }
    }

    pub fn full(&self) -> Refusal {
        Refusal::OverBudget { budget: self.total }
    }

    /// Takes `wants` if it fits, and it is small or nobody in its line goes first. Otherwise it
    /// joins the line, and its rank there is returned.
    pub fn join(
        &mut self,
        class: Class,
        (priority, arrived): (i32, Time),
        wants: Bytes,
        Holdings { all: holds, has_pictures }: Holdings,
    ) -> Result<Option<Rank>, Refusal> {
        self.joined += 1;
        let rank = Rank { priority: Reverse(priority), arrived, number: self.joined };
        let is_first = self.lines[class as usize].keys().next().is_none_or(|&first| rank < first);
        if (is_first || class == Class::Small) && self.fits(class, wants, wants) {
            self.take(class, wants);
            return Ok(None);
        }
        // Those who wait for the pictures' share must hold none of it, or they could block each other.
        let could_deadlock = class == Class::Pictures && has_pictures;
        if could_deadlock || self.held_by_waiters + holds > self.sixteenths(2) {
            return Err(self.full());
        }
        self.held_by_waiters += holds;
        let waiter = Waiter { wants, holds, waker: Waker::noop().clone() };
        self.lines[class as usize].insert(rank, waiter);
        Ok(Some(rank))
    }

    /// The waker of one who still waits.
    pub fn waker(&mut self, class: Class, rank: Rank) -> Option<&mut Waker> {
        self.lines[class as usize].get_mut(&rank).map(|waiter| &mut waiter.waker)
    }

    /// Takes a waiter out of its line, and returns its waker. `None` if it has been served.
    pub fn leave(&mut self, class: Class, rank: Rank) -> Option<Waker> {
        let waiter = self.lines[class as usize].remove(&rank)?;
        self.held_by_waiters -= waiter.holds;
        Some(waiter.waker)
    }

    /// Serves the head of each line for as long as it fits, and returns whom to wake.
    pub fn serve(&mut self) -> Vec<Waker> {
        let mut served = Vec::new();
        for class in [Class::Small, Class::Large, Class::Pictures] {
            while let Some((&rank, &Waiter { wants, .. })) =
                self.lines[class as usize].first_key_value()
                && self.fits(class, wants, wants)
            {
                self.take(class, wants);
                served.extend(self.leave(class, rank));
            }
        }
        self.served += served.len() as u64;
        served
    }

    fn sixteenths(&self, count: u64) -> Bytes {
        Bytes(self.total.0 / 16 * count)
    }
}
