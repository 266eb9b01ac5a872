//! Taking values from a config, with errors that name the field.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::error::{ModelError, Result};
use crate::json::Object;

/// A config's fields. `outer.inner` names a nested one, and null counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(super) &'a Object);

impl<'a> Fields<'a> {
    /// Wide enough for any trained model, and narrow enough that products of two stay normal.
    const FACTORS: RangeInclusive<f64> = 1e-15..=1e15;

    pub(crate) fn get(self, field: &str) -> Option<&'a Value> {
        let value = match field.split_once('.') {
            Some((outer, inner)) => self.0.get(outer)?.get(inner),
            None => self.0.get(field),
        };
        value.filter(|value| !value.is_null())
    }

    /// A whole number from 1 to `most`. Without a `default`, it must be there.
    pub(crate) fn size(self, field: &str, default: Option<usize>, most: usize) -> Result<usize> {
        let whole = |value: &Value| value.as_f64().filter(|size| size.fract() == 0.0);
        let size = self.get(field).map_or(default, |value| Some(whole(value)? as usize));
        size.filter(|size| (1..=most).contains(size))
            .ok_or_else(|| self.bad(field, format!("a whole number from 1 to {most}")))
    }

    /// A positive number.
    pub(crate) fn factor(self, field: &str, default: f32) -> Result<f32> {
        let factor = self.get(field).map_or(Some(default.into()), Value::as_f64);
        let factor = factor.filter(|factor| Self::FACTORS.contains(factor));
        Ok(factor.ok_or_else(|| self.bad(field, "a number from 1e-15 to 1e15"))? as f32)
    }

    /// A switch that is off unless set.
    pub(crate) fn flag(self, field: &str) -> Result<bool> {
        let flag = self.get(field).map_or(Some(false), Value::as_bool);
        flag.ok_or_else(|| self.bad(field, "true or false"))
    }

    /// Refuses `field` unless it is absent or `harmless`.
    pub(crate) fn only(self, field: &str, harmless: impl Fn(&Value) -> bool) -> Result<()> {
        match self.get(field) {
            Some(value) if !harmless(value) => {
                Err(ModelError::Unsupported { field: field.into(), value: self.show(field) })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn bad(self, field: &str, must_be: impl Into<String>) -> ModelError {
        ModelError::BadConfig {
            field: field.into(),
            value: self.show(field),
            must_be: must_be.into(),
        }
    }

    /// The field's value as JSON, cut to fit a message.
    pub(crate) fn show(self, field: &str) -> String {
        let mut text = self.get(field).map_or("missing".into(), Value::to_string);
        if let Some((end, _)) = text.char_indices().nth(200) {
            text.replace_range(end.., "…");
        }
        text
    }
}
