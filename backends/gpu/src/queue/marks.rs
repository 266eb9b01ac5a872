//! Numbered points in one stream, for another to wait for.

use std::sync::Arc;

use laneway_device::Result;

use crate::handles::{Context, Event, Stream};

/// A point in a stream. Later ones are greater, and the default is before all work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// A ring of events. One is used again only when its work is done, so a mark that has left the ring
/// needs no wait.
#[derive(Debug)]
pub struct Marks {
    events: Vec<Event>,
    last: Mark,
    /// The other stream has waited for this one already.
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

    /// The next mark's place in the ring, once the work of the last mark there is done.
    pub fn vacate(&self) -> Result<usize> {
        let place = self.place(self.next());
        self.events[place].wait().map(|()| place)
    }

    /// Marks all of the stream's work so far.
    pub fn set(&mut self, stream: &Stream) -> Result<Mark> {
        stream.record(&self.events[self.vacate()?])?;
        self.last = self.next();
        Ok(self.last)
    }

    /// Makes `other`, which is always the same line of work, wait for a mark that has been set.
    pub fn hold(&mut self, other: &Stream, mark: Mark) -> Result<()> {
        if mark > self.awaited && mark.0 + self.events.len() as u64 > self.last.0 {
            other.wait_for(&self.events[self.place(mark)])?;
            self.awaited = mark;
        }
        Ok(())
    }

    /// Waits for the last mark.
    pub fn wait(&mut self) -> Result<()> {
        self.events[self.place(self.last)].wait()?;
        self.awaited = self.last;
        Ok(())
    }

    fn place(&self, mark: Mark) -> usize {
        (mark.0 % self.events.len() as u64) as usize
    }
}
