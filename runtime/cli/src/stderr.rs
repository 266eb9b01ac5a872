//! Standard error, which a server can make safe against a reader that stalls.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use crate::spool::{Spool, Trouble};

/// How long the process waits at its end for the last lines to be read.
const PATIENCE: Duration = Duration::from_secs(2);

static SPOOL: OnceLock<Spool> = OnceLock::new();

/// The writer for notes and log lines. Each write must be whole lines.
pub struct Stderr;

impl Stderr {
    /// From now on another thread does the writing. A server logs every request, so it would
    /// otherwise hang once a pipe that nobody reads was full.
    pub fn never_block() -> io::Result<()> {
        let spool = Spool::new(io::stderr(), |trouble| {
            if let Trouble::Dropped(lines) = trouble {
                let warning = "lines of the log were dropped, because it is read too slowly";
                let _ = writeln!(io::stderr(), "warning: {lines} {warning}");
            }
        })?;
        SPOOL.get_or_init(|| spool);
        Ok(())
    }

    /// Gives any lines that are still waiting some time to be written, before the process ends.
    pub fn finish() {
        if let Some(spool) = SPOOL.get() {
            spool.drain(PATIENCE);
        }
    }
}

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match SPOOL.get() {
            Some(spool) => spool.clone().write(lines),
            None => io::stderr().write(lines),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
