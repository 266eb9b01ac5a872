//! The one budget for the memory that an engine's requests hold outside the KV pool.

mod ledger;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use laneway_core::{Bytes, Time};
use metrics::Gauge;
use parking_lot::Mutex;

pub(crate) use self::ledger::Group;
use self::ledger::{Class, Holdings, Ledger, Rank, Standing};
use crate::Error;

#[derive(Debug)]
pub(crate) struct Budget {
    ledger: Mutex<Ledger>,
    gauge: Gauge,
}

impl Budget {
    /// Makes a budget of `total` bytes. `gauge` is kept equal to the bytes in use.
    pub fn new(total: Bytes, gauge: Gauge) -> Self {
        Self { ledger: Mutex::new(Ledger::new(total)), gauge }
    }

    pub fn used(&self) -> Bytes {
        self.ledger.lock().used
    }

    /// How many claims have been granted their memory after waiting for it.
    pub fn served(&self) -> u64 {
        self.ledger.lock().served
    }

    /// Whether the budget has room for a charge of `bytes` now.
    pub fn has_room(&self, bytes: Bytes) -> bool {
        let ledger = self.ledger.lock();
        ledger.class(bytes, None).is_ok_and(|class| ledger.fits(class, bytes, bytes))
    }

    /// Fails if `bytes` is more than the budget ever grants in one charge.
    pub fn check_size(&self, bytes: Bytes) -> Result<(), Error> {
        self.ledger.lock().class(bytes, None).map(drop).map_err(Error::Refused)
    }

    /// The error for a request that the budget has no space for.
    pub fn full(&self) -> Error {
        Error::Refused(self.ledger.lock().full())
    }

    /// Changes the ledger, and then grants the waiting charges that now fit. Their tasks are woken
    /// after the lock is released.
    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let before = ledger.used;
        let (result, served) = (change(&mut ledger), ledger.serve());
        let growth = ledger.used.0 as f64 - before.0 as f64;
        drop(ledger);
        self.gauge.increment(growth);
        served.into_iter().for_each(Waker::wake);
        result
    }
}

/// The sum of one request's charges.
#[derive(Debug)]
pub(crate) struct Account {
    budget: Arc<Budget>,
    /// The bytes held outside the pictures' share of the budget, and the bytes held inside it.
    held: [AtomicU64; 2],
}

impl Account {
    pub fn open(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, held: Default::default() })
    }

    /// A charge of zero bytes, which can then grow. If `pictures` names a group (one tenant's
    /// requests at one priority), the charge counts against the limit on all pictures' memory, and
    /// against that group's own limit.
    pub fn empty(self: &Arc<Self>, pictures: Option<Group>) -> Charge {
        Charge { account: self.clone(), bytes: Bytes::ZERO, pictures }
    }

    /// Asks for `bytes`, on behalf of a request with this priority and time of arrival.
    pub fn ask(
        self: &Arc<Self>,
        bytes: Bytes,
        pictures: Option<Group>,
        request: (i32, Time),
    ) -> Result<Claim, Error> {
        let [other, tiles] = self.held.each_ref().map(|it| Bytes(it.load(Ordering::Relaxed)));
        let holds = Holdings { all: other + tiles, has_pictures: tiles > Bytes::ZERO };
        let joined = self.budget.change(|ledger| {
            let class = ledger.class(bytes, pictures)?;
            Ok((class, ledger.join(class, request, bytes, holds)?))
        });
        let (class, rank) = joined.map_err(Error::Refused)?;
        Ok(Claim { account: self.clone(), class, rank, bytes })
    }
}

/// A request for memory that is waiting or has been served. Dropping the claim leaves the queue, or
/// gives the memory back.
#[derive(Debug)]
pub(crate) struct Claim {
    account: Arc<Account>,
    class: Class,
    /// The claim's position among the waiters. `None` once the claim is known to have been served.
    rank: Option<Rank>,
    bytes: Bytes,
}

impl Claim {
    pub fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<Charge, Error>> {
        if let Some(rank) = self.rank {
            // The waker that this one replaces is dropped after the lock is released.
            let mut waker = cx.waker().clone();
            let mut ledger = self.account.budget.ledger.lock();
            match ledger.standing(self.class, rank) {
                Standing::Waiting(kept) => {
                    std::mem::swap(kept, &mut waker);
                    return Poll::Pending;
                }
                Standing::Displaced => return Poll::Ready(Err(Error::Refused(ledger.full()))),
                Standing::Served => self.rank = None,
            }
        }
        let mut charge = self.account.empty(self.class.pictures());
        charge.add(std::mem::take(&mut self.bytes));
        Poll::Ready(Ok(charge))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.account.budget.change(|ledger| {
            if self.rank.is_none_or(|rank| ledger.leave(self.class, rank)) {
                ledger.give_back(self.class.pictures(), self.bytes);
            }
        });
    }
}

/// Some of an engine's [memory for requests](crate::Builder::request_memory), which is given back
/// when the charge is dropped. Keep a charge beside the data that it pays for. An
/// [`Arrival`](crate::Arrival) makes charges.
#[derive(Debug)]
#[must_use = "dropping a charge gives its memory back"]
pub struct Charge {
    account: Arc<Account>,
    bytes: Bytes,
    pictures: Option<Group>,
}

impl Charge {
    /// The size of the charge.
    pub fn bytes(&self) -> Bytes {
        self.bytes
    }

    /// Raises the charge to `size`, or fails at once if the budget has no space for that.
    pub fn grow_to(&mut self, size: Bytes) -> Result<(), Error> {
        let more = size - self.bytes;
        if more == Bytes::ZERO {
            return Ok(());
        }
        let taken = self.account.budget.change(|ledger| {
            let class = ledger.class(size, self.pictures)?;
            let fits = ledger.fits(class, more, size);
            fits.then(|| ledger.take(self.pictures, more)).ok_or_else(|| ledger.full())
        });
        taken.map(|()| self.add(more)).map_err(Error::Refused)
    }

    /// Lowers the charge to `size`, and gives the rest back.
    pub fn shrink_to(&mut self, size: Bytes) {
        let less = self.bytes - size;
        if less > Bytes::ZERO {
            self.bytes -= less;
            self.account.held[usize::from(self.pictures.is_some())]
                .fetch_sub(less.0, Ordering::Relaxed);
            self.account.budget.change(|ledger| ledger.give_back(self.pictures, less));
        }
    }

    /// Moves up to `bytes` of this charge into a new one.
    pub(crate) fn split(&mut self, bytes: Bytes) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { account: self.account.clone(), bytes, pictures: self.pictures }
    }

    /// Adds to this charge `bytes` that are already allocated, even if that exceeds the budget. New
    /// requests then wait longer.
    pub(crate) fn overdraw(&mut self, bytes: Bytes) {
        self.account.budget.change(|ledger| ledger.take(self.pictures, bytes));
        self.add(bytes);
    }

    pub(crate) fn is_from(&self, budget: &Arc<Budget>) -> bool {
        Arc::ptr_eq(&self.account.budget, budget)
    }

    fn add(&mut self, bytes: Bytes) {
        self.bytes += bytes;
        self.account.held[usize::from(self.pictures.is_some())]
            .fetch_add(bytes.0, Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(Bytes::ZERO);
    }
}
