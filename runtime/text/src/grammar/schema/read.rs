//! Finds every subschema that a schema uses, through its keywords and its `$ref`s.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::node::{ANY, ARRAY, Count, Fault, Id, Nodes, OBJECT, fault, text_of, type_of};

/// The most levels of subschemas inside one another, not counting through a `$ref`.
const DEEPEST: usize = 64;

/// Reads `schema` into `nodes`, and returns its root.
pub(super) fn read<'a>(schema: &'a Value, nodes: &mut Nodes<'a>) -> Result<Id, Fault> {
    let root = nodes.add(None, String::new())?;
    let (pending, targets) = (vec![(root, schema)], HashMap::from([(String::new(), root)]));
    let mut reader = Reader { schema, nodes, pending, targets, has_refs: false, inner_id: None };
    while let Some((node, subschema)) = reader.pending.pop() {
        let before = reader.pending.len();
        reader.subschema(node, subschema)?;
        // Faults are then found in the order in which the schema is written.
        reader.pending[before..].reverse();
    }
    if let Some(node) = reader.inner_id.filter(|_| reader.has_refs) {
        return Err(fault(node, "$id", "only the root may have one, if the schema has a $ref"));
    }
    check_for_loops(nodes).map(|()| root)
}

/// The state of [`read`].
pub(super) struct Reader<'a, 'n> {
    schema: &'a Value,
    pub nodes: &'n mut Nodes<'a>,
    /// The nodes that have been added, with the subschemas that are still to be read into them.
    pending: Vec<(Id, &'a Value)>,
    /// The node of each JSON pointer that a `$ref` has named.
    targets: HashMap<String, Id>,
    has_refs: bool,
    /// A subschema with an `$id`, which changes what the `$ref`s inside it mean.
    pub inner_id: Option<Id>,
}

impl<'a> Reader<'a, '_> {
    /// Adds an empty node at `place` in `parent`.
    pub fn add(&mut self, parent: Id, place: impl Into<String>) -> Result<Id, Fault> {
        if std::iter::successors(Some(parent), |&node| self.nodes[node].parent).count() > DEEPEST {
            return Err(fault(parent, "", format!("it is nested more than {DEEPEST} deep")));
        }
        self.nodes.add(Some(parent), place.into())
    }

    /// Adds the node of a subschema, which is read later.
    pub fn child(&mut self, parent: Id, place: &str, schema: &'a Value) -> Result<Id, Fault> {
        let child = self.add(parent, place)?;
        self.pending.push((child, schema));
        Ok(child)
    }

    /// Adds the nodes of a list of subschemas.
    pub fn children(
        &mut self,
        parent: Id,
        keyword: &str,
        list: &'a [Value],
    ) -> Result<Vec<Id>, Fault> {
        let child = |(index, schema)| self.child(parent, &format!("{keyword}[{index}]"), schema);
        list.iter().enumerate().map(child).collect()
    }

    /// The node that the `$ref` of `node` names.
    pub fn target(&mut self, node: Id, reference: &str) -> Result<Id, Fault> {
        self.has_refs = true;
        let refuse = |cause| fault(node, "$ref", cause);
        let pointer = reference.strip_prefix('#').filter(|it| it.is_empty() || it.starts_with('/'));
        let pointer = pointer.and_then(percent_decode).ok_or_else(|| {
            refuse("it must point into this schema, as #/$defs/Name does: nothing is fetched")
        })?;
        if let Some(&target) = self.targets.get(&pointer) {
            return Ok(target);
        }
        let schema = self.schema.pointer(&pointer).ok_or_else(|| refuse("it points at nothing"))?;
        let target = self.nodes.add(None, pointer[1..].replace('/', "."))?;
        self.pending.push((target, schema));
        self.targets.insert(pointer, target);
        Ok(target)
    }

    /// Adds a node that only `values` fit.
    pub fn constants(&mut self, parent: Id, place: &str, values: &'a [Value]) -> Result<Id, Fault> {
        let is_scalar = |value: &&Value| type_of(value) & (ARRAY | OBJECT) == 0;
        let (node, scalars) = (self.add(parent, place)?, values.iter().filter(is_scalar));
        let scalars: BTreeMap<_, _> = scalars.map(|value| (text_of(value), value)).collect();
        let mut sides = Vec::new();
        for value in values.iter().filter(|value| !is_scalar(value)) {
            sides.push(self.container(node, value)?);
        }
        let mut holder = node;
        if !sides.is_empty() {
            holder = self.add(node, "")?;
            sides.push(holder);
            self.nodes[node].sides = Some(sides);
        }
        self.nodes[holder].scalars = Some(scalars);
        (self.nodes[node].asserts, self.nodes[holder].asserts) = (true, true);
        Ok(node)
    }

    /// Adds a node that only this array or object fits.
    fn container(&mut self, parent: Id, value: &'a Value) -> Result<Id, Fault> {
        let node = self.add(parent, "")?;
        (self.nodes[node].banned, self.nodes[node].asserts) = (ANY ^ type_of(value), true);
        for item in value.as_array().into_iter().flatten() {
            let item = self.constants(node, "", std::slice::from_ref(item))?;
            self.nodes[node].prefix.push(item);
        }
        for (name, member) in value.as_object().into_iter().flatten() {
            let member = self.constants(node, "", std::slice::from_ref(member))?;
            self.nodes[node].properties.insert(name, member);
            self.nodes[node].required.push(name);
        }
        let (never, items) =
            (self.child(node, "", &Value::Bool(false))?, self.nodes[node].prefix.len());
        let node_itself = &mut self.nodes[node];
        node_itself.item_count = Count { least: items, most: Some(items) };
        (node_itself.names, node_itself.additional) =
            (Some(node_itself.required.clone()), Some(never));
        Ok(node)
    }
}

/// Undoes the escapes of a URI, such as the `%20` that schemars writes for a space in a type's name.
fn percent_decode(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        bytes.push(u8::from_str_radix(part.get(..2)?, 16).ok()?);
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Refuses a subschema that applies itself to the same value, which no validator could finish.
fn check_for_loops(nodes: &Nodes<'_>) -> Result<(), Fault> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        NotYet,
        Open,
        Done,
    }
    let mut visits = vec![Visit::NotYet; nodes.len()];
    // A node is on the stack once to enter it, and then once to leave it.
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|node| (node, Visit::Open)).collect();
    while let Some((node, visit)) = stack.pop() {
        match (visits[node], visit) {
            (Visit::Open, Visit::Open) => {
                return Err(fault(node, "", "it refers to itself, outside any array or object"));
            }
            (Visit::NotYet, _) => {
                visits[node] = Visit::Open;
                stack.push((node, Visit::Done));
                let applied = nodes[node].all.iter().chain(nodes[node].sides.iter().flatten());
                stack.extend(applied.map(|&next| (next, Visit::Open)));
            }
            _ => visits[node] = Visit::Done,
        }
    }
    Ok(())
}
