//! `buffers_fit_lend_cap`: what reads borrow from each stage's expert cache.

use laneway_engine::{Bytes, Invariant, Lane, Step};

use crate::Bug;
use crate::findings::Findings;
use crate::setup::Setup;

/// The slots that are out, by stage.
#[derive(Debug)]
pub(crate) struct Loans(Vec<u32>);

impl Loans {
    pub(crate) fn new(stages: usize) -> Self {
        Self(vec![0; stages])
    }

    pub(crate) fn lent(&self, stage: usize) -> u32 {
        self.0[stage]
    }

    pub(crate) fn borrow(&mut self, setup: &Setup, step: &Step, findings: &mut Findings) {
        for (stage, loan) in loans(setup, step) {
            let Some(cache) = setup.capabilities.stages[stage].lending else { continue };
            let lent = &mut self.0[stage];
            *lent = lent.saturating_add(loan);
            findings.tally.loans += 1;

            let mut broke = |detail| findings.broke(Invariant::BuffersFitLendCap, detail);
            let (slots, rows) = (cache.slots, step.rows());
            let left = slots.saturating_sub(*lent);
            if loan > 0 && (left < cache.kept || u64::from(left) * 10 < slots.into()) {
                broke(format!("stage {stage} has lent {lent} of its {slots} slots"));
            }
            let buffers = cache.fixed + Bytes(cache.per_row.0.saturating_mul(rows.0.into()));
            if buffers.0 > cache.slot_size.0.saturating_mul(loan.into()) {
                broke(format!("{rows} need {buffers} on stage {stage}, and borrow {loan} slots"));
            }
        }
    }

    pub(crate) fn give_back(&mut self, setup: &Setup, step: &Step, findings: &mut Findings) {
        for (stage, loan) in loans(setup, step).filter(|_| !setup.has(Bug::KeepsLoan)) {
            self.0[stage] = self.0[stage].saturating_sub(loan);
        }
        if step.lane == Lane::Read
            && let Some((stage, lent)) = self.0.iter().enumerate().find(|&(_, &lent)| lent > 0)
        {
            let detail = format!("{lent} slots of stage {stage} are still out after the read");
            findings.broke(Invariant::BuffersFitLendCap, detail);
        }
    }
}

/// What `step` borrows, by stage.
fn loans(setup: &Setup, step: &Step) -> impl Iterator<Item = (usize, u32)> {
    let stages = setup.capabilities.stages.iter().zip(&step.loans);
    let loans = stages.map(|(stage, &loan)| match stage.lending {
        Some(cache) if setup.has(Bug::BorrowsPastCap) => cache.slots,
        _ => loan,
    });
    loans.enumerate()
}
