//! The nodes that apply to one value, once a side of each union has been chosen.

use serde_json::Value;

use super::node::{ANY, Count, Fault, Id, Node, Nodes, Types, fault, type_of};
use super::{number, string};

/// The most cases of one value.
const MOST_CASES: usize = 1000;

/// A value fits a case if it fits the keywords of every member, leaving aside their unions.
#[derive(Clone)]
pub(super) struct Case<'n, 'a> {
    pub nodes: &'n Nodes<'a>,
    /// The nodes that assert something, in the order of the schema.
    pub members: Vec<Id>,
    /// Each union among the members, with its chosen side.
    pub chosen: Vec<(Id, Id)>,
}

impl<'n, 'a> Case<'n, 'a> {
    /// The nodes of `set`, and all that they apply whichever sides are chosen.
    pub fn of(nodes: &'n Nodes<'a>, set: &[Id]) -> Result<Self, Fault> {
        Self { nodes, members: Vec::new(), chosen: Vec::new() }.and(set)
    }

    /// This case with the nodes of `set` as well.
    pub fn and(&self, set: &[Id]) -> Result<Self, Fault> {
        let (mut case, mut pending) = (self.clone(), Vec::from_iter(set.iter().rev().copied()));
        while let Some(node) = pending.pop() {
            let Node { all, required, .. } = &self.nodes[node];
            self.nodes.spend(node, 1 + all.len() + (case.members.len() + required.len()) / 4)?;
            if !case.members.contains(&node) {
                case.members.extend(self.nodes[node].asserts.then_some(node));
                pending.extend(all.iter().rev());
            }
        }
        Ok(case)
    }

    /// One case for each way of choosing a side of every union among the members from `first` on.
    pub fn split(self, first: usize) -> Result<Vec<Self>, Fault> {
        let (nodes, mut cases, mut pending) = (self.nodes, Vec::new(), vec![(self, first)]);
        while let Some((case, first)) = pending.pop() {
            let mut members = case.members.iter().enumerate().skip(first);
            let union = members.find_map(|(at, &id)| Some((at, id, nodes[id].sides.as_ref()?)));
            let Some((at, union, sides)) = union.filter(|_| case.types() != 0) else {
                cases.push(case);
                continue;
            };
            if cases.len() + pending.len() + sides.len() > MOST_CASES {
                let cause = format!("the value has more than {MOST_CASES} alternatives");
                return Err(fault(union, "", cause));
            }
            for &side in sides.iter().rev() {
                let mut next = case.and(&[side])?;
                next.chosen.push((union, side));
                pending.push((next, at + 1));
            }
        }
        Ok(cases)
    }

    /// Each member, with its id.
    pub fn each(&self) -> impl Iterator<Item = (Id, &'n Node<'a>)> + Clone {
        self.members.iter().map(|&id| (id, &self.nodes[id]))
    }

    /// The node to blame for a fault of the whole case.
    pub fn last(&self) -> Id {
        self.members.last().copied().unwrap_or(0)
    }

    /// The types that every member allows.
    pub fn types(&self) -> Types {
        self.each().fold(ANY, |types, (_, node)| types & !node.banned)
    }

    /// The types that are written. A schema that has `properties` but no `type` allows any string,
    /// but it means an object.
    pub fn meant_types(&self) -> Types {
        let hinted = self.each().fold(0, |hinted, (_, node)| hinted | node.hinted);
        let has_constants = self.each().any(|(_, node)| node.scalars.is_some());
        if self.types() == ANY && hinted != 0 && !has_constants { hinted } else { self.types() }
    }

    /// The tightest of the members' limits on a count, or the fault if no count is within them.
    /// `keyword` names the lower limit.
    pub fn count(&self, keyword: &'static str, of: fn(&Node<'_>) -> Count) -> Result<Count, Fault> {
        let least = self.each().map(|(id, node)| (of(node).least, id)).max();
        let most = self.each().filter_map(|(_, node)| of(node).most).min();
        match (least.unwrap_or_default(), most) {
            ((least, id), Some(most)) if least > most => {
                Err(fault(id, keyword, format!("{least} is more than the maximum of {most}")))
            }
            ((least, _), most) => Ok(Count { least, most }),
        }
    }

    /// The nodes that apply to the item at `index` of an array.
    pub fn item(&self, index: usize) -> Vec<Id> {
        self.each().filter_map(|(_, node)| node.prefix.get(index).copied().or(node.rest)).collect()
    }

    /// The JSON texts of the constants that fit the case, if a member allows only constants.
    pub fn constants(&self) -> Result<Option<Vec<&'n str>>, Fault> {
        let lists = self.each().filter_map(|(_, node)| node.scalars.as_ref());
        let Some(shortest) = lists.min_by_key(|list| list.len()) else { return Ok(None) };
        let values = shortest.iter().map(|(text, value)| (text.as_str(), *value));
        self.fitting(values.collect()).map(Some)
    }

    /// The texts of those of `scalars` that fit the case. Each is given with its JSON text.
    pub fn fitting<'t>(&self, mut scalars: Vec<(&'t str, &Value)>) -> Result<Vec<&'t str>, Fault> {
        let bytes: usize = scalars.iter().map(|(text, _)| 8 + text.len()).sum();
        self.nodes.spend(self.last(), bytes / 8 * self.members.len())?;
        let (types, lists) = (self.types(), self.each().filter_map(|it| it.1.scalars.as_ref()));
        scalars.retain(|(text, value)| {
            type_of(value) & types != 0 && lists.clone().all(|list| list.contains_key(*text))
        });
        scalars.retain(|(_, value)| value.as_number().is_none_or(|it| number::fits(self, it)));
        if scalars.iter().any(|(_, value)| value.is_string()) {
            let mut fits = string::test(self)?;
            scalars.retain(|(_, value)| value.as_str().is_none_or(&mut fits));
        }
        Ok(scalars.into_iter().map(|(text, _)| text).collect())
    }
}
