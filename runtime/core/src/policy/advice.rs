//! What a rule can answer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Boundary, Bytes, Job, Question, Rows, Time};

/// An answer to [`admit`](crate::Policy::admit).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admit {
    pub(crate) verdict: Verdict,
    pub(crate) review: Option<Time>,
    /// When a deferral ends, if its rule says. Merging several rules' answers keeps the latest
    /// `until`, and the earliest `review`.
    pub(crate) until: Option<Time>,
}

/// A rule's decision on an admission, ordered from the mildest to the strictest. Refusals are
/// ordered by their reasons, so that the merged answer doesn't depend on the order of the rules.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Start,
    Defer,
    Refuse(Arc<str>),
}

impl Admit {
    /// The request may start when it is next in the queue.
    pub fn start() -> Self {
        Self { verdict: Verdict::Start, review: None, until: None }
    }

    /// The request may not start now, and those behind it may overtake it. Something else must be
    /// running: a policy that defers everything without naming a time is ejected.
    ///
    /// The guard never admits a request that a rule defers, however many others go ahead of it.
    pub fn defer() -> Self {
        Self { verdict: Verdict::Defer, review: None, until: None }
    }

    /// The request may not start before `time`. The device may stay idle until then, however long
    /// that is.
    pub fn defer_until(time: Time) -> Self {
        Self::defer().review_at(time)
    }

    /// The request is refused, and its caller is told `reason`.
    pub fn refuse(reason: impl Into<Arc<str>>) -> Self {
        Self { verdict: Verdict::Refuse(reason.into()), review: None, until: None }
    }

    /// Makes the scheduler ask about this request's admission again at `time`, wherever the request
    /// then stands in the queue.
    #[must_use]
    pub fn review_at(self, time: Time) -> Self {
        Self { review: Some(time), until: (self.verdict == Verdict::Defer).then_some(time), ..self }
    }
}

/// What requests are [ranked](crate::Policy::rank) for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Ranking for a slot, for the read lane, or for a row of a decode step that can't hold every
    /// stream.
    Serve,
    /// Ranking for which request loses its slot or pages.
    Evict,
}

/// An answer to [`displace`](crate::Policy::displace), from the gentlest to the harshest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Displace {
    /// The request that holds the slot keeps both the slot and its pages.
    No,
    /// The holder may lose its slot. It keeps its pages, and goes on later from where it was.
    Park,
    /// The holder may also lose its pages, if they are needed, and is then read again.
    Evict,
}

/// An answer to [`limit`](crate::Policy::limit).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// The most rows, riding streams included. Zero means that the step doesn't run.
    pub rows: Option<Rows>,
    /// The longest predicted duration. A read is sliced by layers, and then by rows, to meet it. A
    /// step that can't be made short enough still runs.
    ///
    /// Slicing stops early once halving a step would shorten it by less than a third, or would make
    /// the read over twice as slow. It still goes on while the step is longer than two decode steps
    /// of the present streams.
    pub time: Option<Duration>,
}

impl Limit {
    /// At most this many rows.
    pub fn rows(rows: Rows) -> Self {
        Self { rows: Some(rows), time: None }
    }

    /// At most this long.
    pub fn time(time: Duration) -> Self {
        Self { rows: None, time: Some(time) }
    }

    /// The limit that satisfies both `self` and `other`.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self { rows: least(self.rows, other.rows), time: least(self.time, other.time) }
    }
}

/// The lesser of two bounds, where `None` is no bound.
pub(crate) fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

/// An answer to [`pace`](crate::Policy::pace).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// Run the step now.
    Now,
    /// Don't run the step before this time. The question is asked again then, and whenever
    /// something happens.
    Until(Time),
    /// Let the streams take a step before this read does. If there are no streams, the read runs
    /// now.
    AfterDecode,
}

/// An answer to [`share`](crate::Policy::share).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Share {
    /// The streams wait until the prompt has been read.
    Blocking,
    /// The streams go on decoding: at the same time as the read if the lanes are parallel, and
    /// otherwise by taking a step after each of the read's.
    Beside,
    /// The streams ride along: their rows are added to the read's step.
    Mixed,
}

/// An answer to [`split`](crate::Policy::split).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// How many rows the chunk has. Zero is malformed, and gets the policy ejected.
    pub rows: Rows,
    /// The most layers in each of the chunk's steps, if the back end can run only some layers. Zero
    /// is malformed, and gets the policy ejected.
    pub layers: Option<u32>,
    /// Whether the read goes [by layers](Self::by_layers) if it can, whatever the other fields say.
    pub by_layers: bool,
}

impl Cut {
    /// A chunk of this many rows, or of all that are left if those are fewer.
    pub fn rows(rows: Rows) -> Self {
        Self { rows, layers: None, by_layers: false }
    }

    /// Takes the whole rest of the prompt through one layer at a time, in slices within the limit,
    /// so that each expert which the device lacks is uploaded once. If that [isn't
    /// possible](crate::View::gain_by_layers), or streams ride along, the chunk is instead as large
    /// as the limit allows.
    pub fn by_layers() -> Self {
        Self { by_layers: true, ..Self::rows(Rows::MAX) }
    }

    /// Takes the chunk through this many layers at a time.
    #[must_use]
    pub fn layers(self, layers: u32) -> Self {
        Self { layers: Some(layers), ..self }
    }
}

/// Why the scheduler asks whether a read should give way, in [`pause`](crate::Policy::pause).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Occasion<'a> {
    /// The read's caller has asked it to yield. If a rule honours that, it gives way to the next
    /// prompt.
    Yield,
    /// This other request is waiting for the read lane, or for the read's slot.
    Waiting(&'a Job),
}

/// An answer to [`pause`](crate::Policy::pause).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Pause {
    /// The read stops after its current step, and later goes on with nothing recomputed.
    GiveWay,
    /// The read doesn't give way: it keeps the read lane.
    Hold,
}

/// Any answer to any question, as [`Event::Advised`](crate::Event::Advised) reports it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each answers the question of the same name")]
pub enum Advice {
    Admit(Admit),
    Rank(Purpose, f64),
    Displace(Displace),
    Retain(Duration),
    Snapshot(Boundary, bool),
    Join(bool),
    Limit(Limit),
    Pace(Pace),
    Share(Share),
    Split(Cut),
    Pause(Pause),
    Reserve(Bytes),
}

impl Advice {
    /// The question that this advice answers.
    pub fn question(&self) -> Question {
        match self {
            Self::Admit(_) => Question::Admit,
            Self::Rank(..) => Question::Rank,
            Self::Displace(_) => Question::Displace,
            Self::Retain(_) => Question::Retain,
            Self::Snapshot(..) => Question::Snapshot,
            Self::Join(_) => Question::Join,
            Self::Limit(_) => Question::Limit,
            Self::Pace(_) => Question::Pace,
            Self::Share(_) => Question::Share,
            Self::Split(_) => Question::Split,
            Self::Pause(_) => Question::Pause,
            Self::Reserve(_) => Question::Reserve,
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admit(Admit { verdict, review, .. }) => {
                match verdict {
                    Verdict::Start => write!(f, "start"),
                    Verdict::Defer => write!(f, "defer"),
                    Verdict::Refuse(reason) => write!(f, "refuse: {reason}"),
                }?;
                review.map_or(Ok(()), |time| write!(f, ", and ask again at {time}"))
            }
            Self::Rank(Purpose::Serve, key) => write!(f, "serve in order {key}"),
            Self::Rank(Purpose::Evict, key) => write!(f, "evict in order {key}"),
            Self::Displace(Displace::No) => write!(f, "displace nobody"),
            Self::Displace(Displace::Park) => write!(f, "may park another"),
            Self::Displace(Displace::Evict) => write!(f, "may evict another"),
            Self::Retain(time) => write!(f, "retain for {time:?}"),
            Self::Snapshot(Boundary { at, landmark }, takes) => {
                write!(f, "{} snapshot after {at}", if *takes { "a" } else { "no" })?;
                landmark.map_or(Ok(()), |landmark| write!(f, ", for the {landmark}"))
            }
            Self::Join(true) => write!(f, "join"),
            Self::Join(false) => write!(f, "stay out of the step"),
            Self::Limit(Limit { rows, time }) => match (rows, time) {
                (Some(rows), Some(time)) => write!(f, "at most {rows} and {time:?}"),
                (Some(rows), None) => write!(f, "at most {rows}"),
                (None, Some(time)) => write!(f, "at most {time:?}"),
                (None, None) => write!(f, "no limit"),
            },
            Self::Pace(Pace::Now) => write!(f, "run now"),
            Self::Pace(Pace::Until(time)) => write!(f, "wait until {time}"),
            Self::Pace(Pace::AfterDecode) => write!(f, "let the streams go first"),
            Self::Share(Share::Blocking) => write!(f, "read while the streams wait"),
            Self::Share(Share::Beside) => write!(f, "read beside the streams"),
            Self::Share(Share::Mixed) => write!(f, "read in one batch with the streams"),
            Self::Split(Cut { by_layers: true, .. }) => write!(f, "all of it, a layer at a time"),
            Self::Split(Cut { rows, layers, .. }) => {
                write!(f, "a chunk of {rows}")?;
                layers.map_or(Ok(()), |layers| write!(f, ", its layers {layers} at a time"))
            }
            Self::Pause(Pause::GiveWay) => write!(f, "give way"),
            Self::Pause(Pause::Hold) => write!(f, "hold"),
            Self::Reserve(size) => write!(f, "ring slots of {size}"),
        }
    }
}
