//! A model of the back end's recurrent states, which every rig runs. It panics if a piece starts
//! from a state that doesn't hold exactly the rows before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::*;

/// The request's tenant, salt and variant, and the ids of the rows that a state sums up.
type Content = ([Option<Arc<str>>; 3], Vec<TokenId>);

/// What each layer of each state holds. A part that is being written holds nothing.
#[derive(Default)]
pub struct StateModel(BTreeMap<(StateId, u32), Content>);

fn content(piece: &Piece, end: Tokens) -> Content {
    let Request { tenant, cache_salt, variant, prompt, .. } = &*piece.request;
    let ids = prompt.iter().chain(piece.answer.iter()).take(end.get());
    ([tenant, cache_salt, variant].map(Clone::clone), ids.copied().collect())
}

/// Each state that a piece writes, with the position that it then stands at.
fn writes(piece: &Piece) -> impl Iterator<Item = Snapshot> {
    piece.state.iter().flat_map(|access| {
        let own = Snapshot { at: piece.positions.end, state: access.to };
        access.snapshots.iter().copied().chain([own])
    })
}

impl StateModel {
    fn launch(&mut self, view: &View, step: &Step) {
        let has_state = view.capabilities().recurrence.is_some() && !step.layers.is_empty();
        let in_flight = || view.in_flight().flat_map(|(step, _)| &step.pieces);
        for piece in in_flight() {
            let others = in_flight().filter(|other| other.id != piece.id);
            for written in others.flat_map(writes).map(|it| it.state) {
                let is_read = piece.state.as_ref().is_some_and(|it| it.from == Some(written));
                assert!(!is_read && writes(piece).all(|it| it.state != written), "{step:?}");
            }
        }
        for piece in &step.pieces {
            assert_eq!(piece.state.is_some(), has_state);
            let Some(access) = &piece.state else { continue };
            assert!(piece.guesses.is_empty());
            assert_eq!(access.from.is_none(), piece.positions.start == Tokens::ZERO);
            let before = content(piece, piece.positions.start);
            for layer in step.layers.clone() {
                let held = access.from.map_or(Some(&before), |from| self.0.get(&(from, layer)));
                assert_eq!(held, Some(&before), "{} in layer {layer}", piece.id);
                writes(piece).for_each(|it| drop(self.0.remove(&(it.state, layer))));
            }
        }
    }

    fn land(&mut self, step: &Step) {
        for piece in &step.pieces {
            for Snapshot { at, state } in writes(piece) {
                self.0.extend(step.layers.clone().map(|it| ((state, it), content(piece, at))));
            }
        }
    }
}

impl Observer for StateModel {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        match *event {
            Event::Launched { step, .. } => self.launch(view, step),
            Event::Stepped { step, .. } => self.land(step),
            _ => {}
        }
    }
}
