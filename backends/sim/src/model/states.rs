//! Simulated recurrent layers. Each keeps only one hash of a request's rows, in a state.
//!
//! As in Qwen3.5, three layers in four are recurrent. Each adds its hash after a row to that row's
//! **recollection**, which goes into the row's token. So one wrong layer of one state changes the
//! answer.

use laneway_core::{Capabilities, Piece, StateAccess, StateId, Step};

use super::{entry, mix};
use crate::setup::Setup;

/// What a state holds before it is first written, and after a step has failed while writing it.
const GARBAGE: u64 = 0x5bd1_e995_5bd1_e995;

#[derive(Debug, Default)]
pub(super) struct States {
    /// For each state, each layer's hash.
    hashes: Vec<Vec<u64>>,
    /// The recollections of the rows that wait in each hidden buffer.
    hidden_buffers: Vec<Vec<u64>>,
    /// The recollection of each row of the piece that was last run.
    recollections: Vec<u64>,
    /// Scratch: one layer's hash before the piece's first row, and after each of its rows.
    running: Vec<u64>,
}

impl States {
    /// Takes `piece`'s `rows` through the recurrent layers among `step`'s.
    pub(super) fn run(&mut self, setup: &Setup, step: &Step, piece: &Piece, rows: &[u64]) {
        self.recollections.clear();
        self.recollections.resize(rows.len(), 0);
        if step.layers.start > 0 {
            self.swap_with_hidden_buffer(step, piece);
        }
        for access in setup.state_accesses(piece) {
            self.carry_out(step, piece, &access, rows);
        }
        if step.layers.end < setup.capabilities.layers() {
            self.swap_with_hidden_buffer(step, piece);
        }
    }

    /// Adds to `context`, which attention gave for `row` of the piece that was last run, what the
    /// recurrent layers gave for that row.
    pub(super) fn complete(&self, context: u64, row: usize) -> u64 {
        self.recollections.get(row).map_or(context, |&recollection| mix(context, recollection))
    }

    /// Fills the states that a failed `step` was writing with garbage.
    pub(super) fn spoil(&mut self, setup: &Setup, step: &Step) {
        for state in setup.states_written(step) {
            step.layers.clone().for_each(|layer| *self.hash(state, layer) = GARBAGE);
        }
    }

    fn carry_out(&mut self, step: &Step, piece: &Piece, access: &StateAccess, rows: &[u64]) {
        // Layers that start from the same hash give the same hashes, so those are computed once,
        // and counted as often as there are such layers.
        let mut alike = 0;
        for layer in step.layers.clone().filter(|layer| layer % 4 != 3) {
            let before = access.from.map_or(0, |state| *self.hash(state, layer));
            if alike == 0 || self.running[0] != before {
                self.recollect(std::mem::take(&mut alike));
                self.running.clear();
                self.running.push(before);
                self.running.extend(super::running_hashes(before, rows.iter().copied()));
            }
            alike += 1;
            for snapshot in &access.snapshots {
                let rows_before = (snapshot.at - piece.positions.start).get();
                *self.hash(snapshot.state, layer) = self.running[rows_before];
            }
            *self.hash(access.to, layer) = self.running[rows.len()];
        }
        self.recollect(alike);
    }

    /// Adds the `running` hashes to the rows' recollections, once for each of `layers` layers.
    fn recollect(&mut self, layers: u64) {
        for (sum, hash) in self.recollections.iter_mut().zip(self.running.iter().skip(1)) {
            *sum = sum.wrapping_add(hash.wrapping_mul(layers));
        }
    }

    fn swap_with_hidden_buffer(&mut self, step: &Step, piece: &Piece) {
        let Some(buffer) = step.hidden_buffer else { return };
        let buffer = entry(&mut self.hidden_buffers, buffer);
        let at = piece.hidden_at.get()..piece.hidden_at.get() + self.recollections.len();
        buffer.resize(buffer.len().max(at.end), 0);
        buffer[at].swap_with_slice(&mut self.recollections);
    }

    fn hash(&mut self, StateId(state): StateId, layer: u32) -> &mut u64 {
        let layers = entry(&mut self.hashes, state);
        if layers.len() <= layer as usize {
            layers.resize(layer as usize + 1, GARBAGE);
        }
        &mut layers[layer as usize]
    }
}

/// What [`States::complete`] gives for a row with this `context` if every state is right. Each
/// recurrent layer's hash then equals the context.
pub(super) fn completed(capabilities: &Capabilities, context: u64) -> u64 {
    if capabilities.recurrence.is_none() {
        return context;
    }
    let layers = capabilities.layers();
    mix(context, context.wrapping_mul((layers - layers / 4).into()))
}
