//! What one subschema asserts, and where in the schema it is.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ops::{Index, IndexMut};

use serde_json::Value;

use super::number::Bound;
use super::pattern::Pattern;

/// The most subschemas in a schema.
const MOST_NODES: usize = 20_000;
/// The most steps that translating the schemas of one request may take. A step is about one look at
/// one node. Unions multiply when they apply to the same value, so a short schema can need any
/// number of steps.
const MOST_STEPS: usize = 4_000_000;
/// The most characters of one name in an error's path.
const LONGEST_NAME: usize = 100;

/// A node's index in [`Nodes`].
pub(super) type Id = usize;

/// A set of JSON's types, as bits. The type `number` is `INTEGER | FRACTION`.
pub(super) type Types = u8;
pub(super) const NULL: Types = 1;
pub(super) const BOOLEAN: Types = 2;
pub(super) const INTEGER: Types = 4;
pub(super) const FRACTION: Types = 8;
pub(super) const STRING: Types = 16;
pub(super) const ARRAY: Types = 32;
pub(super) const OBJECT: Types = 64;
pub(super) const NUMBER: Types = INTEGER | FRACTION;
pub(super) const ANY: Types = 127;

/// The keywords of one subschema. The default asserts nothing.
#[derive(Default)]
pub(super) struct Node<'a> {
    /// The node that holds this one, if it isn't the root or the target of a `$ref`.
    pub parent: Option<Id>,
    /// The path from the parent, or else from the root.
    pub place: String,
    /// Whether any field below `all` is set.
    pub asserts: bool,
    /// The nodes that apply to the same value: from `$ref`, `allOf`, unions and constants.
    pub all: Vec<Id>,

    /// The sides of an `anyOf` or a `oneOf`. Each union is a node of its own.
    pub sides: Option<Vec<Id>>,
    pub is_one_of: bool,
    /// The types that a value may not have.
    pub banned: Types,
    /// The types that the node's keywords are about.
    pub hinted: Types,
    /// The values of an `enum` or a `const` that aren't arrays or objects, by their JSON text.
    pub scalars: Option<BTreeMap<String, &'a Value>>,

    pub bounds: Vec<Bound>,
    pub multiple_of: Option<&'a serde_json::Number>,
    pub is_nonzero: bool,
    pub is_f32: bool,

    pub length: Count,
    pub patterns: Vec<Pattern>,

    pub item_count: Count,
    pub prefix: Vec<Id>,
    pub rest: Option<Id>,

    pub property_count: Count,
    /// The names under `properties`, in order, if the node has that keyword.
    pub names: Option<Vec<&'a str>>,
    pub properties: HashMap<&'a str, Id>,
    pub required: Vec<&'a str>,
    /// The one entry of `patternProperties`: a node for the names, and a node for their values.
    pub patterned: Option<(Id, Id)>,
    pub additional: Option<Id>,
    pub property_names: Option<Id>,
    pub bans_unevaluated: bool,
}

impl Node<'_> {
    /// Whether every string fits the node's own keywords.
    pub fn allows_any_string(&self) -> bool {
        (self.banned | self.hinted) & STRING == 0
            && self.patterns.is_empty()
            && self.scalars.is_none()
            && self.sides.is_none()
    }
}

/// The limits on a number of characters, items or properties.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub least: usize,
    pub most: Option<usize>,
}

/// Why a schema is refused, or why no value fits some part of it.
#[derive(Clone)]
pub(super) struct Fault {
    pub node: Id,
    /// The keyword at fault, or nothing if it is the whole node.
    pub keyword: &'static str,
    pub cause: String,
}

pub(super) fn fault(node: Id, keyword: &'static str, cause: impl Into<String>) -> Fault {
    Fault { node, keyword, cause: cause.into() }
}

/// Every node of one schema. The root comes first.
#[derive(Default)]
pub(super) struct Nodes<'a> {
    list: Vec<Node<'a>>,
    /// The steps taken so far, on this schema and on the others of its request.
    pub steps: Cell<usize>,
}

impl<'a> Nodes<'a> {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Adds a node that asserts nothing yet.
    pub fn add(&mut self, parent: Option<Id>, place: String) -> Result<Id, Fault> {
        if self.len() == MOST_NODES {
            let cause = format!("the schema has more than {MOST_NODES} subschemas");
            return Err(fault(parent.unwrap_or(0), "", cause));
        }
        self.list.push(Node { parent, place, ..Node::default() });
        Ok(self.len() - 1)
    }

    /// Counts `steps` of work on `node` against the allowance.
    pub fn spend(&self, node: Id, steps: usize) -> Result<(), Fault> {
        self.steps.set(self.steps.get().saturating_add(steps));
        match self.steps.get() > MOST_STEPS {
            true => Err(fault(node, "", "the schema is too large, or combines too many unions")),
            false => Ok(()),
        }
    }

    /// The path of a fault, in a schema whose own path is `root`.
    pub fn path(&self, root: &str, fault: &Fault) -> String {
        let up = std::iter::successors(Some(fault.node), |&node| self[node].parent);
        let mut places: Vec<_> = up.map(|node| &*self[node].place).chain([root]).collect();
        places.reverse();
        places.push(fault.keyword);
        let mut path = String::new();
        for place in places.into_iter().filter(|place| !place.is_empty()) {
            path += if path.is_empty() || place.starts_with('[') { "" } else { "." };
            path.extend(place.chars().take(LONGEST_NAME));
        }
        path
    }
}

impl<'a> Index<Id> for Nodes<'a> {
    type Output = Node<'a>;

    fn index(&self, node: Id) -> &Node<'a> {
        &self.list[node]
    }
}

impl IndexMut<Id> for Nodes<'_> {
    fn index_mut(&mut self, node: Id) -> &mut Self::Output {
        &mut self.list[node]
    }
}

/// The type of a value. A number such as `1.0` is an integer.
pub(super) fn type_of(value: &Value) -> Types {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() != 0.0) => FRACTION,
        Value::Number(_) => INTEGER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

/// The JSON text of a value that is no array or object. Equal numbers get the same text.
pub(super) fn text_of(scalar: &Value) -> String {
    match scalar.as_f64() {
        Some(float) if scalar.is_f64() && float.fract() == 0.0 && float.abs() < 1e19 => {
            (float as i128).to_string()
        }
        _ => scalar.to_string(),
    }
}
