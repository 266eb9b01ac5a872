//! Traffic to replay: public traces, an engine's own recordings, and generated ones.
//!
//! ```
//! use laneway_core::Rules;
//! use laneway_sim::Profile;
//! use laneway_testkit::trace::Trace;
//!
//! let trace = Trace::parse(b"TIMESTAMP,ContextTokens,GeneratedTokens
//!     2024-05-10 09:00:00.0,4000,20
//!     2024-05-10 09:00:00.1,300,50")?;
//! let figures = trace.replay(Rules::default()).simulate(&Profile::load("default")?)?;
//! assert_eq!((figures.finished, figures.violations), (2, 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod columns;
mod date;
mod entry;
mod fields;
mod generator;
mod keys;
mod lines;
mod notes;
mod number;
mod recorder;
mod replay;
mod table;
mod text;
mod times;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Request, Tokens};

use self::entry::Entry;
pub use self::generator::Generator;
use self::notes::Notes;
pub use self::recorder::Recorder;
pub use self::replay::{Replay, ReplayError};

const LARGEST_FILE: u64 = 2 << 30;

/// The longest trace allowed. The engine's clock overflows after 584 years, and the last request
/// needs time to finish.
const LONGEST_SPAN: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A workload to replay: requests in order of arrival, with their lengths but not their text.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    format: Format,
    entries: Vec<Entry>,
    /// How many prompt tokens each id in an entry's `blocks` stands for. Equal ids give equal
    /// tokens, which reproduces shared prefixes.
    block: Tokens,
    notes: Vec<String>,
}

/// The format or origin of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// CSV with `TIMESTAMP`, `ContextTokens`, `GeneratedTokens`, and perhaps `NumImages`.
    Azure,
    /// CSV with `Timestamp`, `Request tokens` and `Response tokens`.
    BurstGpt,
    /// JSON lines, or CSV, with `timestamp`, `input_length`, `output_length` and `hash_ids`.
    Mooncake,
    /// Written by a [`Recorder`].
    Recording,
    /// Made by a [`Generator`].
    Generated,
}

/// Why a trace can't be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The file can't be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file as a whole is not a trace, or has no requests.
    #[error("{0}")]
    File(String),
    /// One line of the file is invalid.
    #[error("line {line}: {cause}")]
    Line {
        /// The line's number, counted from 1.
        line: usize,
        /// What is wrong with the line.
        cause: String,
    },
}

impl Trace {
    /// Reads and [parses](Self::parse) a file of up to 2 GiB.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TraceError> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        // Limit the read too, because a pipe or a device reports no length.
        if file.metadata()?.len() > LARGEST_FILE
            || file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE
        {
            return Err(TraceError::File("it is larger than 2 GiB: replay a part of it".into()));
        }
        Self::parse(&bytes)
    }

    /// Parses a trace in any [`Format`], which is detected from the content.
    ///
    /// No row is dropped silently: each becomes a request or causes an error. Rows may be in any
    /// order.
    pub fn parse(bytes: &[u8]) -> Result<Self, TraceError> {
        let (text, mut notes) = (text::decode(bytes)?, Notes::default());
        let mut trace = match table::Table::find(&text) {
            Ok(table) => table.read(&mut notes)?,
            Err(_) if lines::are_json(&text) => lines::read(&text, &mut notes)?,
            Err(error) => return Err(error),
        };
        trace.entries.sort_by(Entry::order);
        let Some(first) = trace.entries.first().map(|entry| entry.at) else {
            return Err(TraceError::File("it has a header, but no requests".into()));
        };
        trace.entries.iter_mut().for_each(|entry| entry.at -= first);
        if trace.span() > LONGEST_SPAN {
            return Err(TraceError::File("its times span more than 100 years".into()));
        }
        trace.notes = notes.into_lines();
        Ok(trace)
    }

    fn new(format: Format, entries: Vec<Entry>, block: Tokens) -> Self {
        Self { format, entries, block, notes: Vec::new() }
    }

    /// The trace's format or origin.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Each request's arrival time, prompt length and answer length.
    pub fn requests(&self) -> impl ExactSizeIterator<Item = (Duration, Tokens, Tokens)> {
        self.entries.iter().map(|entry| (entry.at, entry.prompt, entry.answer))
    }

    /// The time from the first arrival to the last.
    pub fn span(&self) -> Duration {
        self.entries.last().map_or(Duration::ZERO, |entry| entry.at)
    }

    /// Notes for the user on what the parser skipped or had to assume.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Changes each request's fields, for example to add the tenant or labels that your rules read.
    /// The prompt and the answer's length come from the trace, and can't be changed here.
    #[must_use]
    pub fn adapt(mut self, mut change: impl FnMut(&mut Request)) -> Self {
        for entry in &mut self.entries {
            change(Arc::make_mut(entry.template.get_or_insert_default()));
        }
        self
    }
}

/// Returns a function that turns a cause into an error at `line`.
fn at(line: usize) -> impl Fn(String) -> TraceError {
    move |cause| TraceError::Line { line, cause }
}
