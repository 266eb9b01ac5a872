//! Reads typed values from a config, with errors that name the field.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::error::{ModelError, Result};
use crate::json::Object;

/// An architecture's values for numeric fields that a config leaves out.
pub(crate) type Defaults = &'static [(&'static str, f64)];

/// A config's fields. Null counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    object: &'a Object,
    /// The path to `object`, for messages: the enclosing fields, padded in front with empty names.
    outer: [&'static str; 2],
    defaults: Defaults,
}

impl<'a> Fields<'a> {
    /// The range that `factor` accepts. The product of any two such numbers is still a normal f32.
    const FACTORS: RangeInclusive<f64> = 1e-15..=1e15;

    pub(crate) fn new(object: &'a Object) -> Self {
        Self { object, outer: [""; 2], defaults: &[] }
    }

    /// The fields of the object in `field`, which must be there.
    pub(crate) fn within(self, field: &'static str) -> Result<Self> {
        let object = self.get(field).and_then(Value::as_object);
        let object = object.ok_or_else(|| self.bad(field, "an object"))?;
        Ok(Self { object, outer: [self.outer[1], field], defaults: &[] })
    }

    /// Sets the architecture's defaults, which take precedence over a method's `default` argument.
    /// As in transformers, they apply to a field that is absent, but not to one that is null.
    pub(crate) fn with_defaults(self, defaults: Defaults) -> Self {
        Self { defaults, ..self }
    }

    pub(crate) fn get(self, field: &str) -> Option<&'a Value> {
        self.object.get(field).filter(|value| !value.is_null())
    }

    /// The field's number or its default. `None` if there is neither, or the value is no number.
    pub(super) fn number(self, field: &str, default: Option<f64>) -> Option<f64> {
        match self.object.get(field) {
            Some(Value::Null) => default,
            Some(value) => value.as_f64(),
            None => {
                self.defaults.iter().find(|pair| pair.0 == field).map(|pair| pair.1).or(default)
            }
        }
    }

    /// Reads `field` as a whole number from 1 to `most`. Without a default, the field must be
    /// present.
    pub(crate) fn size(self, field: &str, default: Option<usize>, most: usize) -> Result<usize> {
        let number = self.number(field, default.map(|size| size as f64));
        let size = number.filter(|size| size.fract() == 0.0).map(|size| size as usize);
        size.filter(|size| (1..=most).contains(size))
            .ok_or_else(|| self.bad(field, format!("a whole number from 1 to {most}")))
    }

    /// Reads `field` as a positive number within `FACTORS`, or gives its default.
    pub(crate) fn factor(self, field: &str, default: f32) -> Result<f32> {
        let factor = self.number(field, Some(default.into()));
        let factor = factor.filter(|factor| Self::FACTORS.contains(factor));
        Ok(factor.ok_or_else(|| self.bad(field, "a number from 1e-15 to 1e15"))? as f32)
    }

    /// Reads `field` as a boolean, which is false if the field is absent and has no default of 1.
    pub(crate) fn flag(self, field: &str) -> Result<bool> {
        let default = || Some(self.number(field, None) == Some(1.0));
        let flag = self.get(field).map_or_else(default, Value::as_bool);
        flag.ok_or_else(|| self.bad(field, "true or false"))
    }

    /// Fails with `Unsupported` if `field` is present and `harmless` returns false for its value.
    pub(crate) fn only(self, field: &str, harmless: impl Fn(&Value) -> bool) -> Result<()> {
        match self.get(field) {
            Some(value) if !harmless(value) => {
                Err(ModelError::Unsupported { field: self.path(field), value: self.show(field) })
            }
            _ => Ok(()),
        }
    }

    /// The error for a `field` whose value is not what it `must_be`.
    pub(crate) fn bad(self, field: &str, must_be: impl Into<String>) -> ModelError {
        ModelError::BadConfig {
            field: self.path(field),
            value: self.show(field),
            must_be: must_be.into(),
        }
    }

    fn path(self, field: &str) -> String {
        [self.outer[0], self.outer[1], field].join(".").trim_start_matches('.').to_owned()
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
