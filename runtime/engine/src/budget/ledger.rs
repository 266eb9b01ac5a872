//! The budget's arithmetic: what fits, and who is served next. It takes no lock and reads no clock.
//!
//! These limits keep one kind of request from shutting out another, and rule out deadlock:
//!
//! - A charge must leave sixteen times its own size free, up to a sixteenth of the budget. So a
//!   short request finds room after larger ones have taken all that they can.
//! - Pictures take at most three quarters, so text doesn't wait for them.
//! - One [`Group`]'s pictures take at most nine sixteenths. The policy can't see requests that wait
//!   here, so this limit is what lets another tenant's request, or a more urgent one, get past.
//! - Waiting requests together hold at most an eighth, and one charge is at most three quarters. So
//!   once the running requests have ended, the first waiter in each queue fits.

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

/// The kind of a charge, which decides the limits on it. Each kind has its own queue of waiters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Small,
    Large,
    Pictures(Group),
}

/// The position of a charge that waits for memory in its queue: by priority, and then by its
/// request's arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    arrived: Time,
    number: u64,
}

/// The memory that a request already holds when it asks the budget for more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holdings {
    pub all: Bytes,
    pub has_pictures: bool,
}

/// The state of a request for memory that has had to wait in one of the budget's queues.
pub(crate) enum Standing<'a> {
    Waiting(&'a mut Waker),
    Served,
    /// The claim for memory was refused, so that a more urgent request could wait in its stead.
    Displaced,
}

#[derive(Debug)]
struct Waiter {
    wants: Bytes,
    /// The memory that the waiting request holds already, and can't give back while it waits for
    /// more.
    holds: Bytes,
    waker: Waker,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    total: Bytes,
    pub used: Bytes,
    pictures_by_group: BTreeMap<Group, Bytes>,
    held_by_waiters: Bytes,
    /// The requests that are waiting for memory, in one queue for each `Class` of charge. A class
    /// with no waiters has no entry.
    queues: BTreeMap<Class, BTreeMap<Rank, Waiter>>,
    displaced: BTreeSet<Rank>,
    /// The wakers of waiters that have been served or displaced since the last
    /// [`serve`](Self::serve).
    to_wake: Vec<Waker>,
    joined: u64,
    /// How many waiting claims have been granted their memory so far. If the count hasn't changed,
    /// no queue has moved.
    pub served: u64,
}

impl Ledger {
    pub fn new(total: Bytes) -> Self {
        Self { total, ..Self::default() }
    }

    /// The class of a charge of `size` bytes, or why such a charge can never be granted. If the
    /// charge is for pictures, `pictures` gives its request's tenant and priority.
    pub fn class(&self, size: Bytes, pictures: Option<Group>) -> Result<Class, Refusal> {
        let most = self.sixteenths(12);
        match pictures {
            _ if size > most => Err(Refusal::PastBudget { needs: size, most }),
            Some(group) => Ok(Class::Pictures(group)),
            None if size.0 > self.total.0 / 256 => Ok(Class::Large),
            None => Ok(Class::Small),
        }
    }

    /// Whether the budget has room for a charge of `class` to grow by `bytes`, to a total of
    /// `size`.
    pub fn fits(&self, class: Class, bytes: Bytes, size: Bytes) -> bool {
        let spare = Bytes(size.0.saturating_mul(16)).min(self.sixteenths(1));
        let fits_pictures = |group| {
            self.pictures_by_group.values().copied().sum::<Bytes>() + bytes <= self.sixteenths(12)
                && self.is_within_share(group, bytes)
        };
        self.used + bytes <= self.total - spare && class.pictures().is_none_or(fits_pictures)
    }

    /// Takes `bytes` whether or not they fit.
    pub fn take(&mut self, pictures: Option<Group>, bytes: Bytes) {
        self.used += bytes;
        if let Some(group) = pictures.filter(|_| bytes > Bytes::ZERO) {
            *self.pictures_by_group.entry(group).or_default() += bytes;
        }
    }

    pub fn give_back(&mut self, pictures: Option<Group>, bytes: Bytes) {
        self.used -= bytes;
        if let Some(group) = pictures {
            let left = self.pictures_by_group.remove(&group).unwrap_or_default() - bytes;
            self.pictures_by_group.extend((left > Bytes::ZERO).then_some((group, left)));
        }
    }

    pub fn full(&self) -> Refusal {
        Refusal::OverBudget { budget: self.total }
    }

    /// Takes `wants` bytes at once if they fit, and either `class` is `Small` or no waiting charge
    /// ranks before this one. Otherwise the charge joins its class's queue of waiters, and its rank
    /// there is returned.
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
        // Pictures may take only part of the budget. A request that waits for memory for pictures
        // must hold none of that part, or two such requests could block each other for ever.
        let could_deadlock = class.pictures().is_some() && has_pictures;
        if could_deadlock || !self.make_room_to_wait(rank, holds) {
            return Err(self.full());
        }
        self.held_by_waiters += holds;
        let waiter = Waiter { wants, holds, waker: Waker::noop().clone() };
        self.queues.entry(class).or_default().insert(rank, waiter);
        Ok(Some(rank))
    }

    pub fn standing(&mut self, class: Class, rank: Rank) -> Standing<'_> {
        match self.queues.get_mut(&class).and_then(|queue| queue.get_mut(&rank)) {
            Some(waiter) => Standing::Waiting(&mut waiter.waker),
            None if self.displaced.contains(&rank) => Standing::Displaced,
            None => Standing::Served,
        }
    }

    /// Forgets a claim for memory that joined a queue of waiters. Returns whether the claim had
    /// been granted.
    pub fn leave(&mut self, class: Class, rank: Rank) -> bool {
        !self.remove(class, rank) && !self.displaced.remove(&rank)
    }

    /// Grants memory to the first waiter of each queue, and repeats that for as long as a first
    /// waiter's charge fits the budget. Returns the wakers to call.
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

    /// The first waiter in the queue for charges of this `class`, and the bytes that it wants.
    fn head(&self, class: Class) -> Option<(Rank, Class, Bytes)> {
        let (&rank, waiter) = self.queues.get(&class)?.first_key_value()?;
        Some((rank, class, waiter.wants))
    }

    /// The next waiter to be given memory for pictures. It is the best-ranked of the first waiters
    /// of each `Group` (one tenant at one priority), leaving out groups that would exceed their
    /// share of the budget.
    fn next_picture(&self) -> Option<(Rank, Class, Bytes)> {
        let heads = self.queues.keys().filter_map(|&class| self.head(class));
        let may_go = |&(_, class, wants): &(Rank, Class, Bytes)| {
            class.pictures().is_some_and(|group| self.is_within_share(group, wants))
        };
        heads.filter(may_go).min()
    }

    /// Whether `group`, the requests of one tenant at one priority, may take `bytes` more for
    /// pictures. A group that holds no memory for pictures may have a single charge of any size.
    fn is_within_share(&self, group: Group, bytes: Bytes) -> bool {
        self.pictures_by_group.get(&group).is_none_or(|&held| held + bytes <= self.sixteenths(9))
    }

    /// Whether a request that already `holds` this much memory may wait for more, given that all
    /// waiting requests together may hold an eighth of the budget. If refusing waiters of lower
    /// priority would make enough room, they are refused, the last-ranked first.
    fn make_room_to_wait(&mut self, rank: Rank, holds: Bytes) -> bool {
        let mut excess = self.held_by_waiters + holds - self.sixteenths(2);
        if excess == Bytes::ZERO {
            return true;
        }
        let less_urgent = self.queues.iter().flat_map(|(&class, queue)| {
            let less_urgent = queue.iter().rev().take_while(|(it, _)| it.priority > rank.priority);
            less_urgent.map(move |(&rank, waiter)| (rank, class, waiter.holds))
        });
        let mut less_urgent: Vec<_> =
            less_urgent.filter(|&(.., holds)| holds > Bytes::ZERO).collect();
        if less_urgent.iter().map(|&(.., holds)| holds).sum::<Bytes>() < excess {
            return false;
        }
        less_urgent.sort_unstable();
        while let Some((rank, class, holds)) = less_urgent.pop().filter(|_| excess > Bytes::ZERO) {
            self.remove(class, rank);
            self.displaced.insert(rank);
            excess -= holds;
        }
        true
    }

    /// Takes a waiting charge out of its queue, and notes that its task must be woken. Returns
    /// whether the charge was in the queue.
    fn remove(&mut self, class: Class, rank: Rank) -> bool {
        let Some(queue) = self.queues.get_mut(&class) else { return false };
        let Some(waiter) = queue.remove(&rank) else { return false };
        if queue.is_empty() {
            self.queues.remove(&class);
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
    /// The group whose pictures the charge is for, if it is for pictures.
    pub fn pictures(self) -> Option<Group> {
        match self {
            Self::Pictures(group) => Some(group),
            Self::Small | Self::Large => None,
        }
    }
}
