//! The story of one request: where its time went, up to its first token and in its worst gaps.

use serde::Serialize;

use super::{Cause, Displaced, Line};

/// Why one request took as long as it did. Times are in seconds. `Display` tells it in words.
///
/// The times of `first_token`, `worst_gaps` and `other_gaps_seconds` add up to the request's
/// [`seconds`](Line::seconds).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// The request's line.
    pub request: Line,
    /// How many requests were in the queue when this one reached the scheduler, if it did.
    pub queue: Option<usize>,
    /// The time from the arrival to the first token, or to the ending if no token came.
    pub first_token: Period,
    /// The longest gap, and then up to two more that are past the target or twice the mean gap.
    pub worst_gaps: Vec<Period>,
    /// How many gaps are not among the worst.
    pub other_gaps: u32,
    /// The total time of those other gaps.
    pub other_gaps_seconds: f64,
}

/// The wait for one token.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Period {
    /// Which token was awaited, counted from 1.
    pub token: u32,
    /// Whether the token came. If not, the request ended first.
    pub came: bool,
    /// When the wait began, since the replay did.
    pub start: f64,
    /// How long the wait was, which is the sum of the parts.
    pub seconds: f64,
    /// What the time went on, in the order in which each part began.
    pub parts: Vec<Part>,
}

/// All the time of a period that had one cause and one rule. It need not be one unbroken stretch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// What the time went on.
    pub cause: Cause,
    /// The total time.
    pub seconds: f64,
    /// How the request had lost its slot, if it waited for one again.
    pub displaced: Option<Displaced>,
    /// The rule that held the request back, put others ahead of it, or had it share the device with
    /// a read.
    pub rule: Option<String>,
    /// How many requests it waited behind, or shared the device with. In the queue, only those
    /// that were at its head count, and not those that were admitted along with them.
    pub behind_count: usize,
    /// How many of those arrived after it.
    pub behind_later: usize,
    /// The three of those that took the most of this part's time, the longest first.
    pub behind: Vec<Other>,
}

/// Another request in a story.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Other {
    /// The other request's [id](Line::id).
    pub id: u64,
    /// How much of the part's time was spent behind this request.
    pub seconds: f64,
    /// The length of the other request's prompt.
    pub prompt_tokens: u32,
    /// The other request's tenant.
    pub tenant: Option<String>,
    /// The other request's priority.
    pub priority: i32,
}

impl Story {
    /// The other requests that the story names. One may be named several times.
    pub fn others(&self) -> impl Iterator<Item = &Other> {
        let periods = [&self.first_token].into_iter().chain(&self.worst_gaps);
        periods.flat_map(|period| &period.parts).flat_map(|part| &part.behind)
    }
}
