//! Keeping the upload rings large enough.
//!
//! Allocating pinned memory stalls the whole device. So the rings are sized when a policy is
//! installed, they never shrink, and no step is in flight while they grow.

use std::sync::Arc;

use super::{Order, Scheduler};
use crate::plan::uploads::{self, Upload};
use crate::{Bytes, Correction, Ending, Event, Failure, Fault, Invariant, RequestId, Step};

/// A slot larger than this, and than any upload, is a mistake and would pin memory for nothing.
const LARGEST_SLOT: Bytes = Bytes(256 << 20);

#[derive(Debug)]
pub(super) enum Ring {
    /// The policy has not been asked.
    Unsized,
    /// The first reservation failed. It is tried again for the next request.
    Missing,
    /// The rings are to grow when nothing is in flight.
    Wanted(Growth),
    /// They are growing. If the policy has changed meanwhile, the new one is asked afterwards.
    Ordered {
        growth: Growth,
        is_stale: bool,
    },
    Settled,
}

#[derive(Clone, Debug)]
pub(super) struct Growth {
    slot_sizes: Vec<Bytes>,
    /// The request that can't be read without it.
    needed_by: Option<RequestId>,
}

impl Ring {
    pub(super) fn is_settled(&self) -> bool {
        matches!(self, Self::Settled)
    }

    /// Has a new policy asked.
    pub(super) fn reconsider(&mut self) {
        match self {
            Self::Ordered { is_stale, .. } => *is_stale = true,
            _ => *self = Self::Unsized,
        }
    }
}

impl Scheduler {
    /// Takes in the result of [`Order::Reserve`].
    pub fn reserved(&mut self, result: Result<(), Fault>) {
        let Ring::Ordered { growth, is_stale } = &self.ring else { return };
        let Growth { slot_sizes, needed_by } = growth.clone();
        self.ring = if *is_stale { Ring::Unsized } else { Ring::Settled };
        match (result, needed_by) {
            (Ok(()), _) => {
                self.view.ring = slot_sizes;
                self.tell(Event::Reserved);
            }
            (Err(fault), _) if self.view.ring.is_empty() || matches!(fault, Fault::Lost(_)) => {
                self.ring = Ring::Missing;
                self.fail_all(&fault);
            }
            (Err(fault), Some(id)) => self.end(id, Ending::Failed(Failure::Backend(fault))),
            // The old rings hold any text, and grow when a picture needs them to.
            (Err(_), None) => {}
        }
    }

    /// Asks the policy how large the rings must be, if it has not said.
    pub(super) fn size_ring(&mut self) {
        let is_needed = matches!(self.ring, Ring::Missing) && !self.view.jobs.live.is_empty();
        if is_needed || matches!(self.ring, Ring::Unsized) {
            let stages = 0..self.view.capabilities.stages.len();
            let slot_sizes: Vec<_> = stages.map(|stage| self.slot_size(stage)).collect();
            self.ring = match slot_sizes == self.view.ring {
                true => Ring::Settled,
                false => Ring::Wanted(Growth { slot_sizes, needed_by: None }),
            };
        }
    }

    fn slot_size(&mut self, stage: usize) -> Bytes {
        let present = self.view.ring.get(stage).copied().unwrap_or_default();
        let [text, any] =
            [false, true].map(|it| uploads::largest(&self.view.capabilities, stage, it));
        self.counsel.weigh(|| self.counsel.reserve(&self.view, stage).map(|said| said.advice));
        let Some(said) = self.counsel.reserve(&self.view, stage) else { return any.max(present) };
        let (asked, rule) = (said.advice, said.rule.clone());
        let (size, invariant) = match asked {
            _ if asked < text => (text, Invariant::UploadFitsRing),
            _ if asked > any.max(LARGEST_SLOT) => (any, Invariant::MemoryConserved),
            _ => return asked.max(present),
        };
        let detail = format!("it reserved ring slots of {asked} on stage {stage}, not {size}");
        self.tell(Event::Corrected(&Correction { invariant, rule, request: None, detail }));
        size.max(present)
    }

    pub(super) fn order_ring(&mut self) {
        if let Ring::Wanted(growth) = &self.ring
            && self.view.flights.is_empty()
        {
            self.orders.push_back(Order::Reserve(growth.slot_sizes.clone()));
            self.ring = Ring::Ordered { growth: growth.clone(), is_stale: false };
        }
    }

    /// Whether the rings hold all of `step`'s uploads. If not, they are to grow, which is the
    /// policy's fault if it `stalls_streams` that were meant to go on.
    pub(super) fn fits_ring(&mut self, step: &Step, stalls_streams: bool) -> bool {
        let (capabilities, slot) = (&self.view.capabilities, self.view.ring[0]);
        let mut uploads = uploads::of(step, capabilities, 0).into_iter();
        let Some(upload) = uploads.find(|it| it.size(capabilities) > slot) else { return true };

        // Ids and tables always fit, and a step that sends pixels has one piece.
        let piece = if let Upload::Picture { piece, .. } = upload { piece } else { 0 };
        let (size, id) = (upload.size(capabilities), step.pieces[piece].id);
        let mut slot_sizes = self.view.ring.clone();
        slot_sizes[0] = uploads::largest(capabilities, 0, true);
        self.ring = Ring::Wanted(Growth { slot_sizes, needed_by: Some(id) });
        if stalls_streams {
            let reserver = self.counsel.reserve(&self.view, 0).filter(|said| said.advice < size);
            // If the policy asked for enough and the allocation failed, no rule is at fault.
            if let Some(rule) = reserver.map(|said| Arc::clone(said.rule)) {
                let detail = format!("{id} sends a picture's run of {size} to a slot of {slot}");
                let invariant = Invariant::UploadFitsRing;
                self.tell(Event::Corrected(&Correction {
                    invariant,
                    rule,
                    request: Some(id),
                    detail,
                }));
            }
        }
        false
    }
}
