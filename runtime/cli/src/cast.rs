//! Gives generated requests the tenants, variants and labels that a policy singles out.
//!
//! Without them, a rule for `tenant == "acme"` would pass any check, and change no figure.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use laneway::Request;
use laneway::policies::{Attribute, Script, Source};

/// The values that some policies compare each attribute with.
#[derive(Default)]
pub struct Cast(BTreeMap<Attribute, BTreeSet<String>>);

impl Cast {
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a Source>) -> Result<Self> {
        let mut cast = Self::default();
        for policy in policies {
            for (attribute, value) in Script::parse(policy)?.mentions() {
                cast.0.entry(attribute).or_default().insert(value);
            }
        }
        Ok(cast)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets each attribute of `request`, and says to what. `choose` picks a number below the one
    /// that it is given, and 0 leaves the attribute as it is.
    pub fn dress(
        &self,
        request: &mut Request,
        mut choose: impl FnMut(usize) -> usize,
    ) -> Vec<String> {
        let dress = |(attribute, values): (&Attribute, &BTreeSet<String>)| {
            let value = values.iter().nth(choose(values.len() + 1).checked_sub(1)?)?;
            attribute.set(request, value);
            Some(format!("{attribute} == \"{value}\""))
        };
        self.0.iter().filter_map(dress).collect()
    }
}
