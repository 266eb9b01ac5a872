//! Plays a workload by choices instead of by time: at each point, any event that is possible may be
//! chosen to come next.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use laneway_core::{Rules, Time};
use laneway_engine::Clock;

use super::gates::{Gate, Gates};
use super::rig::{Bell, Rig};
use crate::{Consumer, Start};

/// Chooses the order of events.
pub(crate) trait Chooser {
    /// Chooses which of `count` possible events comes next. Always choosing 0 is sure to end the
    /// run.
    fn choose(&mut self, count: usize) -> usize;

    /// Whether to make another event happen before the engine is polled, so that it sees both at
    /// once.
    fn crowds(&mut self) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Submit(usize),
    Cancel(usize),
    Yield(usize),
    Take(usize),
    Swap,
    Open(Gate),
}

pub(super) struct Walk<'a> {
    rig: &'a mut Rig,
    gates: &'a Gates,
    /// The policies still to be installed, in reverse order.
    swaps: Vec<Rules>,
    /// The once-only actions that have already been taken.
    made: Vec<Move>,
    bell: Arc<Bell>,
    is_drained: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(rig: &'a mut Rig, gates: &'a Gates, swaps: Vec<Rules>) -> Self {
        let bell = Arc::<Bell>::default();
        bell.wake_by_ref();
        Self { rig, gates, swaps, made: Vec::new(), bell, is_drained: false }
    }

    /// Plays the workload, and returns the time at which the engine drained, or `None` if it never
    /// did.
    pub(super) fn play(mut self, chooser: &mut impl Chooser) -> Option<Time> {
        self.settle();
        while !self.is_drained {
            let moves = self.moves();
            if moves.is_empty() {
                if !self.settle() {
                    self.rig.invariants.at_rest();
                    let open = self.places().find(|&place| self.rig.is_open(place))?;
                    self.rig.cancel(open);
                    self.settle();
                }
                continue;
            }
            self.make(moves[chooser.choose(moves.len())]);
            if !chooser.crowds() {
                self.settle();
            }
        }
        Some(self.gates.now())
    }

    fn places(&self) -> std::ops::Range<usize> {
        0..self.rig.calls.len()
    }

    fn moves(&self) -> Vec<Move> {
        let mut moves = Vec::new();
        for (place, call) in self.rig.calls.iter().enumerate() {
            let has_ended = |place| self.rig.record(place, |record| record.ending.is_some());
            let is_due = match call.start {
                Start::At(_) => true,
                Start::On(other, _) => self.made.contains(&Move::Submit(other)),
                Start::After(other, _) | Start::Continuing(other, _) => has_ended(other),
            };
            let is_live = self.rig.is_open(place) && !has_ended(place);
            let (taken, given) =
                self.rig.record(place, |it| (it.tokens.len(), it.token_times.len()));
            let is_slow = matches!(call.consumer, Consumer::Slow(_));
            moves.extend(is_due.then_some(Move::Submit(place)));
            moves.extend((is_live && is_slow && taken < given).then_some(Move::Take(place)));
            moves.extend(
                (is_live && call.yields.is_some() && given == 0).then_some(Move::Yield(place)),
            );
            moves.extend((is_live && call.cancel.is_some()).then_some(Move::Cancel(place)));
        }
        moves.retain(|it| !self.made.contains(it));
        moves.extend((!self.swaps.is_empty()).then_some(Move::Swap));
        moves.extend(self.gates.shut().into_iter().map(Move::Open));
        moves
    }

    fn make(&mut self, chosen: Move) {
        match chosen {
            Move::Submit(place) => self.rig.submit(place, self.gates.now()),
            Move::Cancel(place) => self.rig.cancel(place),
            Move::Yield(place) => self.rig.request_yield(place),
            Move::Take(place) => {
                return assert!(self.rig.take(place), "a token did not reach its caller");
            }
            Move::Swap => {
                return self.rig.engine().set_policy(self.swaps.pop().unwrap_or_default());
            }
            Move::Open(gate) => return self.gates.open(gate),
        }
        self.made.push(chosen);
    }

    /// Polls the driver and the callers that take tokens at once, until none can go on. Returns
    /// whether the driver had anything to do.
    fn settle(&mut self) -> bool {
        let (waker, mut has_moved) = (Waker::from(self.bell.clone()), false);
        loop {
            for place in self.places() {
                let has_ended = self.rig.record(place, |record| record.ending.is_some());
                if has_ended || self.rig.calls[place].consumer == Consumer::Prompt {
                    while self.rig.take(place) {}
                }
            }
            let is_over = |place| self.rig.record(place, |record| record.ending.is_some());
            if self.swaps.is_empty() && self.places().all(is_over) {
                self.rig.hang_up();
            }
            if !self.bell.has_rung() {
                return has_moved;
            }
            has_moved = true;
            self.is_drained = self.rig.poll_driver(&mut Context::from_waker(&waker)).is_ready();
        }
    }
}
