//! The waiting requests, in nested groups of those with similar [terms](super::Terms).
//!
//! The groups form a binary radix tree. A group is halved at the first bit in which its requests'
//! terms differ, so the tree needs no balancing, and its shape depends only on who is waiting.

use rustc_hash::FxHashMap;

use super::{Span, Term};
use crate::RequestId;

#[derive(Debug, Default)]
pub(super) struct Groups {
    all: Option<Group>,
    /// The terms that each request is filed under. The last is its id.
    filed: FxHashMap<RequestId, Vec<Term>>,
}

/// One request, or two smaller groups.
#[derive(Debug, Default)]
pub(super) struct Group {
    /// The span of each term in the group, and last the span of its ids.
    spans: Vec<Span>,
    halves: Option<Box<[Group; 2]>>,
}

impl Groups {
    /// The group of all waiting requests, if there are any.
    pub(super) fn all(&self) -> Option<&Group> {
        self.all.as_ref()
    }

    /// Files a request under `terms`, in place of any that it had.
    pub(super) fn insert(&mut self, id: RequestId, mut terms: Vec<Term>) {
        terms.push(Term(id.0));
        if self.filed.get(&id) == Some(&terms) {
            return;
        }
        self.remove(id);
        match &mut self.all {
            Some(all) => all.insert(&terms),
            None => self.all = Some(Group::of_one(&terms)),
        }
        self.filed.insert(id, terms);
    }

    pub(super) fn remove(&mut self, id: RequestId) {
        if let Some(terms) = self.filed.remove(&id) {
            self.all = self.all.take().and_then(|all| all.without(&terms));
        }
    }
}

impl Group {
    fn of_one(terms: &[Term]) -> Self {
        Self { spans: terms.iter().map(|&it| Span { low: it, high: it }).collect(), halves: None }
    }

    /// The span of each term in the group.
    pub(super) fn spans(&self) -> &[Span] {
        &self.spans[..self.spans.len() - 1]
    }

    /// The group's earliest arrival.
    pub(super) fn earliest(&self) -> RequestId {
        RequestId(self.spans[self.spans.len() - 1].low.0)
    }

    /// The two halves of a group of more than one request.
    pub(super) fn halves(&self) -> Option<&[Self; 2]> {
        self.halves.as_deref()
    }

    fn insert(&mut self, terms: &[Term]) {
        let widen = |(span, &term): (&Span, &Term)| span.union(Span { low: term, high: term });
        let spans: Vec<_> = self.spans.iter().zip(terms).map(widen).collect();
        let parting = Parting::of(&spans);
        match &mut self.halves {
            Some(halves) if parting == Parting::of(&self.spans) => {
                halves[parting.side(terms)].insert(terms);
            }
            // The newcomer differs from the group's requests sooner than they do from each other.
            _ => {
                let mut halves = [Self::of_one(terms), std::mem::take(self)];
                halves.rotate_left(parting.side(terms));
                self.halves = Some(Box::new(halves));
            }
        }
        self.spans = spans;
    }

    /// What is left of the group when its request with `terms` has gone.
    fn without(mut self, terms: &[Term]) -> Option<Self> {
        let halves = self.halves.as_mut()?;
        let side = Parting::of(&self.spans).side(terms);
        let Some(rest) = std::mem::take(&mut halves[side]).without(terms) else {
            return Some(std::mem::take(&mut halves[1 - side]));
        };
        halves[side] = rest;
        for (index, span) in self.spans.iter_mut().enumerate() {
            *span = halves[0].spans[index].union(halves[1].spans[index]);
        }
        Some(self)
    }
}

/// The first bit in which the terms of two or more requests differ.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Parting {
    term: usize,
    bit: u32,
}

impl Parting {
    fn of(spans: &[Span]) -> Self {
        let term = spans.iter().position(|span| !span.is_point()).expect("the ids differ");
        Self { term, bit: (spans[term].low.0 ^ spans[term].high.0).ilog2() }
    }

    /// The half that a request with `terms` belongs to.
    fn side(self, terms: &[Term]) -> usize {
        (terms[self.term].0 >> self.bit & 1) as usize
    }
}
