//! An open device: its queues, and the books on its memory.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use laneway_device::{Bytes, Guards, Result};
use parking_lot::Mutex;

use super::{Card, Stream, search};
use crate::Kind;
use crate::found::unavailable;
use crate::oneapi::native;

pub struct Context {
    pub card: Card,
    /// For copies that the caller waits for, so that they hold up neither lane.
    pub copier: Stream,
    pub allocations: AtomicU64,
    /// The bytes of the device's own memory that are allocated.
    pub held: AtomicU64,
    /// The most bytes in one allocation.
    largest: AtomicU64,
    guards: Mutex<Option<Guards>>,
    streams: Mutex<Vec<Weak<Stream>>>,
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self> {
        let cards = search()?;
        let last = cards.len() - 1;
        let missing = || unavailable(format!("there is no device {ordinal}; the last is {last}"));
        let card = cards.into_iter().nth(ordinal).ok_or_else(missing)?;
        Ok(Self {
            copier: Stream::open(&card).map_err(unavailable)?,
            largest: AtomicU64::new(card.facts.largest_allocation),
            card,
            guards: Mutex::default(),
            allocations: AtomicU64::default(),
            held: AtomicU64::default(),
            streams: Mutex::default(),
        })
    }

    /// Opens a lane's queue.
    pub fn stream(&self) -> Result<Arc<Stream>> {
        let stream = Arc::new(Stream::open(&self.card)?);
        let mut streams = self.streams.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        Ok(stream)
    }

    /// Waits for everything that has been queued on the device.
    pub fn drain(&self) {
        let streams: Vec<_> = self.streams.lock().iter().filter_map(Weak::upgrade).collect();
        streams.iter().for_each(|stream| stream.drain());
        self.copier.drain();
    }

    /// Puts `guards` around later allocations.
    pub fn guard(&self, guards: Guards) {
        *self.guards.lock() = Some(guards);
    }

    pub fn guards(&self) -> Option<Guards> {
        self.guards.lock().clone()
    }

    /// The most bytes in one allocation.
    pub fn largest(&self) -> usize {
        Bytes(self.largest.load(Relaxed)).get()
    }

    /// Keeps later allocations within `size`, as well as within the driver's limit.
    pub fn limit_allocations(&self, size: Bytes) {
        self.largest.fetch_min(size.0, Relaxed);
    }

    /// Nothing for a CPU, whose memory is the host's.
    pub fn free_memory(&self) -> Option<Bytes> {
        let ours = self.card.facts.memory.saturating_sub(self.held.load(Relaxed));
        let drivers = native::facts(&self.card.handle).map_or(u64::MAX, |now| now.free_memory);
        (self.card.found.kind != Kind::Cpu).then_some(Bytes(ours.min(drivers)))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.card.found.fmt(f)
    }
}
