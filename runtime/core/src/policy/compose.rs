//! Rules combined into a policy.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::{Basis, Event, Job, Policy, Question, Questions, Threshold, View};

/// A test that switches rules on, in [`Compose::when`]. Closures implement this trait.
pub trait Condition: Send + 'static {
    /// Whether the condition holds for `job`: the request that a question is about, or a draft's
    /// first request.
    fn holds(&self, view: &View, job: &Job) -> bool;

    /// What the condition depends on, as [`Policy::basis`] says of a key. It matters only for a
    /// condition on a rule that ranks.
    fn basis(&self) -> Basis<'_> {
        Basis::Anything
    }
}

impl<F: Fn(&View, &Job) -> bool + Send + 'static> Condition for F {
    fn holds(&self, view: &View, job: &Job) -> bool {
        self(view, job)
    }
}

/// Something that a policy says will always hold, such as a bound on pauses.
///
/// A broken promise changes nothing that the engine does. It is reported as [`Event::Broken`].
pub trait Promise: Send + 'static {
    /// The name that reports use for this promise.
    fn name(&self) -> String;

    /// Checks the promise against an event. Returns `None` if the event has no bearing on it, and
    /// otherwise whether it held or what went wrong.
    fn check(&mut self, view: &View, event: &Event<'_>) -> Option<Result<(), String>>;
}

/// A whole policy: any number of rules, and its promises.
///
/// The default has no rules. It serves first come, first served, and streams wait for reads.
#[derive(Default, derive_more::Debug)]
#[debug("Rules({:?})", self.names())]
pub struct Rules {
    pub(super) nodes: Vec<Node>,
    pub(super) promises: Vec<(Arc<str>, Box<dyn Promise>)>,
    /// Functions that each list some of the policy's thresholds. Only the test kit calls them.
    thresholds: Vec<Box<dyn Fn() -> Vec<Threshold> + Send>>,
    /// Where to count the decisions that each rule changes, if a test wants to know.
    pub(super) changes: Option<Arc<[AtomicU64]>>,
}

pub(super) struct Node {
    pub(super) answers: Questions,
    /// How many terms the node's keys and conditions depend on. `None` if one may depend on anything.
    pub(super) terms: Option<usize>,
    pub(super) kind: Kind,
}

impl Node {
    fn new(answers: Questions, kind: Kind) -> Self {
        let sum = |one: Option<usize>, other: Option<usize>| Some(one? + other?);
        let terms = match &kind {
            _ if !answers.contains(Question::Rank) => Some(0),
            Kind::Rule(rule) => rule.policy.basis().terms(),
            Kind::When(nodes, condition) => sum(condition.basis().terms(), Self::terms_of(nodes)),
            Kind::OrElse(first, second) => sum(Self::terms_of(first), Self::terms_of(second)),
        };
        Self { answers, terms, kind }
    }

    pub(super) fn terms_of(nodes: &[Self]) -> Option<usize> {
        nodes.iter().map(|node| node.terms).sum()
    }
}

pub(super) enum Kind {
    Rule(Rule),
    When(Vec<Node>, Box<dyn Condition>),
    OrElse(Vec<Node>, Vec<Node>),
}

pub(super) struct Rule {
    pub(super) name: Arc<str>,
    pub(super) answers: Questions,
    /// The rule's position among all of the policy's rules. `column` is its position among those
    /// that answer `rank`.
    pub(super) index: usize,
    pub(super) column: usize,
    pub(super) policy: Box<dyn Policy>,
}

impl Rules {
    /// The names of the rules, in written order.
    pub fn names(&self) -> Vec<Arc<str>> {
        leaves(&self.nodes).into_iter().map(|rule| rule.name.clone()).collect()
    }

    /// The questions that any of the rules answers.
    pub fn answers(&self) -> Questions {
        self.nodes.iter().fold(Questions::NONE, |all, node| all.union(node.answers))
    }

    /// Removes and returns the promises, in written order, so that a tool can wrap them and put
    /// them back.
    pub fn take_promises(&mut self) -> Vec<Box<dyn Promise>> {
        self.promises.drain(..).map(|(_, promise)| promise).collect()
    }

    /// Registers a function that lists comparisons which the rules and promises make.
    #[doc(hidden)]
    pub fn add_thresholds(&mut self, list: impl Fn() -> Vec<Threshold> + Send + 'static) {
        self.thresholds.push(Box::new(list));
    }

    /// The comparisons that the policy is known to make. The test kit tries values on both sides of
    /// each.
    #[doc(hidden)]
    pub fn thresholds(&self) -> Vec<Threshold> {
        self.thresholds.iter().flat_map(|list| list()).collect()
    }

    /// Has the scheduler repeat each decision without each rule, and add one to that rule's counter
    /// in `changes` if the result differs. This is slow, and is meant for the test kit.
    #[doc(hidden)]
    pub fn count_changes(&mut self, changes: Arc<[AtomicU64]>) {
        self.changes = Some(changes);
    }

    /// Moves `other`'s promises and thresholds into this policy, and returns its rules.
    fn absorb(&mut self, other: Self) -> Vec<Node> {
        self.promises.extend(other.promises);
        self.thresholds.extend(other.thresholds);
        other.nodes
    }

    /// Numbers the rules, and returns how many of them answer `rank`.
    pub(super) fn number(&mut self) -> usize {
        let (mut index, mut columns) = (0, 0);
        each_rule(&mut self.nodes, &mut |rule| {
            (rule.index, rule.column) = (index, columns);
            index += 1;
            columns += usize::from(rule.answers.contains(Question::Rank));
        });
        columns
    }
}

/// The rules under `nodes`, in written order.
pub(super) fn leaves(nodes: &[Node]) -> Vec<&Rule> {
    let under = nodes.iter().flat_map(|node| match &node.kind {
        Kind::Rule(rule) => vec![rule],
        Kind::When(nodes, _) => leaves(nodes),
        Kind::OrElse(first, second) => [leaves(first), leaves(second)].concat(),
    });
    under.collect()
}

pub(super) fn each_rule(nodes: &mut [Node], visit: &mut impl FnMut(&mut Rule)) {
    for node in nodes {
        match &mut node.kind {
            Kind::Rule(rule) => visit(rule),
            Kind::When(nodes, _) => each_rule(nodes, visit),
            Kind::OrElse(first, second) => {
                each_rule(first, visit);
                each_rule(second, visit);
            }
        }
    }
}

impl<P: Policy> From<P> for Rules {
    fn from(policy: P) -> Self {
        let (name, answers) = (policy.name().into(), policy.answers());
        let rule = Rule { name, answers, index: 0, column: 0, policy: Box::new(policy) };
        Self { nodes: vec![Node::new(answers, Kind::Rule(rule))], ..Self::default() }
    }
}

/// The combinators, for any [`Policy`] and for [`Rules`].
pub trait Compose: Into<Rules> {
    /// Asks both sets of rules, and merges their answers in the way that each method of `Policy`
    /// documents.
    fn and(self, other: impl Into<Rules>) -> Rules {
        let mut rules: Rules = self.into();
        let nodes = rules.absorb(other.into());
        rules.nodes.extend(nodes);
        rules
    }

    /// Asks these rules only where `condition` holds.
    fn when(self, condition: impl Condition) -> Rules {
        let rules: Rules = self.into();
        let answers = rules.answers();
        let kind = Kind::When(rules.nodes, Box::new(condition));
        Rules { nodes: vec![Node::new(answers, kind)], ..rules }
    }

    /// Asks `fallback` each question on which these rules have no opinion.
    fn or_else(self, fallback: impl Into<Rules>) -> Rules {
        let (mut rules, fallback): (Rules, Rules) = (self.into(), fallback.into());
        let answers = rules.answers().union(fallback.answers());
        let fallback = rules.absorb(fallback);
        let kind = Kind::OrElse(rules.nodes, fallback);
        Rules { nodes: vec![Node::new(answers, kind)], ..rules }
    }

    /// Adds a promise. It applies to the whole policy, even if it is put under a `when`.
    fn expect(self, promise: impl Promise) -> Rules {
        let mut rules: Rules = self.into();
        rules.promises.push((promise.name().into(), Box::new(promise)));
        rules
    }

    /// Renames each of these rules to `name`, which is how reports then refer to them.
    fn named(self, name: impl Into<Arc<str>>) -> Rules {
        let (mut rules, name): (Rules, Arc<str>) = (self.into(), name.into());
        each_rule(&mut rules.nodes, &mut |rule| rule.name = name.clone());
        rules
    }
}

impl<T: Into<Rules>> Compose for T {}
