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

use laneway_core::{Request, Rules, Tokens};

use self::entry::Entry;
pub use self::generator::Generator;
use self::notes::Notes;
pub use self::recorder::Recorder;
pub use self::replay::{Replay, ReplayError};

const LARGEST_FILE: u64 = 2 << 30;

/// The engine's clock runs for 584 years, and what arrives last must have time to end.
const LONGEST_SPAN: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// Requests in order of arrival, each with its lengths and without its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    format: Format,
    entries: Vec<Entry>,
    /// How many tokens each of the entries' prefix blocks stands for.
    block: Tokens,
    notes: Vec<String>,
}

/// Where a trace came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// CSV with `TIMESTAMP`, `ContextTokens`, `GeneratedTokens`, and perhaps `NumImages`.
    Azure,
    /// CSV with `Timestamp`, `Request tokens` and `Response tokens`.
    BurstGpt,
    /// JSON lines, or CSV, with `timestamp`, `input_length`, `output_length` and `hash_ids`.
    Mooncake,
    /// A [`Recorder`].
    Recording,
    /// A [`Generator`].
    Generated,
}

/// Why a trace can't be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// Its file can't be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is no trace, or has no requests.
    #[error("{0}")]
    File(String),
    /// One of its lines is wrong.
    #[error("line {line}: {cause}")]
    Line {
        /// Which, counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
}

impl Trace {
    /// Reads a file of up to 2 GiB, as [`parse`](Self::parse) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TraceError> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        // A pipe or a device has no length until it has been read.
        if file.metadata()?.len() > LARGEST_FILE
            || file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE
        {
            return Err(TraceError::File("it is larger than 2 GiB: replay a part of it".into()));
        }
        Self::parse(&bytes)
    }

    /// Reads any [`Format`], which it tells by content.
    ///
    /// Each row becomes a request, or is the cause of an error. Their order doesn't matter.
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

    /// Where it came from.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Each request's time of arrival, its prompt's length and its answer's.
    pub fn requests(&self) -> impl ExactSizeIterator<Item = (Duration, Tokens, Tokens)> {
        self.entries.iter().map(|entry| (entry.at, entry.prompt, entry.answer))
    }

    /// The time from its first arrival to its last.
    pub fn span(&self) -> Duration {
        self.entries.last().map_or(Duration::ZERO, |entry| entry.at)
    }

    /// What its reader passed over or had to assume, for whoever chose the file.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Changes what each request says of itself, to give it the tenant or labels that your rules
    /// read. Its prompt and the length of its answer are the trace's, and are not there to change.
    #[must_use]
    pub fn adapt(mut self, mut change: impl FnMut(&mut Request)) -> Self {
        for entry in &mut self.entries {
            change(Arc::make_mut(entry.template.get_or_insert_default()));
        }
        self
    }

    /// Starts to set up a replay under `policy`.
    pub fn replay(&self, policy: impl Into<Rules>) -> Replay<'_> {
        Replay::new(self, policy.into())
    }
}

/// Makes a cause into an error of `line`.
fn at(line: usize) -> impl Fn(String) -> TraceError {
    move |cause| TraceError::Line { line, cause }
}
