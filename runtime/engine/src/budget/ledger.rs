//! The budget's arithmetic: what fits, and who is served next. It takes no lock and reads no clock.
//!
//! These shares keep one kind of request from shutting out another, and rule out deadlock:
//!
//! - A charge must leave sixteen times its own size free, up to a sixteenth of the budget. So a
//!   short request finds room after larger ones have taken all that they can.
//! - Pictures take at most three quarters, so text doesn't wait for them.
//! - One [`Group`]'s pictures take at most nine sixteenths. The policy sees no request that waits
//!   here, so another tenant's or a more urgent one must be able to get past them.
//! - Those who wait hold at most an eighth between them, and one charge is at most three quarters.
//!   So once the running requests have ended, the first in each line fits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use laneway_core::{Bytes, Refusal, Time};

/// The requests of one tenant at one priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    pub priority: i32,
    /// A hash of the tenant's name.
    pub tenant: u64,
}

/// Which share a charge comes out of. Each has a line of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Small,
    Large,
    Pictures(Group),
}

/// A waiter's turn: by priority, and then by its request's arrival.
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

/// What has become of one who joined a line.
pub(crate) enum Standing<'a> {
    Waiting(&'a mut Waker),
    Served,
    /// A more urgent request has taken its place in line.
    Displaced,
}

#[derive(Debug)]
struct Waiter {
    wants: Bytes,
    /// What its request holds already, and so can't give back while it waits.
    holds: Bytes,
    waker: Waker,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    total: Bytes,
    used: Bytes,
    pictures: Bytes,
    pictures_by_group: BTreeMap<Group, Bytes>,
    held_by_waiters: Bytes,
    /// None of these is empty.
    lines: BTreeMap<Class, BTreeMap<Rank, Waiter>>,
    displaced: BTreeSet<Rank>,
    /// Those who have been served or displaced, and have yet to be told.
    to_wake: Vec<Waker>,
    joined: u64,
    served: u64,
}

impl Ledger {
    pub fn new(total: Bytes) -> Self {
        Self { total, ..Self::default() }
    }

    pub fn used(&self) -> Bytes {
        self.used
    }

    /// How many waiters have been served. While it stands still, no line has moved.
    pub fn served(&self) -> u64 {
        self.served
    }

    /// The class of a charge of this size, which may be for a group's `pictures`, or why it can
    /// never be granted.
    pub fn class(&self, size: Bytes, pictures: Option<Group>) -> Result<Class, Refusal> {
        let most = self.sixteenths(12);
        match pictures {
            _ if size > most => Err(Refusal::PastBudget { needs: size, most }),
            Some(group) => Ok(Class::Pictures(group)),
            None if size.0 > self.total.0 / 256 => Ok(Class::Large),
            None => Ok(Class::Small),
        }
    }

    /// Whether a charge can grow by `bytes`, to `size`.
    pub fn fits(&self, class: Class, bytes: Bytes, size: Bytes) -> bool {
        let spare = Bytes(size.0.saturating_mul(16)).min(self.sixteenths(1));
        let fits_pictures = |group| {
            self.pictures + bytes <= self.sixteenths(12) && self.is_within_share(group, bytes)
        };
        self.used + bytes <= self.total - spare && class.pictures().is_none_or(fits_pictures)
    }

    /// Takes `bytes` whether or not they fit.
    pub fn take(&mut self, pictures: Option<Group>, bytes: Bytes) {
        self.used += bytes;
        if let Some(group) = pictures.filter(|_| bytes > Bytes::ZERO) {
            self.pictures += bytes;
            *self.pictures_by_group.entry(group).or_default() += bytes;
        }
    }

    pub fn give_back(&mut self, pictures: Option<Group>, bytes: Bytes) {
        self.used -= bytes;
        if let Some(group) = pictures {
            self.pictures -= bytes;
            let left = self.pictures_by_group.remove(&group).unwrap_or_default() - bytes;
            self.pictures_by_group.extend((left > Bytes::ZERO).then_some((group, left)));
        }
    }

    pub fn full(&self) -> Refusal {
        Refusal::OverBudget { budget: self.total }
    }

    /// Takes `wants` if it fits, and it is small or nobody goes first. Otherwise it joins its line,
    /// and its rank is returned.
    pub fn join(
        &mut self,
        class: Class,
        (priority, arrived): (i32, Time),
        wants: Bytes,
        Holdings { all: holds, has_pictures }: Holdings,
    ) -> Result<Option<Rank>, Refusal> {
        self.joined += 1;
        let rank = Rank { priority: Reverse(priority), arrived, number: self.joined };
        let rivals = self.head(class).into_iter().chain(class.pictures().and(self.next_picture()));
        let is_first = rivals.into_iter().all(|(rival, ..)| rank < rival);
        if (is_first || class == Class::Small) && self.fits(class, wants, wants) {
            self.take(class.pictures(), wants);
            return Ok(None);
        }
        // Those who wait for the pictures' share must hold none of it, or they could block each other.
        let could_deadlock = class.pictures().is_some() && has_pictures;
        if could_deadlock || !self.make_room_to_wait(rank, holds) {
            return Err(self.full());
        }
        self.held_by_waiters += holds;
        let waiter = Waiter { wants, holds, waker: Waker::noop().clone() };
        self.lines.entry(class).or_default().insert(rank, waiter);
        Ok(Some(rank))
    }

    pub fn standing(&mut self, class: Class, rank: Rank) -> Standing<'_> {
        match self.lines.get_mut(&class).and_then(|line| line.get_mut(&rank)) {
            Some(waiter) => Standing::Waiting(&mut waiter.waker),
            None if self.displaced.contains(&rank) => Standing::Displaced,
            None => Standing::Served,
        }
    }

    /// Forgets one who joined a line. Returns whether it had been served.
    pub fn leave(&mut self, class: Class, rank: Rank) -> bool {
        !self.remove(class, rank) && !self.displaced.remove(&rank)
    }

    /// Serves the head of each line for as long as it fits, and returns whom to wake.
    pub fn serve(&mut self) -> Vec<Waker> {
        loop {
            let heads = [self.head(Class::Small), self.head(Class::Large), self.next_picture()];
            let fits = |&(_, class, wants): &(Rank, Class, Bytes)| self.fits(class, wants, wants);
            let Some((rank, class, wants)) = heads.into_iter().flatten().find(fits) else {
                return std::mem::take(&mut self.to_wake);
            };
            self.take(class.pictures(), wants);
            self.remove(class, rank);
            self.served += 1;
        }
    }

    /// The first in a line, and what it wants.
    fn head(&self, class: Class) -> Option<(Rank, Class, Bytes)> {
        let (&rank, waiter) = self.lines.get(&class)?.first_key_value()?;
        Some((rank, class, waiter.wants))
    }

    /// Of the groups' first waiters for pictures, the first whose group is within its share.
    fn next_picture(&self) -> Option<(Rank, Class, Bytes)> {
        let heads = self.lines.keys().filter_map(|&class| self.head(class));
        let may_go = |&(_, class, wants): &(Rank, Class, Bytes)| {
            class.pictures().is_some_and(|group| self.is_within_share(group, wants))
        };
        heads.filter(may_go).min()
    }

    /// A group that holds nothing may have a single charge of any size.
    fn is_within_share(&self, group: Group, bytes: Bytes) -> bool {
        self.pictures_by_group.get(&group).is_none_or(|&held| held + bytes <= self.sixteenths(9))
    }

    /// Whether the waiters can take in one that `holds` so much. The last of those with a lower
    /// priority are displaced, if that is enough.
    fn make_room_to_wait(&mut self, rank: Rank, holds: Bytes) -> bool {
        let mut excess = self.held_by_waiters + holds - self.sixteenths(2);
        if excess == Bytes::ZERO {
            return true;
        }
        let lesser = self.lines.iter().flat_map(|(&class, line)| {
            let lesser = line.iter().rev().take_while(|(it, _)| it.priority > rank.priority);
            lesser.map(move |(&rank, waiter)| (rank, class, waiter.holds))
        });
        let mut lesser: Vec<_> = lesser.filter(|&(.., holds)| holds > Bytes::ZERO).collect();
        if lesser.iter().map(|&(.., holds)| holds).sum::<Bytes>() < excess {
            return false;
        }
        lesser.sort_unstable();
        while let Some((rank, class, holds)) = lesser.pop().filter(|_| excess > Bytes::ZERO) {
            self.remove(class, rank);
            self.displaced.insert(rank);
            excess -= holds;
        }
        true
    }

    /// Takes a waiter out of its line, to be woken. Returns whether it was there.
    fn remove(&mut self, class: Class, rank: Rank) -> bool {
        let Some(line) = self.lines.get_mut(&class) else { return false };
        let Some(waiter) = line.remove(&rank) else { return false };
        if line.is_empty() {
            self.lines.remove(&class);
        }
        self.held_by_waiters -= waiter.holds;
        self.to_wake.push(waiter.waker);
        true
    }

    fn sixteenths(&self, count: u64) -> Bytes {
        Bytes(self.total.0 / 16 * count)
    }
}

impl Class {
    /// Whose pictures it is for, if any.
    pub fn pictures(self) -> Option<Group> {
        match self {
            Self::Pictures(group) => Some(group),
            Self::Small | Self::Large => None,
        }
    }
}
