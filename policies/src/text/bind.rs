//! Binding: turns a parsed script into rules, and rejects rules that can never be reached.

use std::path::Path;

use laneway_core::{Compose, Question, Rules, Share, Threshold};

use super::basis::Expression;
use super::claim::Claim;
use super::node::Node;
use super::reach::{Reach, Settler, Topic};
use super::syntax::{Call, Clause, Expr, Line, Name};
use super::typing::Typed;
use super::unit::Type;
use super::{Argument, Arguments, LoadError, Mistake, Registry, Script, Source};
use crate::{PRESETS, promises};

impl Registry {
    /// Builds the preset with this name, or else the policy in the file at this path.
    pub fn load(&self, name_or_path: impl AsRef<Path>) -> Result<Rules, LoadError> {
        self.build(&Source::open(name_or_path)?)
    }

    /// Builds a policy from its text.
    pub fn build(&self, source: &Source) -> Result<Rules, LoadError> {
        let script = Script::parse(source)?;
        if script.lines.is_empty() {
            let mistake = Mistake::new((0..0).into(), "this policy has no rules");
            return Err(mistake
                .help("write one to a line, or the name of a preset")
                .within(source));
        }
        let reach = &mut Reach::new();
        let mut binder = Binder { registry: self, source, reach, is_preset: false };
        binder.script(&script, &Claim::all([])).map_err(|mistake| mistake.within(source))
    }
}

/// Builds the rules of one script. Each method's `within` parameter is the conjunction of all the
/// `when` conditions that enclose the clause.
struct Binder<'a> {
    registry: &'a Registry,
    source: &'a Source,
    reach: &'a mut Reach,
    /// Whether the script is a preset that another policy includes. Unreachable rules are allowed
    /// there, because the including policy may be overriding them on purpose.
    is_preset: bool,
}

impl Binder<'_> {
    fn script(&mut self, script: &Script, within: &Claim) -> Result<Rules, Mistake> {
        let (mut rules, copy) = (Rules::default(), script.clone());
        rules.add_thresholds(move || copy.thresholds());
        script.lines.iter().try_fold(rules, |rules, line| match line {
            Line::Clause(clause) => Ok(rules.and(self.clause(clause, within)?)),
            Line::Expect { measure, bound, condition } => {
                let bound = promise(measure, bound)?;
                Ok(rules.expect(match condition {
                    Some(condition) => bound.when(self.condition(condition, within)?.0),
                    None => bound,
                }))
            }
        })
    }

    fn clause(&mut self, clause: &Clause, within: &Claim) -> Result<Rules, Mistake> {
        match clause {
            Clause::Rule(call) => self.rule(call, within),
            Clause::Block(clauses) | Clause::And(clauses) => clauses
                .iter()
                .try_fold(Rules::default(), |rules, it| Ok(rules.and(self.clause(it, within)?))),
            Clause::When(clause, condition) => {
                let (node, within) = self.condition(condition, within)?;
                let rules = self.clause(clause, &within)?;
                match &**clause {
                    Clause::Rule(call) if answers_only(&rules, Question::Reserve) => {
                        let message = format!("`{}` can't have a `when`", call.name.text);
                        Err(Mistake::new(condition.span, message)
                            .help("the upload ring is sized once, for all requests: remove this"))
                    }
                    _ if node.reads_tool() && !rules.answers().contains(Question::Retain) => {
                        let message = "a tool call is known only once the answer has finished";
                        Err(Mistake::new(condition.span, message)
                            .help("only a rule that retains pages is asked then: remove this"))
                    }
                    _ => Ok(rules.when(Expression::new(node))),
                }
            }
            Clause::OrElse(clauses) => {
                self.reach.open();
                let mut parts = Vec::new();
                for clause in clauses {
                    parts.push(self.clause(clause, within)?);
                    self.reach.fall_back();
                }
                self.reach.close();
                Ok(or_else_chain(parts))
            }
        }
    }

    fn condition(&mut self, condition: &Expr, within: &Claim) -> Result<(Node, Claim), Mistake> {
        let node = Typed::of(condition)?.require(Type::Truth)?;
        let claim = Claim::all([within.clone(), Claim::of(condition)]);
        if !self.is_preset && self.reach.is_impossible(&claim) {
            return Err(Mistake::new(condition.span, "this line can never be reached")
                .help("here, this condition never holds"));
        }
        Ok((node, claim))
    }

    fn rule(&mut self, call: &Call, within: &Claim) -> Result<Rules, Mistake> {
        let Some(entry) = self.registry.rules.get(&call.name.text) else {
            return self.preset(call, within);
        };
        let mut arguments = Arguments::new(call)?;
        let mut rules = (entry.make)(&mut arguments)?;
        // A rule whose argument can evaluate to NaN sometimes has no opinion, so it doesn't make
        // later rules unreachable.
        let settles = entry.settles.filter(|_| !arguments.may_be_nan());
        let threshold =
            Threshold { name: call.to_string().into(), marks: arguments.finish()?, test: None };
        rules.add_thresholds(move || vec![threshold.clone()]);

        let file = Path::new(self.source.name()).file_name().unwrap_or_default().display();
        let name = format!("{call} at {file}:{}", self.source.position(call.name.span.start).0);
        let topic = entry.settles.or(answers_only(&rules, Question::Split).then_some(Topic::Split));
        if let Some(topic) = topic.filter(|_| !self.is_preset)
            && let Some(earlier) = self.reach.shadow(topic, within)
        {
            let message = format!("`{}` can never be reached", call.name.text);
            return Err(Mistake::new(call.name.span, message)
                .help(format!("{earlier} answers first: narrow it with `when`, or remove one")));
        }
        if rules.answers().contains(Question::Share) && topic != Some(Topic::Share(Share::Beside)) {
            self.reach.add_mixer();
        }
        if let Some(topic) = settles {
            self.reach.add(Settler { topic, condition: within.clone(), name: name.clone() });
        }
        Ok(rules.named(name))
    }

    /// Builds all the rules of the preset that `call` names.
    fn preset(&mut self, call: &Call, within: &Claim) -> Result<Rules, Mistake> {
        let Some(source) = Source::preset(&call.name.text) else {
            let known = self.registry.names().chain(PRESETS.iter().copied());
            return Err(Mistake::unknown("rule", &call.name, known));
        };
        Arguments::new(call)?.finish()?;
        let mut binder =
            Binder { registry: self.registry, source: &source, reach: self.reach, is_preset: true };
        // A preset fails to build only if the registry has replaced one of the built-in rules that
        // it uses.
        let rules = Script::parse(&source)
            .and_then(|script| binder.script(&script, within).map_err(|it| it.within(&source)));
        rules.map_err(|error| {
            let cause = error.to_string().lines().take(1).collect::<String>();
            Mistake::new(call.name.span, "this preset can't be built").help(cause)
        })
    }
}

/// Builds the promise `expect measure <= bound`.
fn promise(measure: &Name, bound: &Expr) -> Result<promises::Bound, Mistake> {
    let known = ["longest_pause", "longest_gap", "first_token", "preemptions", "passed_over"];
    let most = Typed::of(bound);
    Ok(match measure.text.as_str() {
        "longest_pause" => promises::longest_pause(Argument::read(most?)?),
        "longest_gap" => promises::longest_gap(Argument::read(most?)?),
        "first_token" => promises::first_token(Argument::read(most?)?),
        "preemptions" => promises::preemptions(Argument::read(most?)?),
        "passed_over" => promises::passed_over(Argument::read(most?)?),
        _ => return Err(Mistake::unknown("promise", measure, known)),
    })
}

/// Whether `question` is the only one on which `rules` can have an opinion.
fn answers_only(rules: &Rules, question: Question) -> bool {
    rules.answers().iter().filter(|&asked| asked != Question::Observe).eq([question])
}

/// Joins `parts` with `or_else`, in order. The operator is associative, so a balanced tree gives
/// the same answers as a chain and keeps the recursion shallow.
fn or_else_chain(mut parts: Vec<Rules>) -> Rules {
    if parts.len() <= 1 {
        return parts.pop().unwrap_or_default();
    }
    let second = parts.split_off(parts.len() / 2);
    or_else_chain(parts).or_else(or_else_chain(second))
}
