//! Writes lines from a thread of their own, so that a slow disk or an unread pipe stalls no request.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};

/// The most bytes that wait to be written. Further lines are dropped and counted.
const BACKLOG: usize = 16 << 20;

/// A writer that never blocks. Each call of `write` must be whole lines, which are kept or dropped
/// together. Clones share the thread, which lasts until the process ends or a write fails.
#[derive(Clone, Default)]
pub struct Spool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    /// How many writes have been dropped since the thread last took `waiting`.
    dropped: u64,
    is_writing: bool,
    has_failed: bool,
}

/// What went wrong with a spool's output.
pub enum Trouble {
    /// The output fell behind, so this many writes were dropped.
    Dropped(u64),
    /// The output failed, and nothing more is written.
    Failed(io::Error),
}

impl Spool {
    /// Starts the thread that writes to `out`. It calls `report` when there is trouble.
    pub fn new(
        mut out: impl Write + Send + 'static,
        mut report: impl FnMut(Trouble) + Send + 'static,
    ) -> io::Result<Self> {
        let this = Self::default();
        let shared = this.0.clone();
        thread::Builder::new().name("laneway-spool".into()).spawn(move || {
            let error = loop {
                let (bytes, dropped) = shared.take();
                if let Err(error) = out.write_all(&bytes) {
                    break error;
                }
                if dropped > 0 {
                    report(Trouble::Dropped(dropped));
                }
            };
            report(Trouble::Failed(error));
            *shared.state.lock() = State { has_failed: true, ..State::default() };
            shared.changed.notify_all();
        })?;
        Ok(this)
    }

    /// Waits for at most `patience` until everything has been written. Returns whether it has.
    pub fn drain(&self, patience: Duration) -> bool {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(&mut state, |state| state.is_busy(), patience);
        !state.is_busy() && !state.has_failed
    }
}

impl State {
    fn is_busy(&self) -> bool {
        self.is_writing || !self.waiting.is_empty() || self.dropped > 0
    }
}

impl Shared {
    /// Waits for work, and returns the bytes to write and the count of writes dropped after them.
    fn take(&self) -> (Vec<u8>, u64) {
        let mut state = self.state.lock();
        state.is_writing = false;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| !state.is_busy());
        state.is_writing = true;
        (mem::take(&mut state.waiting), mem::take(&mut state.dropped))
    }
}

impl Write for Spool {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let mut state = self.0.state.lock();
        if state.has_failed {
            return Err(io::Error::other("an earlier write failed"));
        }
        match state.waiting.len() + lines.len() <= BACKLOG {
            true => state.waiting.extend_from_slice(lines),
            false => state.dropped += 1,
        }
        self.0.changed.notify_all();
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::sync::mpsc::channel;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn an_unread_pipe_blocks_no_writer_and_each_line_is_written_whole_or_counted() {
        let ((reader, writer), (report, troubles)) = (io::pipe().unwrap(), channel());
        let mut spool = Spool::new(writer, move |trouble| report.send(trouble).unwrap()).unwrap();
        let line = "x".repeat(BACKLOG / 10) + "\n";
        (0..30).for_each(|_| spool.write_all(line.as_bytes()).unwrap());
        assert!(!spool.drain(Duration::ZERO));

        let reading = thread::spawn(move || {
            let lines = BufReader::new(reader).lines().map(|line| line.unwrap().len());
            lines.take_while(|&length| length > 0).collect::<Vec<_>>()
        });
        assert!(spool.drain(PATIENCE));
        spool.write_all(b"\n").unwrap();
        let count = |trouble| if let Trouble::Dropped(count) = trouble { count } else { 0 };
        let dropped = troubles.try_iter().map(count).sum::<u64>() as usize;
        assert!(dropped >= 12, "at most two backlogs of nine lines are held: {dropped}");
        assert_eq!(reading.join().unwrap(), vec![BACKLOG / 10; 30 - dropped]);
    }

    #[test]
    fn a_full_disk_is_reported_and_ends_the_writing() {
        let (disk, (report, troubles)) = (io::Cursor::new([0; 4]), channel());
        let mut spool = Spool::new(disk, move |trouble| report.send(trouble).unwrap()).unwrap();
        spool.write_all(b"too long\n").unwrap();
        assert!(!spool.drain(PATIENCE));
        assert!(matches!(troubles.recv(), Ok(Trouble::Failed(_))));
        assert!(spool.write_all(b"\n").is_err());
    }
}
