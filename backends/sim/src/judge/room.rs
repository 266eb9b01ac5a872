//! `expert_ring_order` for a read by layers, whose ring is two halves of a layer each.

use laneway_core::{Invariant, Time};

use crate::findings::Findings;

/// The layer that each half holds until its last slice, and when its experts arrive.
#[derive(Debug, Default)]
pub(crate) struct Room([Option<(u32, Time)>; 2]);

impl Room {
    pub(crate) fn find(&self, layer: u32) -> Option<Time> {
        self.0.iter().flatten().find(|half| half.0 == layer).map(|&(_, arrives)| arrives)
    }

    pub(crate) fn fill(&mut self, half: usize, layer: u32, arrives: Time, findings: &mut Findings) {
        if let Some((unused, _)) = self.0[half].replace((layer, arrives)) {
            let detail =
                format!("layer {layer}'s experts overwrite {unused}'s before its last slice");
            findings.broke(Invariant::ExpertRingOrder, detail);
        }
    }

    pub(crate) fn free(&mut self, layer: u32) {
        self.0.iter_mut().for_each(|half| _ = half.take_if(|half| half.0 == layer));
    }
}
