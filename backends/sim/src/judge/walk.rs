//! `expert_ring_order`: the core's walk, carried out on a ring that remembers what each slot holds.

use laneway_engine::plan::experts::{Demand, Move, Turn, Walk};
use laneway_engine::{Invariant, Rows, Step};

use super::Loans;
use crate::findings::Findings;
use crate::model::{entry, mix};
use crate::setup::{Scrutiny, Setup};

/// Walks the experts of `step`'s layers.
pub(crate) fn walk(setup: &Setup, step: &Step, loans: &Loans, findings: &mut Findings) {
    let Some(experts) = setup.experts.as_ref().filter(|_| step.encoding.is_none()) else { return };
    let (rows, depth) = (step.rows(), step.layers.len());
    let (skipped, taken) = match setup.scrutiny {
        Scrutiny::Thorough => (0, depth),
        Scrutiny::Spot => (step.id.0 as usize % depth, 1),
    };
    let stages = setup.stages_of(step).flat_map(|(stage, held)| (0..held).map(move |_| stage));
    for (layer, stage) in step.layers.clone().zip(stages).skip(skipped).take(taken) {
        let resident = setup.resident(experts, stage, loans.lent(stage));
        let demands = experts.demands(rows, resident, mix(step.id.0, layer.into()));
        let mut moves = Walk::of(rows, &setup.capabilities).moves(&demands, experts.ring);
        setup.bug.inspect(|bug| bug.spoil_walk(&mut moves));
        match carry_out(&moves, &demands, experts.ring.get()) {
            Ok(streamed) => findings.tally.experts_streamed += streamed,
            Err(breach) => {
                return findings
                    .broke(Invariant::ExpertRingOrder, format!("layer {layer}: {breach}"));
            }
        }
    }
}

/// Makes `moves` in order on a ring of `size` slots, and returns how many experts went up.
fn carry_out(moves: &[Move], demands: &[Demand], size: u32) -> Result<u64, String> {
    let (mut ring, mut streamed) = (Vec::<Option<u32>>::new(), 0);
    let mut unserved: Vec<_> = demands.iter().map(|demand| demand.rows).collect();
    for next in moves {
        match *next {
            Move::Upload { slot, .. } if slot >= size => {
                return Err(format!("there is no slot {slot}"));
            }
            Move::Upload { expert, slot } => {
                streamed += 1;
                if let Some(unused) = entry(&mut ring, slot).replace(expert) {
                    return Err(format!("expert {expert} overwrites {unused} before it is used"));
                }
            }
            Move::Run(ref window) => {
                for &Turn { expert, rows, slot } in window {
                    let is_there = match slot {
                        Some(slot) => entry(&mut ring, slot).take() == Some(expert),
                        None => demands[expert as usize].resident,
                    };
                    if !is_there {
                        return Err(format!("a run waits for expert {expert}, which waits for it"));
                    }
                    if std::mem::take(&mut unserved[expert as usize]) != rows {
                        return Err(format!("expert {expert} runs {rows} that it wasn't given"));
                    }
                }
            }
        }
    }
    let left_out = unserved.iter().position(|&rows| rows > Rows::ZERO);
    match left_out.or(ring.into_iter().flatten().next().map(|expert| expert as usize)) {
        Some(expert) => Err(format!("expert {expert} never has its turn")),
        None => Ok(streamed),
    }
}
