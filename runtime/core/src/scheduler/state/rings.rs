//! Keeping each stage's upload ring large enough.
//!
//! Allocating pinned memory stalls the whole device. So the rings are sized when a policy is
//! installed, they never shrink, and no step is in flight while they grow.

use crate::plan::uploads::{self, Upload};
use crate::policy::Evaluator;
use crate::scheduler::{Order, Outbox};
use crate::{Bytes, Correction, Invariant, RequestId, Step, View};

/// The guard corrects a ring slot size that exceeds both this and the largest possible upload,
/// because it would waste pinned memory.
const LARGEST_SLOT: Bytes = Bytes(256 << 20);

#[derive(Debug, Default)]
pub(crate) struct Rings(State);

#[derive(Debug, Default)]
enum State {
    /// The policy has not been asked how large the upload ring's slots should be.
    #[default]
    Unsized,
    /// The first attempt to allocate the upload rings failed. It is tried again for the next
    /// request.
    Missing,
    /// The rings will grow when no step is in flight.
    Wanted(Growth),
    /// The rings are growing. `is_stale` is set if the policy has changed meanwhile, so that the
    /// new one must be asked for its sizes afterwards.
    Growing {
        growth: Growth,
        is_stale: bool,
    },
    Ready,
}

/// The new size of each stage's ring slots, and the request that can't be read until they have
/// grown, if any.
type Growth = (Vec<Bytes>, Option<RequestId>);

impl Rings {
    pub(crate) fn are_ready(&self) -> bool {
        matches!(self.0, State::Ready)
    }

    pub(crate) fn are_growing(&self) -> bool {
        matches!(self.0, State::Growing { .. })
    }

    /// Records that the policy has changed, so that `size` asks the new one for the ring slots'
    /// sizes.
    pub(crate) fn reconsider(&mut self) {
        match &mut self.0 {
            State::Growing { is_stale, .. } => *is_stale = true,
            state => *state = State::Unsized,
        }
    }

    /// Asks the policy for the ring slots' sizes, if it has not given them. Returns the guard's
    /// corrections to its advice.
    pub(crate) fn size(&mut self, view: &View, policy: &Evaluator) -> Vec<Correction> {
        let mut corrections = Vec::new();
        let is_needed = matches!(self.0, State::Missing) && !view.jobs.live.is_empty();
        if is_needed || matches!(self.0, State::Unsized) {
            let size = |stage| {
                let present = view.ring.get(stage).copied().unwrap_or_default();
                slot_size(view, policy, stage, &mut corrections).max(present)
            };
            let sizes: Vec<_> = (0..view.capabilities.stages.len()).map(size).collect();
            self.0 = if sizes == view.ring { State::Ready } else { State::Wanted((sizes, None)) };
        }
        corrections
    }

    /// Checks that `step`'s uploads fit the rings. If not, schedules the rings to grow, and returns
    /// an error with a correction for the rule that reserved too little. The error has no
    /// correction if the policy asked for enough and the allocation had failed.
    pub(crate) fn fit(
        &mut self,
        view: &View,
        policy: &Evaluator,
        step: &Step,
    ) -> Result<(), Option<Correction>> {
        let (capabilities, slot) = (&view.capabilities, view.ring[0]);
        let mut uploads = uploads::of(step, capabilities, 0).into_iter();
        let Some(upload) = uploads.find(|it| it.size(capabilities) > slot) else { return Ok(()) };

        // Token ids, tables and looked-up rows always fit a ring slot. So the upload is either a
        // picture's rows, or pixels, whose step has only one piece.
        let piece = if let Upload::Picture { piece, .. } = upload { piece } else { 0 };
        let (size, id) = (upload.size(capabilities), step.pieces[piece].id);
        let mut sizes = view.ring.clone();
        sizes[0] = uploads::largest(capabilities, 0, true);
        self.0 = State::Wanted((sizes, Some(id)));
        Err(policy.reserve(view, 0).filter(|answer| answer.advice < size).map(|answer| {
            Correction {
                invariant: Invariant::UploadFitsRing,
                rule: answer.rule.clone(),
                request: Some(id),
                detail: format!("{id} sends a picture's run of {size} to a slot of {slot}"),
            }
        }))
    }

    /// Orders any growth that is wanted, once no step is in flight.
    pub(crate) fn order_growth(&mut self, view: &View, outbox: &mut Outbox) {
        if let State::Wanted(growth) = &mut self.0
            && view.flights.is_empty()
        {
            outbox.push(Order::Reserve(growth.0.clone()));
            self.0 = State::Growing { growth: std::mem::take(growth), is_stale: false };
        }
    }

    /// Ends the upload rings' growth that was ordered, whether or not it succeeded. Returns the
    /// sizes that were asked for, and the request that needs them, if any.
    pub(crate) fn finish_growth(&mut self) -> Option<Growth> {
        let State::Growing { growth, is_stale } = &mut self.0 else { return None };
        let growth = std::mem::take(growth);
        self.0 = if *is_stale { State::Unsized } else { State::Ready };
        Some(growth)
    }

    /// Records that the back end has no usable rings.
    pub(crate) fn mark_missing(&mut self) {
        self.0 = State::Missing;
    }
}

/// The size of ring slot that the policy wants for `stage`. If that is too small for a text
/// prompt's uploads or absurdly large, this records a correction and returns the size that is
/// needed.
fn slot_size(
    view: &View,
    policy: &Evaluator,
    stage: usize,
    corrections: &mut Vec<Correction>,
) -> Bytes {
    let [text, any] = [false, true].map(|it| uploads::largest(&view.capabilities, stage, it));
    policy.count_influence(|| policy.reserve(view, stage).map(|answer| answer.advice));
    let Some(answer) = policy.reserve(view, stage) else { return any };
    let asked = answer.advice;
    let (size, invariant) = match asked {
        _ if asked < text => (text, Invariant::UploadFitsRing),
        _ if asked > any.max(LARGEST_SLOT) => (any, Invariant::MemoryConserved),
        _ => return asked,
    };
    let detail = format!("it reserved ring slots of {asked} on stage {stage}, not {size}");
    corrections.push(Correction { invariant, rule: answer.rule.clone(), request: None, detail });
    size
}
