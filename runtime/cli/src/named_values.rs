//! Gives generated requests the tenants, variants and labels that a policy's text names.
//!
//! Otherwise a rule for `tenant == "acme"` would match no request, and change no figure.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use laneway::Request;
use laneway::policies::{Attribute, Script, Source};

/// For each request attribute, the values that the policies compare it with.
#[derive(Default)]
pub struct NamedValues(BTreeMap<Attribute, BTreeSet<String>>);

impl NamedValues {
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a Source>) -> Result<Self> {
        let mut all = Self::default();
        for policy in policies {
            for (attribute, value) in Script::parse(policy)?.mentions() {
                all.0.entry(attribute).or_default().insert(value);
            }
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets each attribute of `request` to one of its values, and returns a description of each one
    /// set. `choose(n)` picks a number below `n`, where 0 leaves the attribute unchanged.
    pub fn assign(
        &self,
        request: &mut Request,
        mut choose: impl FnMut(usize) -> usize,
    ) -> Vec<String> {
        let assign = |(attribute, values): (&Attribute, &BTreeSet<String>)| {
            let value = values.iter().nth(choose(values.len() + 1).checked_sub(1)?)?;
            attribute.set(request, value);
            Some(format!("{attribute} == \"{value}\""))
        };
        self.0.iter().filter_map(assign).collect()
    }
}
