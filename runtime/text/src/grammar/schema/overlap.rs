//! Proves that the values written for one side of a `oneOf` fit no other side. A grammar can only
//! offer alternatives, so a `oneOf` is enforced exactly when its sides can't overlap.

use super::case::Case;
use super::node::{ANY, ARRAY, BOOLEAN, Fault, Id, NULL, NUMBER, OBJECT, STRING, Types, fault};
use super::{number, object, string};

/// How many levels of required properties and items are searched for a difference between sides.
const DEPTH: usize = 3;

/// Refuses `case` if one of its values of these `types` might also fit another side of one of its
/// `oneOf`s.
pub(super) fn check(case: &Case<'_, '_>, types: Types) -> Result<(), Fault> {
    for &(union, chosen) in case.chosen.iter().filter(|(union, _)| case.nodes[*union].is_one_of) {
        let written = object::all_names_written(case);
        let sides = case.nodes[union].sides.as_deref().unwrap_or_default();
        for (index, &other) in sides.iter().enumerate().filter(|(_, side)| **side != chosen) {
            for both in case.and(&[other])?.split(case.members.len())? {
                let mut required = both.each().flat_map(|(_, node)| &node.required);
                let lacks_a_name =
                    written.as_ref().is_some_and(|names| required.any(|it| !names.contains(it)));
                if may_fit(&both, DEPTH, if lacks_a_name { types & !OBJECT } else { types })? {
                    let cause = format!(
                        "a value might also fit side {index}: use anyOf, or require a property \
                         with a different const on each side"
                    );
                    return Err(fault(chosen, "", cause));
                }
            }
        }
    }
    Ok(())
}

/// Returns false only if no value of these `types` fits `case`.
fn may_fit(case: &Case<'_, '_>, depth: usize, types: Types) -> Result<bool, Fault> {
    if let Some(constants) = case.constants()? {
        return Ok(!constants.is_empty());
    }
    let has = |kind| case.types() & types & kind != 0;
    Ok(has(NULL | BOOLEAN)
        || has(NUMBER) && number::contradiction(case).is_none()
        || has(STRING) && string::contradiction(case)?.is_none()
        || has(ARRAY) && array_may_fit(case, depth)?
        || has(OBJECT) && object_may_fit(case, depth)?)
}

fn array_may_fit(case: &Case<'_, '_>, depth: usize) -> Result<bool, Fault> {
    let Ok(count) = case.count("minItems", |node| node.item_count) else { return Ok(false) };
    let listed = case.each().map(|(_, node)| node.prefix.len()).max().unwrap_or(0);
    parts_may_fit(case, (0..count.least.min(listed + 1)).map(|at| Ok(case.item(at))), depth)
}

fn object_may_fit(case: &Case<'_, '_>, depth: usize) -> Result<bool, Fault> {
    let required = case.each().flat_map(|(_, node)| &node.required);
    parts_may_fit(case, required.map(|name| object::property(case, name)), depth)
}

/// Whether some value may fit each of these sets of nodes.
fn parts_may_fit(
    case: &Case<'_, '_>,
    parts: impl Iterator<Item = Result<Vec<Id>, Fault>> + Clone,
    depth: usize,
) -> Result<bool, Fault> {
    // A tag usually settles it, so every part gets a quick look before any gets a deep one.
    let depths = match depth {
        0 => &[][..],
        1 => &[0],
        _ => &[0, depth - 1],
    };
    for &depth in depths {
        'parts: for set in parts.clone() {
            for part in Case::of(case.nodes, &set?)?.split(0)? {
                if may_fit(&part, depth, ANY)? {
                    continue 'parts;
                }
            }
            return Ok(false);
        }
    }
    Ok(true)
}
