//! A line of copies that lets the other lane's in between.
//!
//! A copy engine stays with a stream for as long as that has a copy ready, whatever the priorities,
//! so a layer of experts would shut a decode step out. Here the copies change streams every few
//! megabytes. Each time the engine runs dry for a moment, and serves whoever else is waiting.

use std::sync::Arc;

use laneway_device::{Lane, Result};

use crate::driver::StreamKind;
use crate::handles::{Context, Event, Stream};

/// The bytes of a turn. While both lanes copy, a read has three fifths of the link.
const READ_TURN: usize = 12 << 20;
const DECODE_TURN: usize = 8 << 20;

#[derive(Debug)]
pub struct Turns {
    /// The first has the turn.
    streams: [Stream; 2],
    baton: Event,
    turn: usize,
    left: usize,
}

impl Turns {
    pub fn new(context: &Arc<Context>, lane: Lane) -> Result<Self> {
        let (kind, turn) = match lane {
            Lane::Read => (StreamKind::Whole, READ_TURN),
            Lane::Decode => (StreamKind::Urgent, DECODE_TURN),
        };
        let streams = [Stream::new(context, kind)?, Stream::new(context, kind)?];
        Ok(Self { streams, baton: Event::new(context, false)?, turn, left: turn })
    }

    /// The stream whose work comes after every copy so far, and before every later one.
    pub fn stream(&self) -> &Stream {
        &self.streams[0]
    }

    /// As [`Stream::copy`].
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn copy(&mut self, from: u64, to: u64, size: usize) -> Result<()> {
        let mut sent = 0;
        while sent < size {
            if self.left == 0 {
                self.pass()?;
            }
            let piece = self.left.min(size - sent);
            // SAFETY: by the caller's promise.
            unsafe { self.stream().copy(from + sent as u64, to + sent as u64, piece)? };
            (sent, self.left) = (sent + piece, self.left - piece);
        }
        Ok(())
    }

    fn pass(&mut self) -> Result<()> {
        self.streams[0].record(&self.baton)?;
        self.streams[1].wait_for(&self.baton)?;
        self.streams.swap(0, 1);
        self.left = self.turn;
        Ok(())
    }
}
