//! The objects that fit a case.
//!
//! An object is written with its named properties in the schema's order. Other properties follow
//! only where the schema asks for them, because a model that may invent properties tends to.

use std::collections::HashSet;

use serde_json::Value;

use super::case::Case;
use super::node::{ANY, Count, Fault, Id, Node, STRING, fault};
use super::overlap;
use super::rules::{Builder, Production, RuleId};
use super::string::UNESCAPED;
use crate::grammar::Lark;

/// The most named properties of one object.
const MOST_PROPERTIES: usize = 1000;

/// The form of an object.
pub(super) struct Object {
    pub members: Vec<Member>,
    /// Whether one member must be written even though none is required.
    pub needs_a_member: bool,
}

/// One named property, or the run of other properties that ends an object.
pub(super) struct Member {
    pub name: RuleId,
    pub value: RuleId,
    pub is_required: bool,
    /// How many times it may occur. `None` is any number.
    pub most: Option<usize>,
}

/// The names that the members of `case` list or require, each once.
fn names<'a>(case: &Case<'_, 'a>) -> Vec<&'a str> {
    let listed = case.each().flat_map(|(_, node)| node.names.iter().flatten());
    let (all, mut seen) = (listed.chain(case.each().flat_map(|it| &it.1.required)), HashSet::new());
    all.copied().filter(|name| seen.insert(*name)).collect()
}

/// Whether objects of `case` get properties besides the named ones.
fn is_open(case: &Case<'_, '_>) -> bool {
    let invites = |(_, node): (Id, &Node<'_>)| {
        node.patterned.is_some() || node.additional.is_some_and(|it| case.nodes[it].banned != ANY)
    };
    let lists_none = case.each().all(|(_, node)| node.names.is_none());
    (lists_none || case.each().any(invites)) && !case.each().any(|(_, node)| node.bans_unevaluated)
}

/// Every name that an object of `case` can be written with, if there are only so many.
pub(super) fn all_names_written<'a>(case: &Case<'_, 'a>) -> Option<HashSet<&'a str>> {
    (!is_open(case)).then(|| names(case).into_iter().collect())
}

/// Whether the string `name` fits the node `id`.
fn name_fits(case: &Case<'_, '_>, id: Id, name: &str) -> Result<bool, Fault> {
    let value = Value::from(name);
    for case in Case::of(case.nodes, &[id])?.split(0)? {
        if !case.fitting(vec![(&value.to_string(), &value)])?.is_empty() {
            return overlap::check(&case, STRING).map(|()| true);
        }
    }
    Ok(false)
}

/// The nodes that apply to the value of the property `name`.
pub(super) fn property(case: &Case<'_, '_>, name: &str) -> Result<Vec<Id>, Fault> {
    let mut set = Vec::new();
    for (id, node) in case.each() {
        case.nodes.spend(id, 1 + name.len() / 64)?;
        let before = set.len();
        set.extend(node.properties.get(name));
        if let Some((names, values)) = node.patterned
            && name_fits(case, names, name)?
        {
            set.push(values);
        }
        set.extend(node.additional.filter(|_| set.len() == before));
    }
    Ok(set)
}

/// The fault, if `propertyNames` or `unevaluatedProperties` rules out the property `name`.
fn ban(case: &Case<'_, '_>, name: &str) -> Result<Option<Fault>, Fault> {
    for (id, node) in case.each() {
        if let Some(names) = node.property_names
            && !name_fits(case, names, name)?
        {
            return Ok(Some(fault(id, "propertyNames", "it rules out a required property")));
        }
        if node.bans_unevaluated && !evaluates(case, id, name)? {
            return Ok(Some(fault(
                id,
                "unevaluatedProperties",
                "it rules out a required property",
            )));
        }
    }
    Ok(None)
}

/// Whether the node `id`, or one that it applies in `case`, has a schema for the property `name`.
fn evaluates(case: &Case<'_, '_>, id: Id, name: &str) -> Result<bool, Fault> {
    let mut own = Case::of(case.nodes, &[id])?;
    let mut next = 0;
    while let Some(&member) = own.members.get(next) {
        let sides = case.chosen.iter().filter(|(union, _)| *union == member);
        own = own.and(&sides.map(|&(_, side)| side).collect::<Vec<_>>())?;
        next += 1;
    }
    Ok(!property(&own, name)?.is_empty())
}

impl<'n, 'a> Builder<'n, 'a> {
    /// The production for the objects that fit `case`.
    pub fn object(&mut self, case: &Case<'n, 'a>) -> Result<Production, Fault> {
        let count = match case.count("minProperties", |node| node.property_count) {
            Ok(count) => count,
            Err(fault) => return Ok(Production::Empty(fault)),
        };
        let names = names(case);
        if names.len() > MOST_PROPERTIES {
            let cause = format!("an object may have at most {MOST_PROPERTIES} properties");
            return Err(fault(case.last(), "properties", cause));
        }
        let required: HashSet<_> = case.each().flat_map(|(_, node)| &node.required).collect();
        case.nodes.spend(case.last(), case.each().map(|(_, node)| node.required.len()).sum())?;
        let holder = |is_it: fn(&Count) -> bool| {
            case.each().find(|(_, node)| is_it(&node.property_count)).map_or(0, |(id, _)| id)
        };
        let too_many = |cause| fault(holder(|it| it.most.is_some()), "maxProperties", cause);
        let is_full = count.most == Some(required.len());
        if count.most.is_some_and(|most| most < required.len()) {
            return Ok(Production::Empty(too_many("more properties than this are required")));
        } else if !is_full && count.most.is_some_and(|most| most < names.len()) {
            return Err(too_many("it must allow all named properties, or only the required ones"));
        } else if count.least > required.len().max(1) {
            // A grammar can't tell whether a model repeats a name.
            let cause = "it may be at most 1, or the number of required properties";
            return Err(fault(holder(|it| it.least > 1), "minProperties", cause));
        }

        let (mut members, mut quoted) = (Vec::new(), Vec::new());
        for name in &names {
            quoted.push(Lark::literal(&Value::from(*name).to_string()));
            let is_required = required.contains(name);
            match ban(case, name)? {
                Some(fault) if is_required => return Ok(Production::Empty(fault)),
                None if is_required || !is_full => {
                    let value = self.rule(&property(case, name)?)?;
                    let name = self.terminal(case, quoted[quoted.len() - 1].clone())?;
                    members.push(Member { name, value, is_required, most: Some(1) });
                }
                _ => {}
            }
        }
        let most = count.most.map(|most| most.saturating_sub(names.len()));
        if is_open(case) && most != Some(0) {
            members.extend(self.other_properties(case, &quoted, most)?);
        }
        let needs_a_member = count.least > required.len();
        Ok(Production::Object(Object { members, needs_a_member }))
    }

    /// The member for properties whose names aren't among those `quoted`.
    fn other_properties(
        &mut self,
        case: &Case<'n, 'a>,
        quoted: &[String],
        most: Option<usize>,
    ) -> Result<Option<Member>, Fault> {
        let mut names: Vec<_> = case.each().filter_map(|(_, node)| node.property_names).collect();
        names.extend(case.each().filter_map(|(_, node)| Some(node.patterned?.0)));
        let values =
            case.each().filter_map(|(_, it)| it.patterned.map(|it| it.1).or(it.additional));
        let value = self.rule(&values.collect::<Vec<_>>())?;
        let name = if quoted.is_empty() {
            self.name_rule(&names)?
        } else if Case::of(case.nodes, &names)?.each().all(|(_, node)| node.allows_any_string()) {
            // Each name has one spelling here, so that an escape can't repeat a named property.
            let any = format!(r#"/"({UNESCAPED}|\\["\\bfnrt])*"/"#);
            self.terminal(case, format!("{any} & ~({})", quoted.join(" | ")))?
        } else {
            // The named properties can't be taken out of a pattern, so they are the only ones.
            return Ok(None);
        };
        Ok(Some(Member { name, value, is_required: false, most }))
    }
}
