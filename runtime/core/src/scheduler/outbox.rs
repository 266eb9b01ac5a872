//! What leaves the scheduler: orders for the engine, and events for rules and observers.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::policy::Evaluator;
use crate::{Bytes, Ending, Event, Observer, RequestId, Step, Token, TokenId, Tokens, View};

/// What the scheduler needs the engine to do.
#[derive(Clone, Debug)]
pub enum Order {
    /// Run this step, and report its [`fence`](crate::Scheduler::fence).
    Run(Arc<Step>),
    /// Give each stage's upload ring slots of this size, and report that they are
    /// [`reserved`](crate::Scheduler::reserved).
    Reserve(Vec<Bytes>),
    /// Tell a request the result of a step that it was in.
    Report {
        /// The request.
        id: RequestId,
        /// How many of the request's tokens the prefix cache supplied.
        cached: Tokens,
        /// How many of the request's tokens have been read, with the encoder's work counted in
        /// proportion.
        read: Tokens,
        /// The prompt's tokens that the step scored, which follow those of earlier reports.
        scores: Vec<Token>,
        /// The guesses that the step confirmed, which come before `token` in the answer.
        accepted: Vec<Token>,
        /// The last token that the step gave the request, if it sampled any.
        token: Option<Token>,
    },
    /// Tell a stream its next token and that token's log-probability. This takes the place of a
    /// `Report` that would say nothing more, as nearly all would.
    Token(RequestId, TokenId, f32),
    /// Tell a request that the scheduler has changed its state, such as by parking it.
    Moved(RequestId, Change),
    /// Tell a request that it is over.
    End(RequestId, Ending),
    /// Tell the back end that nothing it keeps for this request is needed any more.
    Release(RequestId),
}

/// A change that the scheduler has made to a request's state. Each has an [`Event`] of the same
/// name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// The engine's notices are quickest if all that they hold is the size of a word.
#[repr(u64)]
pub enum Change {
    /// The request has taken a slot, for the first time or again.
    Admitted,
    /// The request's read has stopped so that another can go first.
    GaveWay,
    /// The read that gave way goes on.
    Resumed,
    /// The request has lost its slot, and keeps its pages.
    Parked,
    /// The request has lost its slot and its pages, and will be read again.
    Preempted,
}

#[derive(Default)]
pub(super) struct Outbox {
    orders: VecDeque<Order>,
    observers: Vec<Box<dyn Observer>>,
}

impl Outbox {
    pub(super) fn add_observer(&mut self, observer: Box<dyn Observer>) {
        self.observers.push(observer);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, order: Order) {
        self.orders.push_back(order);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    /// Tells `event` to the policy, to the observers and, if it has a matching `Change`, to its
    /// request. Observers first hear the opinions that led to the event, and then any promises that
    /// it broke.
    pub(super) fn tell(&mut self, policy: &mut Evaluator, view: &View, event: Event<'_>) {
        self.orders.extend(match event {
            Event::Admitted(job) => Some(Order::Moved(job.id, Change::Admitted)),
            Event::GaveWay { job, .. } => Some(Order::Moved(job.id, Change::GaveWay)),
            Event::Resumed(job) => Some(Order::Moved(job.id, Change::Resumed)),
            Event::Parked(job) => Some(Order::Moved(job.id, Change::Parked)),
            Event::Preempted(job) => Some(Order::Moved(job.id, Change::Preempted)),
            _ => None,
        });
        let (opinions, broken) = (policy.take_opinions(), policy.observe(view, &event));
        let broken = broken.iter().map(|(promise, detail)| Event::Broken { promise, detail });
        for event in opinions.iter().map(Event::Advised).chain([event]).chain(broken) {
            self.observers.iter_mut().for_each(|observer| observer.observe(view, &event));
        }
    }
}
