//! Numbered points in one GPU stream, for another GPU stream to wait for.

use std::sync::Arc;

use laneway_device::Result;

use crate::handles::{Context, Event, GpuStream};

/// A point in a GPU stream. Later marks compare as greater, and the default is before all work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// Sets marks (numbered points in a GPU stream) by recording events from a circular list. An event
/// is reused only when its work is done, so a mark whose event has been reused needs no wait.
#[derive(Debug)]
pub struct Marks {
    events: Vec<Event>,
    last: Mark,
    /// The latest mark that the waiting GPU stream has already been told to wait for, so that no
    /// wait is repeated.
    awaited: Mark,
}

impl Marks {
    pub fn new(context: &Arc<Context>, len: usize, sleeps: bool) -> Result<Self> {
        let events = (0..len).map(|_| Event::new(context, sleeps)).collect::<Result<_>>()?;
        Ok(Self { events, last: Mark(0), awaited: Mark(0) })
    }

    /// The mark that [`set`](Self::set) will make.
    pub fn next(&self) -> Mark {
        Mark(self.last.0 + 1)
    }

    /// Waits until the GPU event that the next `Mark` will reuse is free, and returns that event's
    /// index.
    pub fn vacate(&self) -> Result<usize> {
        let index = self.index(self.next());
        self.events[index].wait().map(|()| index)
    }

    /// Sets a mark after all of the GPU stream's work so far.
    pub fn set(&mut self, stream: &GpuStream) -> Result<Mark> {
        stream.record(&self.events[self.vacate()?])?;
        self.last = self.next();
        Ok(self.last)
    }

    /// Makes the GPU stream `other` wait until this one reaches `mark`, which must have been set.
    /// No wait is added if an earlier call waited for this mark or a later one, so the caller must
    /// ensure that later work on `other` runs after the waits of earlier calls.
    pub fn hold(&mut self, other: &GpuStream, mark: Mark) -> Result<()> {
        if mark > self.awaited && mark.0 + self.events.len() as u64 > self.last.0 {
            other.wait_for(&self.events[self.index(mark)])?;
            self.awaited = mark;
        }
        Ok(())
    }

    /// Waits until the GPU stream has reached the latest `Mark` that was set in it.
    pub fn wait(&mut self) -> Result<()> {
        self.events[self.index(self.last)].wait()?;
        self.awaited = self.last;
        Ok(())
    }

    fn index(&self, mark: Mark) -> usize {
        (mark.0 % self.events.len() as u64) as usize
    }
}
