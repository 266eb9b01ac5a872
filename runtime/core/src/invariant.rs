//! What must always hold, and what the guard reports when a policy would have broken it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{RequestId, panic_message};

/// Something that holds under every policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Invariant {
    /// Every upload fits its slot of the ring, on every stage.
    UploadFitsRing,
    /// A picture's run is at most 4 MiB or one row, and as long as that allows.
    RunsAreFull,
    /// No pinned or device memory is allocated or freed by a read that runs beside decoding.
    NoAllocDuringRead,
    /// A prompt's steps cover each uncached row and layer once, in causal order, within the limit.
    ChunksCoverPrompt,
    /// A read borrows no more of the expert cache than the cap, and returns it.
    BuffersFitLendCap,
    /// No slot of the expert ring is overwritten before its expert is used.
    ExpertRingOrder,
    /// Slots, pages and leases have one owner, outlive their fences, and come back.
    MemoryConserved,
    /// A paused read goes on with nothing recomputed, unless it was preempted.
    PausedReadResumes,
    /// Every request ends exactly once.
    OneEnding,
    /// Both lanes are never idle, without a timer, while work could run.
    NoIdleWithWork,
    /// No request is passed over more often than the guard's patience, unless a rule defers it.
    NoStarvation,
    /// A request's tokens don't depend on the policy, its batch mates or any cache.
    SameAnswer,
}

impl Invariant {
    /// Its name in reports, such as `upload_fits_ring`.
    pub fn name(self) -> &'static str {
        match self {
            Self::UploadFitsRing => "upload_fits_ring",
            Self::RunsAreFull => "runs_are_full",
            Self::NoAllocDuringRead => "no_alloc_during_read",
            Self::ChunksCoverPrompt => "chunks_cover_prompt",
            Self::BuffersFitLendCap => "buffers_fit_lend_cap",
            Self::ExpertRingOrder => "expert_ring_order",
            Self::MemoryConserved => "memory_conserved",
            Self::PausedReadResumes => "paused_read_resumes",
            Self::OneEnding => "one_ending",
            Self::NoIdleWithWork => "no_idle_with_work",
            Self::NoStarvation => "no_starvation",
            Self::SameAnswer => "same_answer",
        }
    }
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Advice that the guard changed, because it would have broken an invariant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Correction {
    /// What would have been broken.
    pub invariant: Invariant,
    /// Who gave the advice.
    pub rule: Arc<str>,
    /// Whom it was about.
    pub request: Option<RequestId>,
    /// What was wrong with it.
    pub detail: String,
}

impl fmt::Display for Correction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} would have broken {}: {}", self.rule, self.invariant, self.detail)
    }
}

/// Why a policy was replaced by plain first come, first served.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ejection {
    /// The rule at fault.
    pub rule: Arc<str>,
    /// What it did.
    pub offence: Offence,
}

/// What gets a policy ejected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offence {
    /// It panicked, with this message.
    Panicked(String),
    /// It gave an answer that means nothing.
    Malformed(&'static str),
    /// It ran nothing while there was work, which breaks [`Invariant::NoIdleWithWork`].
    Idled,
}

impl Ejection {
    pub(crate) fn of_panic(rule: Arc<str>, panic: &(dyn Any + Send)) -> Self {
        Self { rule, offence: Offence::Panicked(panic_message(panic).to_owned()) }
    }
}

impl fmt::Display for Ejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = &self.rule;
        match &self.offence {
            Offence::Panicked(message) => write!(f, "{rule} panicked: {message}"),
            Offence::Malformed(how) => write!(f, "{rule} gave a malformed answer: {how}"),
            Offence::Idled => {
                write!(f, "{rule} broke {}: it let nothing run", Invariant::NoIdleWithWork)
            }
        }
    }
}
