//! An open device: its SYCL queues, and how much memory has been allocated on it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use laneway_device::{Bytes, Guards, Result};
use parking_lot::Mutex;

use super::{Card, SyclStream, search};
use crate::Kind;
use crate::found::unavailable;
use crate::oneapi::native;

#[derive(derive_more::Debug)]
#[debug("{:?}", card.found)]
pub struct Context {
    pub card: Card,
    /// A SYCL queue for copies that the caller waits for, so that they hold up neither lane.
    pub copier: SyclStream,
    pub allocations: AtomicU64,
    /// The bytes of the device's own memory that are allocated.
    pub held: AtomicU64,
    #[cfg(feature = "hooks")]
    pub hooks: Mutex<crate::oneapi::hooks::Hooks>,
    /// If this is set, later allocations get guard bytes.
    pub guards: Mutex<Option<Guards>>,
    streams: Mutex<Vec<Weak<SyclStream>>>,
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self> {
        let cards = search()?;
        let last = cards.len() - 1;
        let missing = || unavailable(format!("there is no device {ordinal}; the last is {last}"));
        let card = cards.into_iter().nth(ordinal).ok_or_else(missing)?;
        Ok(Self {
            copier: SyclStream::open(&card).map_err(unavailable)?,
            #[cfg(feature = "hooks")]
            hooks: Mutex::default(),
            card,
            guards: Mutex::default(),
            allocations: AtomicU64::default(),
            held: AtomicU64::default(),
            streams: Mutex::default(),
        })
    }

    /// Opens a SYCL queue for one lane.
    pub fn stream(&self) -> Result<Arc<SyclStream>> {
        let stream = Arc::new(SyclStream::open(&self.card)?);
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

    /// The most bytes in one allocation.
    pub fn largest(&self) -> usize {
        #[cfg(feature = "hooks")]
        if let Some(size) = self.hooks.lock().largest_allocation {
            return size.min(Bytes(self.card.facts.largest_allocation)).get();
        }
        Bytes(self.card.facts.largest_allocation).get()
    }

    /// The device's free memory, or `None` for a CPU, whose memory is the host's.
    pub fn free_memory(&self) -> Option<Bytes> {
        let ours = self.card.facts.memory.saturating_sub(self.held.load(Relaxed));
        let drivers = native::facts(&self.card.handle).map_or(u64::MAX, |now| now.free_memory);
        (self.card.found.kind != Kind::Cpu).then_some(Bytes(ours.min(drivers)))
    }
}
