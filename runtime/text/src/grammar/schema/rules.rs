//! Builds the rules of a schema's grammar. A rule stands for the values that fit one set of nodes,
//! and is built once however often that set occurs, so a recursive schema has finitely many.

use std::collections::HashMap;

use super::case::Case;
use super::node::{
    ANY, ARRAY, BOOLEAN, Count, Fault, Id, NULL, NUMBER, Nodes, OBJECT, STRING, Types, fault,
};
use super::object::Object;
use super::{number, overlap, string};
use crate::grammar::Lark;

/// The most rules in a schema's grammar.
const MOST_RULES: usize = 20_000;

/// A rule's index. The first rule is that of the whole answer.
pub(super) type RuleId = usize;

/// The alternative forms of one value.
pub(super) struct Rule {
    /// The node to blame if no value fits.
    pub node: Id,
    pub productions: Vec<Production>,
}

/// One form of a value.
pub(super) enum Production {
    /// No value of this form fits, for this reason.
    Empty(Fault),
    /// The definition of a Lark terminal.
    Terminal(String),
    /// A `%json` for llguidance to translate.
    Json(String),
    /// An array whose first items fit `prefix`, and whose other items fit `rest`.
    Array {
        prefix: Vec<RuleId>,
        rest: RuleId,
        count: Count,
    },
    Object(Object),
}

/// Builds the rules for the values that fit `root`.
pub(super) fn of(nodes: &Nodes<'_>, root: Id) -> Result<Vec<Rule>, Fault> {
    let (rules, pending) = (Vec::new(), Vec::new());
    let (by_members, by_terminal) = (HashMap::new(), HashMap::new());
    let mut builder = Builder { nodes, rules, pending, by_members, by_terminal };
    builder.rule(&[root])?;
    while let Some(pending) = builder.pending.pop() {
        let before = builder.pending.len();
        builder.build(pending)?;
        // Faults are then found in the order in which the schema is written.
        builder.pending[before..].reverse();
    }
    Ok(builder.rules)
}

/// The state of [`of`].
pub(super) struct Builder<'n, 'a> {
    nodes: &'n Nodes<'a>,
    rules: Vec<Rule>,
    pending: Vec<Pending<'n, 'a>>,
    by_members: HashMap<(Vec<Id>, Types), RuleId>,
    by_terminal: HashMap<String, RuleId>,
}

/// A rule that has an id, and has no productions yet.
struct Pending<'n, 'a> {
    rule: RuleId,
    case: Case<'n, 'a>,
    types: Types,
    /// Whether the rule is that of a single subschema. Several may rule each other out on purpose,
    /// but one that rules itself out is a mistake, even where its value is optional.
    is_single: bool,
}

impl<'n, 'a> Builder<'n, 'a> {
    /// The rule for the values that fit every node of `set`.
    pub fn rule(&mut self, set: &[Id]) -> Result<RuleId, Fault> {
        self.rule_among(set, ANY)
    }

    /// The rule for the names of properties that fit every node of `set`.
    pub fn name_rule(&mut self, set: &[Id]) -> Result<RuleId, Fault> {
        self.rule_among(set, STRING)
    }

    fn rule_among(&mut self, set: &[Id], types: Types) -> Result<RuleId, Fault> {
        let case = Case::of(self.nodes, set)?;
        let key = (case.members.clone(), types);
        if let Some(&rule) = self.by_members.get(&key) {
            return Ok(rule);
        }
        let rule = self.add(case.members.first().copied().unwrap_or(0), Vec::new())?;
        self.by_members.insert(key, rule);
        self.pending.push(Pending { rule, case, types, is_single: set.len() == 1 });
        Ok(rule)
    }

    /// The rule that is just this Lark terminal.
    pub fn terminal(&mut self, case: &Case<'_, '_>, terminal: String) -> Result<RuleId, Fault> {
        self.nodes.spend(case.last(), terminal.len())?;
        if let Some(&rule) = self.by_terminal.get(&terminal) {
            return Ok(rule);
        }
        let rule = self.add(case.last(), vec![Production::Terminal(terminal.clone())])?;
        self.by_terminal.insert(terminal, rule);
        Ok(rule)
    }

    fn add(&mut self, node: Id, productions: Vec<Production>) -> Result<RuleId, Fault> {
        if self.rules.len() == MOST_RULES {
            return Err(fault(node, "", format!("the schema needs more than {MOST_RULES} rules")));
        }
        self.rules.push(Rule { node, productions });
        Ok(self.rules.len() - 1)
    }

    fn build(
        &mut self,
        Pending { rule, case, types, is_single }: Pending<'n, 'a>,
    ) -> Result<(), Fault> {
        let is_false = case.each().any(|(_, node)| node.banned == ANY);
        let mut productions = Vec::new();
        for case in case.split(0)? {
            let types = if types == ANY { case.meant_types() } else { types & case.types() };
            let forms = self.productions(&case, types)?;
            if forms.iter().any(|form| !matches!(form, Production::Empty(_))) {
                overlap::check(&case, types)?;
            }
            for form in &forms {
                if let Production::Terminal(text) | Production::Json(text) = form {
                    self.nodes.spend(case.last(), text.len() / 2)?;
                }
            }
            productions.extend(forms);
        }
        let is_empty = |form: &Production| matches!(form, Production::Empty(_));
        match productions.first() {
            Some(Production::Empty(fault))
                if is_single && !is_false && productions.iter().all(is_empty) =>
            {
                return Err(fault.clone());
            }
            _ => self.rules[rule].productions = productions,
        }
        Ok(())
    }

    /// The forms of the values that fit `case` and have one of `types`.
    fn productions(&mut self, case: &Case<'n, 'a>, types: Types) -> Result<Vec<Production>, Fault> {
        let empty = |cause| Ok(vec![Production::Empty(fault(case.last(), "", cause))]);
        if let Some(mut constants) = case.constants()? {
            constants.retain(|text| types != STRING || text.starts_with('"'));
            let literals: Vec<_> = constants.into_iter().map(Lark::literal).collect();
            return match literals.is_empty() {
                true => empty("no value fits both it and the other keywords"),
                false => Ok(vec![Production::Terminal(literals.join(" | "))]),
            };
        }
        if types == 0 {
            return empty("it allows no type of value here");
        }
        let mut productions = Vec::new();
        for kind in [OBJECT, ARRAY, STRING, NUMBER, BOOLEAN, NULL] {
            productions.push(match kind {
                _ if types & kind == 0 => continue,
                OBJECT => self.object(case)?,
                ARRAY => self.array(case)?,
                STRING => string::production(case)?,
                NUMBER => number::production(case)?,
                BOOLEAN => Production::Terminal(r#""true" | "false""#.into()),
                _ => Production::Terminal(r#""null""#.into()),
            });
        }
        Ok(productions)
    }

    fn array(&mut self, case: &Case<'n, 'a>) -> Result<Production, Fault> {
        let count = match case.count("minItems", |node| node.item_count) {
            Ok(count) => count,
            Err(fault) => return Ok(Production::Empty(fault)),
        };
        let listed = case.each().map(|(_, node)| node.prefix.len()).max().unwrap_or(0);
        self.nodes.spend(case.last(), listed * case.members.len())?;
        let prefix =
            (0..listed).map(|index| self.rule(&case.item(index))).collect::<Result<_, _>>()?;
        let rest = case.item(listed);
        // As with properties, a tuple gets further items only where the schema asks for them.
        let is_tuple = listed > 0 && rest.is_empty() && count.least <= listed;
        let most = if is_tuple {
            Some(count.most.map_or(listed, |it| it.min(listed)))
        } else {
            count.most
        };
        Ok(Production::Array { prefix, rest: self.rule(&rest)?, count: Count { most, ..count } })
    }
}
