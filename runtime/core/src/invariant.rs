//! What must always hold, and what the guard reports when a policy would have broken it.

use std::sync::Arc;

use crate::RequestId;

/// Something that holds under every policy.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Invariant {
    /// Every upload fits its slot of the upload ring, on every stage.
    UploadFitsRing,
    /// Each upload of a picture's rows holds as many rows as fit in 4 MiB, or as are left. A row
    /// that is larger than 4 MiB is uploaded alone.
    RunsAreFull,
    /// No pinned or device memory is allocated or freed by a read that runs beside decoding.
    NoAllocDuringRead,
    /// A prompt's steps cover each uncached row and layer once, in causal order, and no step
    /// exceeds its limit on rows.
    ChunksCoverPrompt,
    /// A read borrows no more of the expert cache than the lend cap, and returns the loan.
    BuffersFitLendCap,
    /// No slot of the expert ring is overwritten before its expert is used.
    ExpertRingOrder,
    /// Each slot, page and loan has one owner, is kept until the fence of any step that uses it,
    /// and is freed in the end.
    MemoryConserved,
    /// A recurrent state is never stale, shared or applied twice: each piece starts from a state
    /// that sums up exactly its request's earlier rows, and no other uses a state that it writes.
    StateIsCurrent,
    /// A read that gave way or was parked goes on with nothing recomputed, unless it was preempted.
    PausedReadResumes,
    /// Every request ends exactly once.
    OneEnding,
    /// While work could run, a step is in flight or a timer is set.
    NoIdleWithWork,
    /// No request is passed over more often than the guard's patience, unless a rule defers it.
    NoStarvation,
    /// A request's tokens don't depend on the policy, the other requests in its steps or any cache.
    SameAnswer,
}

impl Invariant {
    /// The name that reports use, such as `upload_fits_ring`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Advice that the guard changed, because it would have broken an invariant.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{rule} would have broken {invariant}: {detail}")]
#[non_exhaustive]
pub struct Correction {
    /// The invariant that would have been broken.
    pub invariant: Invariant,
    /// The rule that gave the advice.
    pub rule: Arc<str>,
    /// The request that the advice was about, if any.
    pub request: Option<RequestId>,
    /// What was wrong with the advice.
    pub detail: String,
}

/// Why a policy was replaced by plain first come, first served.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{rule} {offence}")]
#[non_exhaustive]
pub struct Ejection {
    /// The rule at fault.
    pub rule: Arc<str>,
    /// What the rule did.
    pub offence: Offence,
}

/// What gets a policy ejected.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Offence {
    /// The rule panicked, with this message.
    #[display("panicked: {_0}")]
    Panicked(String),
    /// The rule gave a meaningless answer, such as a rank of NaN.
    #[display("gave a malformed answer: {_0}")]
    Malformed(&'static str),
    /// The rule let nothing run while there was work, which breaks [`Invariant::NoIdleWithWork`].
    #[display("broke {}: it let nothing run", Invariant::NoIdleWithWork)]
    Idled,
}
