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

mod agenda;
mod columns;
mod date;
mod entry;
mod fields;
mod generator;
mod keys;
mod lines;
mod links;
mod notes;
mod number;
mod prefixes;
mod reader;
mod recorder;
mod replay;
mod sender;
mod steps;
mod table;
mod text;
mod ticks;
mod times;
mod turns;

use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Request, Tokens};
use laneway_sim::Measurements;

use self::entry::Entry;
pub use self::generator::Generator;
use self::notes::Notes;
pub use self::reader::Reader;
pub use self::recorder::Recorder;
pub use self::replay::{Replay, ReplayError};
use self::steps::RecordedSteps;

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
    steps: RecordedSteps,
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
        Self::reader().open(path)
    }

    /// Parses a trace in any [`Format`], which is detected from the content.
    ///
    /// No row is dropped silently: each becomes a request or causes an error. Rows may be in any
    /// order. Arrivals that fall on a coarse tick are [spread](Reader::spread) within it.
    pub fn parse(bytes: &[u8]) -> Result<Self, TraceError> {
        Self::reader().parse(bytes)
    }

    fn new(format: Format, mut entries: Vec<Entry>, block: Tokens) -> Self {
        entry::number(&mut entries);
        Self { format, entries, block, notes: Vec::new(), steps: RecordedSteps::default() }
    }

    fn start_at_zero(&mut self) {
        let first = self.entries.first().map_or(Duration::ZERO, |entry| entry.at);
        self.entries.iter_mut().for_each(|entry| entry.at -= first);
    }

    /// The trace of the requests at these places in the order of [`requests`](Self::requests), with
    /// times that start at zero. Places past the end are left out, so the slice may be empty. A
    /// request that follows one outside the slice arrives at its own time, and extends nothing.
    #[must_use]
    pub fn slice(&self, rows: impl RangeBounds<usize>) -> Self {
        let start = match rows.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let kept = (start..self.entries.len()).take_while(|row| rows.contains(row));
        let entries = kept.map(|row| self.entries[row].clone()).collect();
        let mut slice =
            Self { entries, notes: self.notes.clone(), steps: RecordedSteps::default(), ..*self };
        links::cut_loose(&mut slice.entries);
        slice.start_at_zero();
        slice
    }

    /// The trace's format or origin.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Each request's arrival time, prompt length and answer length.
    ///
    /// Only a replay can tell when a request that follows another arrives. Here it has its
    /// timestamp, or the time of the request that it follows if that is later.
    pub fn requests(&self) -> impl ExactSizeIterator<Item = (Duration, Tokens, Tokens)> {
        self.entries.iter().map(|entry| (entry.at, entry.prompt, entry.answer))
    }

    /// The time from the first arrival to the last, among the requests that follow no other. It is
    /// what a [rate scale](Replay::rate_scale) divides.
    pub fn span(&self) -> Duration {
        let last = self.entries.iter().rfind(|entry| entry.follows.is_none());
        last.map_or(Duration::ZERO, |entry| entry.at)
    }

    /// The times of a recording's steps, to which a profile can be [fitted](Measurements::fit).
    /// `None` if the trace doesn't describe the machine that it was recorded on.
    pub fn measurements(&self) -> Option<Measurements> {
        self.steps.measurements()
    }

    /// Whether two requests that follow no other arrive at the same time.
    pub(crate) fn has_ties(&self) -> bool {
        !self.entries.iter().filter(|it| it.follows.is_none()).is_sorted_by(|a, b| a.at < b.at)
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
