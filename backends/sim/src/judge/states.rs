//! Checks the invariant `state_is_current`: in every layer, a piece starts from a state that sums
//! up exactly its request's earlier rows, and nothing else in flight uses a state that it writes.

use std::collections::HashMap;
use std::ops::Range;

use laneway_core::{Invariant, Piece, RequestId, StateAccess, StateId, Step, Tokens};

use super::checked_pieces;
use crate::findings::Findings;
use crate::model::{self, entry};
use crate::setup::Setup;

/// What each state holds, and which pieces in flight use it.
#[derive(Debug, Default)]
pub(crate) struct Lineage {
    states: Vec<State>,
    /// For each request that has run and has not been released, a hash of each of its prefixes,
    /// indexed by the prefix's length.
    prefixes: HashMap<RequestId, Vec<u64>>,
}

#[derive(Debug, Default)]
struct State {
    /// What each layer holds, or `None` for garbage.
    layers: Vec<Option<Contents>>,
    users: Vec<User>,
}

/// The rows that one layer of a state sums up, and how they came there.
#[derive(Clone, Copy, Debug)]
struct Contents {
    length: Tokens,
    hash: u64,
    writer: RequestId,
    is_snapshot: bool,
}

#[derive(Debug)]
struct User {
    id: RequestId,
    layers: Range<u32>,
    writes: bool,
}

impl Lineage {
    /// Checks a step that is starting, and records what it will leave in the states.
    pub(crate) fn launch(&mut self, setup: &Setup, step: &Step, findings: &mut Findings) {
        for piece in checked_pieces(setup, step).iter().filter(|piece| piece.state.is_some()) {
            self.hash_prefixes(setup, piece);
            for access in setup.state_accesses(piece) {
                let clash = self.claim(step, piece.id, &access);
                if let Some(detail) = clash.or_else(|| self.wrong_start(step, piece, &access)) {
                    findings.broke(Invariant::StateIsCurrent, detail);
                }
                self.write(step, piece, &access);
                if step.layers.end == setup.capabilities.layers() {
                    let is_restored = access.from.is_some_and(|from| from != access.to);
                    findings.tally.restores += u64::from(is_restored);
                    findings.tally.snapshots += access.snapshots.len() as u64;
                }
            }
        }
    }

    /// Records that `step` is no longer in flight.
    pub(crate) fn retire(&mut self, setup: &Setup, step: &Step) {
        for piece in checked_pieces(setup, step).iter().filter(|piece| piece.state.is_some()) {
            for access in setup.state_accesses(piece) {
                uses(&access).for_each(|it| self.state(it.0).users.retain(|it| it.id != piece.id));
            }
        }
    }

    /// Records that `step` has failed, and so has left garbage in the states that it was writing.
    pub(crate) fn spoil(&mut self, setup: &Setup, step: &Step) {
        setup.states_written(step).for_each(|state| self.layers(state, step).fill(None));
    }

    pub(crate) fn release(&mut self, request: RequestId) {
        self.prefixes.remove(&request);
    }

    /// Extends the hashes of the request's prefixes to the end of `piece`.
    fn hash_prefixes(&mut self, setup: &Setup, piece: &Piece) {
        let hashes = self.prefixes.entry(piece.id).or_insert_with(|| vec![0]);
        let (known, prompt) = (hashes.len() - 1, &piece.request.prompt);
        let id = |at: usize| prompt.get(at).unwrap_or_else(|| &piece.answer[at - prompt.len()]);
        let ids: Vec<_> = (known..piece.positions.end.get()).map(id).copied().collect();
        let rows = model::embed(&setup.capabilities, &piece.request, Tokens::of(known), &ids);
        hashes.extend(model::running_hashes(hashes[known], rows));
    }

    /// Records that the request `id` uses the states of `access`, and describes any clash with
    /// another request in flight.
    fn claim(&mut self, step: &Step, id: RequestId, access: &StateAccess) -> Option<String> {
        let mut clash = None;
        for (state, writes) in uses(access) {
            let (users, layers) = (&mut self.state(state).users, step.layers.clone());
            let meets = |it: &&User| it.layers.start < layers.end && layers.start < it.layers.end;
            let other = users.iter().filter(meets).find(|it| it.id != id && (it.writes || writes));
            if let Some(User { id: other, .. }) = other {
                clash = Some(format!("state {} is shared by {id} and {other} in flight", state.0));
            }
            users.push(User { id, layers, writes });
        }
        clash
    }

    /// Describes the first layer in which `piece` starts from something other than its request's
    /// earlier rows.
    fn wrong_start(&mut self, step: &Step, piece: &Piece, access: &StateAccess) -> Option<String> {
        let (id, start, from) = (piece.id, piece.positions.start, access.from?);
        let hash = self.prefixes[&id][start.get()];
        let is_right = |it: Contents| it.length == start && it.hash == hash;
        let mut layers = self.layers(from, step).iter().zip(step.layers.clone());
        let (&contents, layer) = layers.find(|(contents, _)| !contents.is_some_and(is_right))?;
        let flaw = match contents {
            None => "is stale: it holds garbage".to_owned(),
            Some(Contents { length, writer, .. }) if writer == id && length > start => {
                format!("has come to row {}, so rows are applied twice", length.0)
            }
            Some(Contents { writer, is_snapshot: false, .. })
                if writer != id && self.prefixes.contains_key(&writer) =>
            {
                format!("is shared with {writer}")
            }
            Some(Contents { length, writer, .. }) => {
                format!("is stale: it sums up {length} of {writer}")
            }
        };
        let (row, from) = (start.0, from.0);
        Some(format!("{id} starts row {row} of layer {layer} from state {from}, which {flaw}"))
    }

    fn write(&mut self, step: &Step, piece: &Piece, access: &StateAccess) {
        let snapshots = access.snapshots.iter().map(|it| (it.state, it.at, true));
        let own = (access.to, piece.positions.end, false);
        for (state, length, is_snapshot) in snapshots.chain([own]) {
            let (writer, hash) = (piece.id, self.prefixes[&piece.id][length.get()]);
            self.layers(state, step).fill(Some(Contents { length, hash, writer, is_snapshot }));
        }
    }

    /// What `state` holds in each of `step`'s layers.
    fn layers(&mut self, state: StateId, step: &Step) -> &mut [Option<Contents>] {
        let (layers, end) = (&mut self.state(state).layers, step.layers.end as usize);
        layers.resize(layers.len().max(end), None);
        &mut layers[step.layers.start as usize..end]
    }

    fn state(&mut self, StateId(state): StateId) -> &mut State {
        entry(&mut self.states, state)
    }
}

/// The states that `access` uses, each with whether it is written.
pub(super) fn uses(access: &StateAccess) -> impl Iterator<Item = (StateId, bool)> {
    let written = access.snapshots.iter().map(|it| it.state).chain([access.to]);
    let only_read = access.from.filter(|&from| from != access.to);
    written.map(|state| (state, true)).chain(only_read.map(|state| (state, false)))
}
