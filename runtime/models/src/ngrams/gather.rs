//! Reads the scattered rows of a table that one lane's step needs.
//!
//! A row that the system has cached takes about a microsecond, and one on a disk a hundred times as
//! long. A disk is fast only with many reads in flight, so each lane has threads that do nothing
//! but wait for it. The lanes share no threads and no lock, so a long prompt's reads never queue
//! ahead of a decode step's inside the process.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use laneway_core::Lane;
use laneway_device::{DeviceError, Result};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{NgramTable, Text};
use crate::checkpoint::TableRows;

/// How many reads the read lane and the decode lane keep in flight.
const READ_THREADS: usize = 48;
const DECODE_THREADS: usize = 16;

/// Waking the threads costs more than reading a few cached rows. So the lane's own thread reads up
/// to this many rows, and stops early at the first that takes longer than [`CACHED`].
const ALONE: usize = 1024;
const CACHED: Duration = Duration::from_micros(25);

pub(crate) struct Gatherer {
    threads: ThreadPool,
    /// The numbers of the table's rows to be read.
    wanted: Vec<u64>,
    numbers: Vec<f32>,
    /// Tells the threads that are reading ahead to stop.
    stop: Arc<AtomicBool>,
}

impl Gatherer {
    pub(crate) fn new(lane: Lane) -> Result<Self> {
        let count = if lane == Lane::Read { READ_THREADS } else { DECODE_THREADS };
        let threads = ThreadPoolBuilder::new().num_threads(count).stack_size(256 << 10);
        let threads =
            threads.thread_name(|_| "laneway-ngrams".into()).build().map_err(|cause| {
                DeviceError::Lost(format!("no threads to read the n-gram table: {cause}"))
            })?;
        Ok(Self { threads, wanted: Vec::new(), numbers: Vec::new(), stop: Arc::default() })
    }

    /// What `table` holds for each of some positions of some texts, one position after another.
    pub(crate) fn gather<'a>(
        &mut self,
        table: &NgramTable,
        spans: impl Iterator<Item = (Text<'a>, Range<usize>)>,
    ) -> Result<&[f32]> {
        self.stop.store(true, Relaxed);
        let Self { threads, wanted, numbers, .. } = self;
        wanted.clear();
        spans.for_each(|(text, positions)| table.hash.look_up(text, positions, wanted));
        numbers.resize(wanted.len() * table.rows.width(), 0.0);
        let read = read_rows(threads, &table.rows, wanted, numbers);
        // There is no other copy of the table, so a failed read counts as a lost device.
        let lost = |cause| DeviceError::Lost(format!("the n-gram table can't be read: {cause}"));
        table.rows.check_unchanged(wanted).and(read).map_err(lost)?;
        Ok(numbers)
    }

    /// Starts to bring the rows for `positions` of `text` into the system's cache, so that the disk
    /// works while the device does. That goes on at most until the next [`gather`](Self::gather).
    pub(crate) fn read_ahead(
        &mut self,
        table: &Arc<NgramTable>,
        text: Text<'_>,
        positions: Range<usize>,
    ) {
        let positions = positions.start..positions.end.min(text.len());
        if positions.is_empty() || !table.rows.is_in_files() {
            return;
        }
        if self.stop.load(Relaxed) {
            self.stop = Arc::default();
        }
        let (table, stop, mut wanted) = (table.clone(), self.stop.clone(), Vec::new());
        table.hash.look_up(text, positions, &mut wanted);
        self.threads.spawn(move || {
            // A read that fails here fails again when its row is needed, and is reported then.
            wanted.par_iter().try_for_each_init(Vec::new, |buffer, &row| {
                if stop.load(Relaxed) { None } else { table.rows.fetch(row, buffer).ok().map(drop) }
            });
        });
    }
}

/// Fills `numbers` with the `wanted` rows, on `threads` unless they are few and cached.
fn read_rows(
    threads: &ThreadPool,
    rows: &TableRows,
    wanted: &[u64],
    numbers: &mut [f32],
) -> crate::error::Result<()> {
    let read = |buffer: &mut Vec<u8>, (&row, out): (&u64, &mut [f32])| rows.read(row, buffer, out);
    let (width, mut buffer, mut done) = (rows.width(), Vec::new(), 0);
    for row in wanted.iter().zip(numbers.chunks_mut(width)).take(ALONE) {
        let start = Instant::now();
        read(&mut buffer, row)?;
        done += 1;
        if start.elapsed() > CACHED {
            break;
        }
    }
    if done == wanted.len() {
        return Ok(());
    }
    let rest = wanted[done..].par_iter().zip(numbers[done * width..].par_chunks_mut(width));
    threads.install(|| rest.try_for_each_init(Vec::new, read))
}

impl Drop for Gatherer {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
