//! `expert_ring_order`: the core's walk, carried out on a ring that remembers what each slot holds.

use std::num::NonZeroU32;

use laneway_core::{Invariant, Rows};
use laneway_offload::ring::{Demand, Move, Turn};

use crate::findings::Findings;
use crate::model::entry;

/// Judges the walk over one layer's experts.
pub(crate) fn walk(
    moves: &[Move],
    demands: &[Demand],
    ring: NonZeroU32,
    layer: u32,
    findings: &mut Findings,
) {
    if let Err(breach) = carry_out(moves, demands, ring.get()) {
        findings.broke(Invariant::ExpertRingOrder, format!("layer {layer}: {breach}"));
    }
}

/// Makes `moves` in order on a ring of `size` slots.
fn carry_out(moves: &[Move], demands: &[Demand], size: u32) -> Result<(), String> {
    let mut ring = Vec::<Option<u32>>::new();
    let mut unserved: Vec<_> = demands.iter().map(|demand| demand.rows).collect();
    for next in moves {
        match *next {
            Move::Upload { slot, .. } if slot >= size => {
                return Err(format!("there is no slot {slot}"));
            }
            Move::Upload { expert, slot } => {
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
        None => Ok(()),
    }
}
