//! Plays a workload by choices instead of by time: at each point, any event that is possible may be
//! chosen to come next.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use laneway_core::{Rules, Time};
use laneway_engine::Clock;

use super::harness::{Harness, WakeFlag};
use crate::clock::ManualClock;
use crate::{Consumer, Start};

/// Chooses the order of events.
pub(crate) trait Chooser {
    /// Chooses which of `count` possible events comes next. Always choosing 0 is sure to end the
    /// run.
    fn choose(&mut self, count: usize) -> usize;

    /// Whether to make another event happen before the engine is polled, so that it sees both at
    /// once.
    fn adds_another(&mut self) -> bool {
        false
    }
}

/// An event that may come next. The first four are what the caller with this index does.
#[derive(Clone, Copy, PartialEq)]
enum Move {
    Submit(usize),
    Cancel(usize),
    Yield(usize),
    Take(usize),
    Swap,
    /// Ends the clock's sleep with this index.
    Wake(usize),
}

pub(super) struct Interleaving<'a> {
    harness: &'a mut Harness,
    clock: &'a ManualClock,
    /// The policies still to be installed, in reverse order.
    swaps: Vec<Rules>,
    /// The once-only actions that have already been taken.
    made: Vec<Move>,
    /// Set when the driver has been woken, and so needs a poll.
    woken: Arc<WakeFlag>,
    is_drained: bool,
}

impl<'a> Interleaving<'a> {
    pub(super) fn new(harness: &'a mut Harness, clock: &'a ManualClock, swaps: Vec<Rules>) -> Self {
        let woken = Arc::<WakeFlag>::default();
        woken.wake_by_ref();
        Self { harness, clock, swaps, made: Vec::new(), woken, is_drained: false }
    }

    /// Plays the workload, and returns the time at which the engine drained, or `None` if it never
    /// did.
    pub(super) fn play(mut self, chooser: &mut impl Chooser) -> Option<Time> {
        self.settle();
        while !self.is_drained {
            let moves = self.moves();
            if moves.is_empty() {
                // No move is left to choose. If the driver has nothing to do either, the only
                // callers left are those that never take a token, so drop one of them.
                if !self.settle() {
                    self.harness.invariants.at_rest();
                    let open = self.indices().find(|&index| self.harness.is_open(index))?;
                    self.harness.cancel(open);
                    self.settle();
                }
                continue;
            }
            self.make(moves[chooser.choose(moves.len())]);
            if !chooser.adds_another() {
                self.settle();
            }
        }
        Some(self.clock.now())
    }

    fn indices(&self) -> std::ops::Range<usize> {
        0..self.harness.calls.len()
    }

    /// The events that could come next.
    fn moves(&self) -> Vec<Move> {
        let mut moves = Vec::new();
        for (index, call) in self.harness.calls.iter().enumerate() {
            let is_due = match call.start {
                Start::At(_) => true,
                Start::On(other, _) => self.made.contains(&Move::Submit(other)),
                Start::After(other, _) | Start::Continuing(other, _) => {
                    self.harness.has_ended(other)
                }
            };
            let is_live = self.harness.is_open(index) && !self.harness.has_ended(index);
            let (taken, given) =
                self.harness.record(index, |it| (it.tokens.len(), it.token_times.len()));
            let is_slow = matches!(call.consumer, Consumer::Slow(_));
            moves.extend(is_due.then_some(Move::Submit(index)));
            moves.extend((is_live && is_slow && taken < given).then_some(Move::Take(index)));
            moves.extend(
                (is_live && call.yields.is_some() && given == 0).then_some(Move::Yield(index)),
            );
            moves.extend((is_live && call.cancel.is_some()).then_some(Move::Cancel(index)));
        }
        moves.retain(|it| !self.made.contains(it));
        moves.extend((!self.swaps.is_empty()).then_some(Move::Swap));
        moves.extend((0..self.clock.pending()).map(Move::Wake));
        moves
    }

    fn make(&mut self, chosen: Move) {
        match chosen {
            Move::Submit(index) => self.harness.submit(index, self.clock.now()),
            Move::Cancel(index) => self.harness.cancel(index),
            Move::Yield(index) => self.harness.request_yield(index),
            Move::Take(index) => {
                assert!(self.harness.take(index), "a token did not reach its caller")
            }
            Move::Swap => self.harness.engine().set_policy(self.swaps.pop().unwrap_or_default()),
            Move::Wake(sleep) => self.clock.wake(sleep),
        }
        if matches!(chosen, Move::Submit(_) | Move::Cancel(_) | Move::Yield(_)) {
            self.made.push(chosen);
        }
    }

    /// Polls the driver and the callers that take tokens at once, until none can go on. Returns
    /// whether the driver had anything to do.
    fn settle(&mut self) -> bool {
        let (waker, mut has_moved) = (Waker::from(self.woken.clone()), false);
        loop {
            for index in self.indices() {
                let is_prompt = self.harness.calls[index].consumer == Consumer::Prompt;
                while (is_prompt || self.harness.has_ended(index)) && self.harness.take(index) {}
            }
            if self.swaps.is_empty() && self.indices().all(|it| self.harness.has_ended(it)) {
                self.harness.hang_up();
            }
            if !self.woken.take() {
                return has_moved;
            }
            has_moved = true;
            self.is_drained = self.harness.poll_driver(&mut Context::from_waker(&waker)).is_ready();
        }
    }
}
