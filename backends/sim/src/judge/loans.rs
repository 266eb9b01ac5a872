//! Checks the invariant `buffers_fit_lend_cap`: that the loans which the scheduler gives reads from
//! the expert caches are within the cap, hold the reads' buffers, and come back.

use laneway_core::{Bytes, Invariant, RequestId, Step, Supply};

use crate::Bug;
use crate::findings::Findings;
use crate::setup::Setup;

#[derive(Debug)]
pub(crate) struct Loans {
    /// The expert slots that are lent, by stage.
    lent: Vec<u32>,
    /// The request, if any, that is being read by layers and keeps its loan between its steps.
    keeper: Option<RequestId>,
}

impl Loans {
    pub(crate) fn new(stages: usize) -> Self {
        Self { lent: vec![0; stages], keeper: None }
    }

    /// Takes back the loan that `request` has kept. Returns whether it had one.
    pub(crate) fn recall(&mut self, request: RequestId) -> bool {
        self.keeper.take_if(|keeper| *keeper == request).inspect(|_| self.lent.fill(0)).is_some()
    }

    /// Checks the loan of a read step that is starting.
    pub(crate) fn borrow(&mut self, setup: &Setup, step: &Step, findings: &mut Findings) {
        let (id, kept) = (step.pieces[0].id, self.lent.clone());
        let is_continued = step.staging.is_some() && self.recall(id);
        if let Some(other) = self.keeper {
            self.recall(other);
        }
        for (stage, loan) in loans(setup, step) {
            let Some(cache) = setup.capabilities.stages[stage].lending else { continue };
            let lent = &mut self.lent[stage];
            *lent = lent.saturating_add(loan);
            findings.tally.loans += 1;

            let mut broke = |detail| findings.broke(Invariant::BuffersFitLendCap, detail);
            let (slots, rows) = (cache.slots, step.rows());
            let left = slots.saturating_sub(*lent);
            if loan > 0 && (left < cache.kept || u64::from(left) * 10 < slots.into()) {
                broke(format!("stage {stage} has lent {lent} of its {slots} slots"));
            }
            let buffers = cache.fixed + Bytes(cache.per_row.0.saturating_mul(rows.0.into()));
            let staging = step.staging.map_or(0, |_| cache.per_layer.saturating_mul(2));
            let for_buffers = loan.checked_sub(staging).map(u64::from);
            if for_buffers.is_none_or(|it| buffers.0 > cache.slot_size.0.saturating_mul(it)) {
                let needs =
                    format!("{rows} need {buffers} and a staging area of {staging} experts");
                broke(format!("{needs} on stage {stage}, and borrow {loan} slots"));
            }
        }
        if is_continued && self.lent != kept {
            let detail = format!("{id} has kept {kept:?} slots, and borrows {:?}", self.lent);
            findings.broke(Invariant::BuffersFitLendCap, detail);
        }
        if !is_continued && step.work.supply == Supply::Staged {
            let detail = format!("{id} counts on experts in a staging area that it has lost");
            findings.broke(Invariant::ExpertRingOrder, detail);
        }
    }

    /// Takes a read step's loan back at its fence, unless the step keeps the loan for the next one.
    pub(crate) fn give_back(&mut self, setup: &Setup, step: &Step, findings: &mut Findings) {
        if step.staging.is_some_and(|staging| !staging.ends_loan) {
            self.keeper = Some(step.pieces[0].id);
            return;
        }
        for (stage, loan) in loans(setup, step).filter(|_| !setup.has(Bug::KeepsLoan)) {
            self.lent[stage] = self.lent[stage].saturating_sub(loan);
        }
        if let Some((stage, lent)) = self.lent.iter().enumerate().find(|&(_, &lent)| lent > 0) {
            let detail = format!("{lent} slots of stage {stage} are still out after the read");
            findings.broke(Invariant::BuffersFitLendCap, detail);
        }
    }
}

/// Each stage's index, with the number of expert slots that `step` borrows there.
fn loans(setup: &Setup, step: &Step) -> impl Iterator<Item = (usize, u32)> {
    let stages = setup.capabilities.stages.iter().zip(&step.loans);
    let loans = stages.map(|(stage, &loan)| match stage.lending {
        Some(cache) if setup.has(Bug::BorrowsPastCap) => cache.slots,
        _ => loan,
    });
    loans.enumerate()
}
