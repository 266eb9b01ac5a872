//! Checks the invariant `expert_ring_order`: tracks what each expert slot holds as the planner's
//! moves are made, to see that every expert runs from a slot that holds it.

use laneway_offload::residency::Expert;
use laneway_offload::{Layout, Move, Placed};

/// The expert in each of a stage's expert slots.
#[derive(Debug)]
pub(crate) struct Slab(Vec<Option<Expert>>);

impl Slab {
    pub(crate) fn new(layout: Layout) -> Self {
        Self(vec![None; layout.slots() as usize])
    }

    /// Carries out `moves` in order, and returns the first thing that is wrong with them.
    /// `unserved` says how many rows each expert of the current layer has. The moves must run every
    /// expert that has any.
    pub(crate) fn follow(&mut self, moves: &[Move], unserved: &mut [u32]) -> Result<(), String> {
        for next in moves {
            match *next {
                Move::Upload { layer, placed: Placed { expert: index, slot } } => {
                    *self.slot(slot)? = Some(Expert { layer, index });
                }
                Move::Relocate { from, to } => *self.slot(to)? = *self.slot(from)?,
                Move::Borrow { ref slots, .. } => {
                    slots.clone().try_for_each(|slot| self.slot(slot).map(|held| *held = None))?;
                }
                Move::Run { layer, ref window } => {
                    for &Placed { expert: index, slot } in window {
                        let held = self.slot(slot)?;
                        if *held != Some(Expert { layer, index }) {
                            let expert = format!("expert {index} of layer {layer}");
                            return Err(format!(
                                "{expert} runs in slot {slot}, which has {held:?}"
                            ));
                        }
                        unserved[index as usize] = 0;
                    }
                }
                Move::RunOnHost { .. } => return Err("the simulator has no host cores".into()),
            }
        }
        // The search with `position` can stop early, and so is not vectorised. It runs only if this
        // fold shows that some expert has unserved rows.
        if unserved.iter().fold(0, |any, rows| any | rows) == 0 {
            return Ok(());
        }
        match unserved.iter().position(|&rows| rows > 0) {
            Some(expert) => Err(format!("expert {expert} has rows, and never runs")),
            None => Ok(()),
        }
    }

    fn slot(&mut self, slot: u32) -> Result<&mut Option<Expert>, String> {
        self.0.get_mut(slot as usize).ok_or_else(|| format!("there is no expert slot {slot}"))
    }
}
