//! Reads a JSON object's fields one by one, with errors that name the field.
//!
//! Any field that is never read is refused, so none can be ignored by oversight. `null` counts as
//! absent.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::{ApiError, limits};

/// The fields of a JSON object that have not been read yet.
pub(crate) struct Fields {
    /// The object's position in the body, such as `messages[2]`, for error messages.
    path: String,
    left: Map<String, Value>,
}

impl Fields {
    pub fn of_body(body: Value) -> Result<Self, ApiError> {
        Self::read(body, "").map_err(|_| ApiError::bad_request("the body must be a JSON object"))
    }

    pub fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    pub fn take<T: Field>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let value = self.left.remove(name).filter(|value| !value.is_null());
        value.map(|value| T::read(value, &self.path_of(name))).transpose()
    }

    pub fn require<T: Field>(&mut self, name: &str) -> Result<T, ApiError> {
        self.take(name)?.ok_or_else(|| ApiError::field(&self.path_of(name), "is missing"))
    }

    /// Reads the boolean field `name`, which defaults to false.
    pub fn flag(&mut self, name: &str) -> Result<bool, ApiError> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    /// Accepts and drops fields that don't affect the answer.
    pub fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.left.remove(*name)));
    }

    /// Checks the field `name` of a feature that isn't supported. The field is accepted only if it
    /// is absent or has one of the `off` values, which leave the feature unused.
    pub fn only_off(&mut self, name: &str, off: &[Value]) -> Result<(), ApiError> {
        match self.take::<Value>(name)? {
            Some(value) if !off.contains(&value) => {
                let off: Vec<_> = off.iter().map(Value::to_string).collect();
                let fault = format!("is not supported, except as {}", off.join(" or "));
                Err(ApiError::unsupported(&self.path_of(name), fault))
            }
            _ => Ok(()),
        }
    }

    /// Reads all the entries of an object whose keys the caller chooses, such as `labels`.
    pub fn entries<T: Field>(mut self, limit: limits::Limit) -> Result<Vec<(String, T)>, ApiError> {
        limit.check(&self.path, self.left.len())?;
        let entries = std::mem::take(&mut self.left).into_iter().map(|(name, value)| {
            limits::SHORT_TEXT.check(&self.path, name.len())?;
            T::read(value, &self.path_of(&name)).map(|value| (name, value))
        });
        entries.collect()
    }

    /// Fails if any field has not been read.
    pub fn finish(self) -> Result<(), ApiError> {
        match self.left.iter().find(|(_, value)| !value.is_null()) {
            Some((name, _)) => Err(ApiError::unsupported(&self.path_of(name), "is not supported")),
            None => Ok(()),
        }
    }
}

/// A type that can be read from a JSON field. `path` names the field in errors.
pub(crate) trait Field: Sized {
    fn read(value: Value, path: &str) -> Result<Self, ApiError>;
}

pub(crate) fn must_be(path: &str, what: &str) -> ApiError {
    ApiError::field(path, format_args!("must be {what}"))
}

/// Reads every item of an array as a `T`.
pub(crate) fn items<T: Field>(array: Vec<Value>, path: &str) -> Result<Vec<T>, ApiError> {
    let read = |(index, item)| T::read(item, &format!("{path}[{index}]"));
    array.into_iter().enumerate().map(read).collect()
}

impl Field for Value {
    fn read(value: Value, _: &str) -> Result<Self, ApiError> {
        Ok(value)
    }
}

impl Field for Fields {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let Value::Object(left) = value else { return Err(must_be(path, "an object")) };
        Ok(Self { path: path.to_owned(), left })
    }
}

impl Field for Vec<Value> {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let Value::Array(array) = value else { return Err(must_be(path, "an array")) };
        Ok(array)
    }
}

impl Field for String {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let Value::String(text) = value else { return Err(must_be(path, "a string")) };
        Ok(text)
    }
}

/// A short string, such as a name, whose length is limited by [`limits::SHORT_TEXT`].
impl Field for Arc<str> {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let text = String::read(value, path)?;
        limits::SHORT_TEXT.check(path, text.len()).map(|()| text.into())
    }
}

impl Field for bool {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        value.as_bool().ok_or_else(|| must_be(path, "true or false"))
    }
}

impl Field for f32 {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        value.as_f64().map(|number| number as f32).ok_or_else(|| must_be(path, "a number"))
    }
}

/// A duration is written as a positive number of milliseconds.
impl Field for Duration {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let time = value.as_f64().and_then(|ms| Self::try_from_secs_f64(ms / 1e3).ok());
        let time = time.filter(|time| !time.is_zero());
        time.ok_or_else(|| must_be(path, "a number of milliseconds above 0"))
    }
}

/// Reads a whole number. `16.0` is accepted too, because some clients have only floats.
pub(crate) fn whole(value: &Value) -> Option<i128> {
    let float = || value.as_f64().filter(|number| number.fract() == 0.0).map(|it| it as i128);
    value.as_number()?.as_i128().or_else(float)
}

/// Reads a whole number from `least` to `most`.
pub(crate) fn between<T>(value: &Value, path: &str, least: T, most: T) -> Result<T, ApiError>
where
    T: TryFrom<i128> + PartialOrd + std::fmt::Display,
{
    let number = whole(value).and_then(|number| T::try_from(number).ok());
    let number = number.filter(|number| (&least..=&most).contains(&number));
    number.ok_or_else(|| must_be(path, &format!("a whole number from {least} to {most}")))
}

/// A whole number from `LEAST` to `MOST`.
pub(crate) struct Count<const LEAST: u32, const MOST: u32 = { u32::MAX }>(pub u32);

impl<const LEAST: u32, const MOST: u32> Field for Count<LEAST, MOST> {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        between(&value, path, LEAST, MOST).map(Self)
    }
}

impl Field for i32 {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        between(&value, path, Self::MIN, Self::MAX)
    }
}
