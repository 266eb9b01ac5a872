//! Finding the head of the queue without ranking all of it.
//!
//! If each rule that ranks, and each condition on one, has a [`Basis`], the waiting requests are kept
//! in nested [`Groups`]. A group's *floor* is a list of keys that none of its requests sorts before,
//! and for a group of one it is that request's keys. The search keeps halving the group with the
//! lowest floor. When that group is a single request, no other request can outrank it.

use std::collections::BTreeMap;

use super::compose::{Kind, Node, Rule, leaves};
use super::groups::{Group, Groups};
use super::ranking::{NO_OPINION, sortable};
use super::{Basis, Condition, Evaluator, Span, Term, Terms};
use crate::{Job, Offence, Purpose, Question, RequestId, View};

/// The key in a floor that says nothing, because it sorts before every real key.
const UNKNOWN: u64 = 0;

impl Evaluator {
    /// Brings the groups up to date with the requests that may have joined the queue, left it or
    /// changed in it.
    pub(crate) fn regroup(&mut self, view: &View, changed: Vec<RequestId>) {
        let Some(mut groups) = self.groups.take() else { return };
        for id in changed {
            if view.jobs.waiting.contains(&id) {
                let mut terms = Vec::new();
                self.list_terms(self.nodes_for(Question::Rank), view, &view.jobs[id], &mut terms);
                groups.insert(id, terms);
            } else {
                groups.remove(id);
            }
        }
        self.groups = Some(groups);
    }

    /// The first `count` of the waiting requests to be served. The groups must be up to date.
    pub(crate) fn head_of_queue(&self, view: &View, count: usize) -> Vec<RequestId> {
        let found = self.groups.as_ref().map(|groups| self.search(groups, view, count));
        // A policy that has committed an offence has no opinions, whatever the groups remember.
        match found.filter(|_| self.offence().is_none()) {
            Some(found) if !self.is_watched() => found,
            found => {
                let ranked: Vec<_> = self.first(view, view.waiting(), count).collect();
                found.inspect(|found| self.check_search(view, found, &ranked));
                ranked
            }
        }
    }

    /// Blames a rule if the search has `found` other requests than were `ranked` first.
    fn check_search(&self, view: &View, found: &[RequestId], ranked: &[RequestId]) {
        let Some((&found, &ranked)) = found.iter().zip(ranked).find(|(one, other)| one != other)
        else {
            return;
        };
        let rule = self.prefers(view, &view.jobs[ranked], &view.jobs[found]);
        if let Some(rule) = rule.or_else(|| self.ranker(0)) {
            self.accuse(rule, Offence::Malformed("a key or a condition breaks its `basis`"));
        }
    }

    fn search(&self, groups: &Groups, view: &View, count: usize) -> Vec<RequestId> {
        let with_floor = |group| (self.floor(view, group), group);
        let mut open: BTreeMap<_, _> = groups.all().map(with_floor).into_iter().collect();
        let mut found = Vec::with_capacity(count);
        while found.len() < count
            && let Some((_, group)) = open.pop_first()
        {
            match group.halves() {
                Some(halves) => open.extend(halves.iter().map(with_floor)),
                None => found.push(group.earliest()),
            }
        }
        found
    }

    /// The floor of `group`: a key for each rule that ranks, and last its earliest id.
    fn floor(&self, view: &View, group: &Group) -> Vec<u64> {
        let job = &view.jobs[group.earliest()];
        let mut floor = Floor { policy: self, view, job, keys: vec![NO_OPINION; self.columns + 1] };
        floor.keys[self.columns] = group.earliest().0;
        floor.lower(self.nodes_for(Question::Rank), group.spans());
        floor.keys
    }

    /// Appends the terms of `job` for the rules and conditions under `nodes`, in written order.
    fn list_terms(&self, nodes: &[Node], view: &View, job: &Job, terms: &mut Vec<Term>) {
        let list = |basis: &dyn Terms, terms: &mut Vec<Term>| {
            terms.extend((0..basis.count()).map(|index| basis.term(view, job, index)));
        };
        for node in nodes.iter().filter(|node| node.answers.contains(Question::Rank)) {
            let end = terms.len() + node.terms.unwrap_or(0);
            match &node.kind {
                Kind::Rule(rule) => {
                    self.call(rule, |policy| {
                        match policy.basis() {
                            Basis::Terms(basis) => list(basis, terms),
                            _ => terms.push(Term(self.serve_key(rule, view, job))),
                        }
                        Some(())
                    });
                }
                Kind::When(nodes, condition) => {
                    let may_hold = self.call_condition(nodes, || match condition.basis() {
                        Basis::Terms(basis) => {
                            list(basis, terms);
                            true
                        }
                        _ => {
                            let holds = condition.holds(view, job);
                            terms.push(Term(holds.into()));
                            holds
                        }
                    });
                    if may_hold == Some(true) {
                        self.list_terms(nodes, view, job, terms);
                    }
                }
                Kind::OrElse(first, second) => {
                    self.list_terms(first, view, job, terms);
                    self.list_terms(second, view, job, terms);
                }
            }
            // The rules that can't be reached for this request get terms of zero.
            terms.resize(end, Term::default());
        }
    }

    fn serve_key(&self, rule: &Rule, view: &View, job: &Job) -> u64 {
        let key = self.call(rule, |policy| policy.rank(view, job, Purpose::Serve));
        key.map_or(NO_OPINION, |key| self.checked_key(rule, key))
    }
}

/// A group's floor while it is being worked out.
struct Floor<'a> {
    policy: &'a Evaluator,
    view: &'a View,
    /// One of the group's requests. It answers for all of them where they have the same terms.
    job: &'a Job,
    keys: Vec<u64>,
}

/// For which of a group's requests a condition holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    ForNone,
    ForAll,
    Perhaps,
    /// It holds for some, and the others have no terms for the rules under it.
    WithoutTerms,
}

impl Floor<'_> {
    /// Sets the keys of the rules under `nodes`, whose terms have `spans`. Returns whether it is
    /// certain that one of those rules has an opinion on every request, which `or_else` needs to know.
    fn lower(&mut self, nodes: &[Node], mut spans: &[Span]) -> bool {
        let mut answered = false;
        for node in nodes.iter().filter(|node| node.answers.contains(Question::Rank)) {
            let own = spans.split_off(..node.terms.unwrap_or(0)).unwrap_or_default();
            answered |= match &node.kind {
                Kind::Rule(rule) => self.lower_rule(rule, own),
                Kind::When(nodes, condition) => {
                    let (own, inner) = own.split_at(own.len() - Node::terms_of(nodes).unwrap_or(0));
                    match self.policy.call_condition(nodes, || self.holds(&**condition, own)) {
                        None | Some(Holds::ForNone) => false,
                        Some(Holds::WithoutTerms) => {
                            self.give_up(nodes);
                            false
                        }
                        Some(holds) => self.lower(nodes, inner) && holds == Holds::ForAll,
                    }
                }
                Kind::OrElse(first, second) => {
                    let (before, after) = own.split_at(Node::terms_of(first).unwrap_or(0));
                    self.lower(first, before) || self.lower(second, after)
                }
            };
        }
        answered
    }

    fn lower_rule(&mut self, rule: &Rule, spans: &[Span]) -> bool {
        let known = self.policy.call(rule, |policy| match (policy.basis(), spans) {
            (Basis::Job, [key]) => Some((key.low.0, key.high.0 != NO_OPINION)),
            (Basis::Terms(terms), _) if !spans.iter().all(Span::is_point) => {
                let least = *terms.bounds(self.view, spans).start();
                Some((if least.is_nan() { UNKNOWN } else { sortable(least) }, false))
            }
            _ => None,
        });
        let (key, answered) = known.unwrap_or_else(|| {
            let key = self.policy.serve_key(rule, self.view, self.job);
            (key, key != NO_OPINION)
        });
        self.keys[rule.column] = key;
        answered
    }

    fn holds(&self, condition: &dyn Condition, spans: &[Span]) -> Holds {
        let for_all = |holds| if holds { Holds::ForAll } else { Holds::ForNone };
        let are_alike = spans.iter().all(Span::is_point);
        match condition.basis() {
            Basis::Terms(_) if are_alike => for_all(condition.holds(self.view, self.job)),
            Basis::Terms(terms) => match terms.bounds(self.view, spans).into_inner() {
                (low, high) if low > 0.0 || high < 1.0 => for_all(low > 0.0),
                _ => Holds::Perhaps,
            },
            _ if are_alike => for_all(spans.iter().all(|span| span.low == Term(1))),
            _ => Holds::WithoutTerms,
        }
    }

    /// Lowers the keys of the rules under `nodes` as far as they go.
    fn give_up(&mut self, nodes: &[Node]) {
        for rule in leaves(nodes).into_iter().filter(|it| it.answers.contains(Question::Rank)) {
            self.keys[rule.column] = UNKNOWN;
        }
    }
}
