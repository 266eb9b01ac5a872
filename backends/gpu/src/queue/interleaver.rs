//! Makes one lane's uploads in order, while letting the other lane's uploads in between.
//!
//! A copy engine stays with a GPU stream for as long as that GPU stream has a copy ready, whatever
//! the priorities. So a read that uploads a layer of experts would shut a decode step out. To
//! prevent that, the copies alternate between two GPU streams every few megabytes. At each switch
//! the engine is idle for a moment, and serves the other lane if it is waiting.

use std::sync::Arc;

use laneway_device::{Lane, Result};

use crate::driver::StreamKind;
use crate::handles::{Context, Event, GpuStream};

/// How many bytes a lane uploads before it lets the other lane in. While both lanes upload, a read
/// gets three fifths of the bandwidth.
const READ_QUANTUM: usize = 12 << 20;
const DECODE_QUANTUM: usize = 8 << 20;

#[derive(Debug)]
pub struct CopyInterleaver {
    /// Copies go to the first GPU stream. The two are swapped after each `quantum` bytes.
    streams: [GpuStream; 2],
    handover: Event,
    quantum: usize,
    left: usize,
}

impl CopyInterleaver {
    pub fn new(context: &Arc<Context>, lane: Lane) -> Result<Self> {
        let (kind, quantum) = match lane {
            Lane::Read => (StreamKind::Whole, READ_QUANTUM),
            Lane::Decode => (StreamKind::Urgent, DECODE_QUANTUM),
        };
        let streams = [GpuStream::new(context, kind)?, GpuStream::new(context, kind)?];
        Ok(Self { streams, handover: Event::new(context, false)?, quantum, left: quantum })
    }

    /// The GPU stream whose work comes after every copy so far, and before every later copy.
    pub fn stream(&self) -> &GpuStream {
        &self.streams[0]
    }

    /// Starts to copy `size` bytes. The copy is split wherever `quantum` bytes have gone to one GPU
    /// stream, so that the other lane's uploads can get in between.
    ///
    /// # Safety
    ///
    /// As for [`GpuStream::copy`].
    pub unsafe fn copy(&mut self, from: u64, to: u64, size: usize) -> Result<()> {
        let mut sent = 0;
        while sent < size {
            if self.left == 0 {
                self.switch()?;
            }
            let piece = self.left.min(size - sent);
            // SAFETY: by the caller's promise.
            unsafe { self.stream().copy(from + sent as u64, to + sent as u64, piece)? };
            (sent, self.left) = (sent + piece, self.left - piece);
        }
        Ok(())
    }

    fn switch(&mut self) -> Result<()> {
        self.streams[0].record(&self.handover)?;
        self.streams[1].wait_for(&self.handover)?;
        self.streams.swap(0, 1);
        self.left = self.quantum;
        Ok(())
    }
}
