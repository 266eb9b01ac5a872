//! Putting a question to a policy's rules, containing their panics, and merging their answers.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::advice::{Verdict, least};
use super::compose::{Kind, Node, Rule, each_rule, leaves};
use super::groups::Groups;
use super::influence::{Influence, unless_it_panics};
use crate::{
    Admit, Advice, Boundary, Bytes, Cut, Displace, Draft, Ejection, Event, Job, Landmark, Limit,
    Occasion, Offence, Opinion, Pace, Pause, Policy, Question, Rows, Rules, Share, View,
    panic_message,
};

/// An installed policy. After its first offence, such as a panic or a malformed answer, it has no
/// opinions, like the default policy that is about to replace it.
pub(crate) struct Evaluator {
    rules: Rules,
    /// For each question, the range of the policy's top-level nodes that must be asked: from the
    /// first node that answers it to the last that does.
    spans: Vec<Range<usize>>,
    pub(super) columns: usize,
    /// The waiting requests by their terms, unless a rule's key may depend on anything.
    pub(super) groups: Option<Groups>,
    offence: OnceCell<Ejection>,
    /// The opinions given since the last event, if observers asked for explanations.
    opinions: Option<RefCell<Vec<Opinion>>>,
    influence: Option<Influence>,
}

/// The merged answer to a question, and the rule that decided it.
pub(crate) struct Answer<'a, A> {
    pub(crate) advice: A,
    pub(crate) rule: &'a Arc<str>,
}

impl Evaluator {
    pub(crate) fn new(mut rules: Rules, explain: bool) -> Self {
        let columns = rules.number();
        let span = |&question: &Question| {
            let answers = |node: &Node| node.answers.contains(question);
            let first = rules.nodes.iter().position(answers).unwrap_or(0);
            first..rules.nodes.iter().rposition(answers).map_or(0, |last| last + 1)
        };
        let spans = Question::ALL.iter().map(span).collect();
        let opinions = explain.then(RefCell::default);
        let influence = rules.changes.take().map(Influence::new);
        let groups = Node::terms_of(&rules.nodes).map(|_| Groups::default());
        Self { rules, spans, columns, groups, offence: OnceCell::new(), opinions, influence }
    }

    /// Counts which rules change a decision, if the test kit has asked for that. `decide` must make
    /// the decision without acting on it. In an ordinary engine it is never called.
    #[inline]
    pub(crate) fn count_influence<T: PartialEq>(&self, decide: impl Fn() -> T) {
        if let Some(influence) = &self.influence
            && self.offence().is_none()
        {
            influence.count(decide);
        }
    }

    /// Whether observers or the test kit want to hear each rule's opinion on every waiting request.
    pub(super) fn is_watched(&self) -> bool {
        self.opinions.is_some() || self.influence.is_some()
    }

    pub(super) fn nodes_for(&self, question: Question) -> &[Node] {
        &self.rules.nodes[self.spans[question as usize].clone()]
    }

    fn repetition(&self) -> Option<&Influence> {
        self.influence.as_ref().filter(|influence| influence.is_repeating())
    }

    pub(crate) fn admit(&self, view: &View, job: &Job) -> Option<Answer<'_, Admit>> {
        let ask = |policy: &dyn Policy| {
            let Admit { verdict, review, until } = policy.admit(view, job)?;
            let is_due = review.is_some_and(|time| time <= view.now);
            let verdict = match verdict {
                Verdict::Defer if is_due => Verdict::Start,
                Verdict::Refuse(_) if job.has_run => Verdict::Start,
                verdict => verdict,
            };
            Some(Admit {
                verdict,
                review: review.filter(|_| !is_due),
                until: until.filter(|_| !is_due),
            })
        };
        self.ask(Question::Admit, view, job, ask, Advice::Admit, |merged, next| {
            merged.review = least(merged.review, next.review);
            merged.until = merged.until.max(next.until);
            raise(&mut merged.verdict, next.verdict)
        })
    }

    pub(crate) fn displace(
        &self,
        view: &View,
        job: &Job,
        holder: &Job,
    ) -> Option<Answer<'_, Displace>> {
        let ask = |policy: &dyn Policy| policy.displace(view, job, holder);
        self.ask(Question::Displace, view, job, ask, Advice::Displace, lower)
    }

    pub(crate) fn retain(&self, view: &View, job: &Job) -> Option<Duration> {
        let ask = |policy: &dyn Policy| policy.retain(view, job);
        Some(self.ask(Question::Retain, view, job, ask, Advice::Retain, raise)?.advice)
    }

    /// Whether `job` should leave a snapshot at `boundary`. With no opinion, it leaves those that a
    /// next turn and a follower need.
    pub(crate) fn wants_snapshot(&self, view: &View, job: &Job, boundary: Boundary) -> bool {
        let ask = |policy: &dyn Policy| policy.snapshot(view, job, boundary);
        let report = |takes| Advice::Snapshot(boundary, takes);
        match self.ask(Question::Snapshot, view, job, ask, report, lower) {
            Some(answer) => answer.advice,
            None => matches!(boundary.landmark, Some(Landmark::Prompt | Landmark::Branch)),
        }
    }

    /// The rule that keeps `job` out of `draft`, if one does.
    #[inline]
    pub(crate) fn bars(&self, view: &View, job: &Job, draft: &Draft<'_>) -> Option<&Arc<str>> {
        let ask = |policy: &dyn Policy| policy.join(view, job, draft);
        let answer = self.ask(Question::Join, view, job, ask, Advice::Join, lower)?;
        (!answer.advice).then_some(answer.rule)
    }

    pub(crate) fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Answer<'_, Limit>> {
        let ask = |policy: &dyn Policy| policy.limit(view, draft);
        self.ask(Question::Limit, view, draft.primary()?, ask, Advice::Limit, |merged, next| {
            let before = std::mem::replace(merged, merged.min(next));
            merged.rows != before.rows
        })
    }

    pub(crate) fn pace(&self, view: &View, draft: &Draft<'_>) -> Option<Answer<'_, Pace>> {
        let ask = |policy: &dyn Policy| policy.pace(view, draft);
        self.ask(Question::Pace, view, draft.primary()?, ask, Advice::Pace, first)
    }

    pub(crate) fn share(&self, view: &View, read: &Job) -> Option<Answer<'_, Share>> {
        let ask = |policy: &dyn Policy| policy.share(view, read);
        self.ask(Question::Share, view, read, ask, Advice::Share, first)
    }

    pub(crate) fn split(&self, view: &View, read: &Job, limit: Rows) -> Option<Answer<'_, Cut>> {
        let ask = |policy: &dyn Policy| policy.split(view, read, limit);
        let answer = self.ask(Question::Split, view, read, ask, Advice::Split, first)?;
        if answer.advice.rows == Rows::ZERO || answer.advice.layers == Some(0) {
            self.accuse(answer.rule, Offence::Malformed("split gave a chunk of no rows or layers"));
            return None;
        }
        Some(answer)
    }

    pub(crate) fn pause(
        &self,
        view: &View,
        read: &Job,
        occasion: Occasion<'_>,
    ) -> Option<Answer<'_, Pause>> {
        let ask = |policy: &dyn Policy| policy.pause(view, read, occasion);
        self.ask(Question::Pause, view, read, ask, Advice::Pause, raise)
    }

    pub(crate) fn reserve(&self, view: &View, stage: usize) -> Option<Answer<'_, Bytes>> {
        let rules = leaves(&self.rules.nodes).into_iter();
        let asked = rules.filter(|rule| rule.answers.contains(Question::Reserve));
        let sizes = asked.filter_map(|rule| {
            let size = self.call(rule, |policy| policy.reserve(&view.capabilities, stage))?;
            self.record(rule, None, || Advice::Reserve(size));
            Some(Answer { advice: size, rule: &rule.name })
        });
        sizes.max_by_key(|answer| answer.advice)
    }

    /// Tells `event` to every rule and promise. Returns the name of each promise that the event
    /// breaks, with a description of what went wrong.
    pub(crate) fn observe(&mut self, view: &View, event: &Event<'_>) -> Vec<(Arc<str>, String)> {
        let offence = &self.offence;
        let observers = self.spans[Question::Observe as usize].clone();
        each_rule(&mut self.rules.nodes[observers], &mut |rule| {
            if rule.answers.contains(Question::Observe) {
                contain(offence, || rule.name.clone(), || rule.policy.observe(view, event));
            }
        });
        let broken = self.rules.promises.iter_mut().filter_map(|(name, promise)| {
            let how = contain(offence, || name.clone(), || promise.check(view, event))??.err()?;
            Some((name.clone(), how))
        });
        broken.collect()
    }

    /// Records an offence by `rule`, unless the policy has already committed one.
    #[cold]
    pub(crate) fn accuse(&self, rule: &Arc<str>, offence: Offence) {
        if self.repetition().is_none() {
            self.offence.get_or_init(|| Ejection { rule: rule.clone(), offence });
        }
    }

    pub(crate) fn offence(&self) -> Option<&Ejection> {
        self.offence.get()
    }

    pub(crate) fn take_opinions(&mut self) -> Vec<Opinion> {
        self.opinions.as_mut().map(|opinions| opinions.take()).unwrap_or_default()
    }

    /// Asks the rules and merges their answers. `merge` returns whether the new answer prevailed,
    /// in which case its rule is named as the one that decided.
    fn ask<A: Clone>(
        &self,
        question: Question,
        view: &View,
        job: &Job,
        ask: impl Fn(&dyn Policy) -> Option<A>,
        report: impl Fn(A) -> Advice,
        merge: impl Fn(&mut A, A) -> bool,
    ) -> Option<Answer<'_, A>> {
        let mut answer: Option<Answer<'_, A>> = None;
        self.walk(self.nodes_for(question), question, view, job, &mut |rule| {
            let Some(advice) = self.call(rule, &ask) else { return false };
            self.record(rule, Some(job), || report(advice.clone()));
            match &mut answer {
                None => answer = Some(Answer { advice, rule: &rule.name }),
                Some(answer) => {
                    if merge(&mut answer.advice, advice) {
                        answer.rule = &rule.name;
                    }
                }
            }
            true
        });
        answer
    }

    /// For each of `jobs`, calls `ask` with every rule that `question` reaches for that job, and
    /// with the job's index. It goes rule by rule, which is quicker for a long queue than going
    /// request by request.
    pub(super) fn visit_each(
        &self,
        question: Question,
        view: &View,
        jobs: &[&Job],
        mut ask: impl FnMut(&Rule, usize) -> bool,
    ) {
        for node in self.nodes_for(question).iter().filter(|node| node.answers.contains(question)) {
            let nodes = std::slice::from_ref(node);
            match &node.kind {
                Kind::Rule(rule) => (0..jobs.len()).for_each(|at| _ = ask(rule, at)),
                _ => jobs.iter().enumerate().for_each(|(at, job)| {
                    self.walk(nodes, question, view, job, &mut |rule| ask(rule, at));
                }),
            }
        }
    }

    /// Calls `ask` on each rule under `nodes` that `question` reaches for `job`. `ask` must return
    /// whether the rule had an opinion, which `or_else` needs to know. Returns whether any rule had
    /// one.
    fn walk<'a>(
        &self,
        nodes: &'a [Node],
        question: Question,
        view: &View,
        job: &Job,
        ask: &mut impl FnMut(&'a Rule) -> bool,
    ) -> bool {
        let mut answered = false;
        for node in nodes.iter().filter(|node| node.answers.contains(question)) {
            answered |= match &node.kind {
                Kind::Rule(rule) => ask(rule),
                Kind::When(nodes, condition) => {
                    let holds = self.call_condition(nodes, || condition.holds(view, job));
                    holds == Some(true) && self.walk(nodes, question, view, job, ask)
                }
                Kind::OrElse(first, second) => {
                    self.walk(first, question, view, job, ask)
                        || self.walk(second, question, view, job, ask)
                }
            };
        }
        answered
    }

    pub(super) fn call<A>(
        &self,
        rule: &Rule,
        ask: impl FnOnce(&dyn Policy) -> Option<A>,
    ) -> Option<A> {
        let ask = || ask(&*rule.policy);
        match self.repetition() {
            None => contain(&self.offence, || rule.name.clone(), ask).flatten(),
            Some(influence) => influence.hear(rule.index, ask),
        }
    }

    /// Runs `ask`, which calls the condition on `nodes`, and contains its panic.
    pub(super) fn call_condition<A>(&self, nodes: &[Node], ask: impl FnOnce() -> A) -> Option<A> {
        let name = || format!("the condition on {}", leaves(nodes)[0].name).into();
        match self.repetition() {
            None => contain(&self.offence, name, ask),
            Some(_) => unless_it_panics(ask),
        }
    }

    /// Keeps a rule's opinion for observers, if they have asked for explanations.
    #[inline]
    pub(super) fn record(&self, rule: &Rule, job: Option<&Job>, advice: impl FnOnce() -> Advice) {
        if let Some(opinions) = &self.opinions
            && self.repetition().is_none()
        {
            keep(opinions, rule, job, advice());
        }
    }

    /// The name of the rule at index `column` among the rules that answer `rank`.
    pub(super) fn ranker(&self, column: usize) -> Option<&Arc<str>> {
        let rules = leaves(&self.rules.nodes).into_iter();
        let mut rankers = rules.filter(|rule| rule.answers.contains(Question::Rank));
        rankers.nth(column).map(|rule| &rule.name)
    }
}

impl Drop for Evaluator {
    /// Drops the rules and catches any panic, since a rule that has panicked may do so again when
    /// it is dropped.
    fn drop(&mut self) {
        let rules = std::mem::take(&mut self.rules);
        let _ = catch_unwind(AssertUnwindSafe(|| drop(rules)));
    }
}

/// Runs a user's code, and turns its panic into an offence. No rule is called after an offence, so
/// state that the panic left broken is never used.
fn contain<T>(
    offence: &OnceCell<Ejection>,
    name: impl FnOnce() -> Arc<str>,
    run: impl FnOnce() -> T,
) -> Option<T> {
    if offence.get().is_some() {
        return None;
    }
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| eject(offence, name(), panic)).ok()
}

// `eject` and `keep` are marked cold, so that the loop that ranks a long queue stays small enough
// to inline.

#[cold]
fn eject(offence: &OnceCell<Ejection>, rule: Arc<str>, panic: Box<dyn Any + Send>) {
    let message = panic_message(&*panic).to_owned();
    offence.get_or_init(|| Ejection { rule, offence: Offence::Panicked(message) });
}

#[cold]
fn keep(opinions: &RefCell<Vec<Opinion>>, rule: &Rule, job: Option<&Job>, advice: Advice) {
    let (request, index) = (job.map(|job| job.id), rule.index);
    opinions.borrow_mut().push(Opinion { rule: rule.name.clone(), index, request, advice });
}

fn raise<A: Ord>(merged: &mut A, next: A) -> bool {
    (next > *merged).then(|| *merged = next).is_some()
}

fn lower<A: Ord>(merged: &mut A, next: A) -> bool {
    (next < *merged).then(|| *merged = next).is_some()
}

fn first<A>(_: &mut A, _: A) -> bool {
    false
}
