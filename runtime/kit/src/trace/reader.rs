//! Turns a file into a trace: reads its rows in whichever format it has, and puts them in order.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use derive_setters::Setters;

use super::entry::Entry;
use super::notes::Notes;
use super::{Format, LONGEST_SPAN, Trace, TraceError, lines, links, table, text, ticks};

const LARGEST_FILE: u64 = 2 << 30;

/// Reads traces with other settings than those of [`Trace::open`] and [`Trace::parse`].
///
/// ```no_run
/// let trace = laneway_testkit::trace::Trace::reader().spread(false).open("waves.csv")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Setters)]
#[must_use]
pub struct Reader {
    /// Whether arrivals that fall on a coarse tick are spread within it, as they are by default.
    /// The same file is always spread in the same way, and a recording never is.
    spread: bool,
}

impl Trace {
    /// Returns a reader with the default settings.
    pub fn reader() -> Reader {
        Reader { spread: true }
    }
}

impl Reader {
    /// Reads and [parses](Self::parse) a file of up to 2 GiB.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Trace, TraceError> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        // Limit the read too, because a pipe or a device reports no length.
        if file.metadata()?.len() > LARGEST_FILE
            || file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE
        {
            return Err(TraceError::File("it is larger than 2 GiB: replay a part of it".into()));
        }
        self.parse(&bytes)
    }

    /// Parses a trace as [`Trace::parse`] does.
    pub fn parse(self, bytes: &[u8]) -> Result<Trace, TraceError> {
        let (text, mut notes) = (text::decode(bytes)?, Notes::default());
        let (mut trace, lines) = match table::Table::find(&text) {
            Ok(table) => table.read(&mut notes)?,
            Err(_) if lines::are_json(&text) => lines::read(&text, &mut notes)?,
            Err(error) => return Err(error),
        };
        super::entry::number(&mut trace.entries);
        if trace.entries.is_empty() {
            return Err(TraceError::File("it has a header, but no requests".into()));
        }
        links::check(&mut trace, &lines, &mut notes)?;
        trace.notes = notes.into_lines();
        trace.entries.sort_by(Entry::order);
        let followers = trace.entries.extract_if(.., |entry| entry.follows.is_some()).collect();
        if self.spread && trace.format != Format::Recording {
            trace.notes.extend(ticks::spread(&mut trace.entries));
        }
        links::place(&mut trace.entries, followers);
        trace.start_at_zero();
        if trace.entries.last().is_some_and(|last| last.at > LONGEST_SPAN) {
            return Err(TraceError::File("its times span more than 100 years".into()));
        }
        Ok(trace)
    }
}
