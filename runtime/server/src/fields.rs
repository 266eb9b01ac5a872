//! Taking a JSON object's fields one by one, with errors that name the field.
//!
//! A field that nobody takes is refused, so none is ignored by oversight. `null` counts as absent.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::{ApiError, limits};

/// What is left of an object.
pub(crate) struct Fields {
    /// Where it stands in the body, such as `messages[2]`.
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

    /// Whether `name` is there and true.
    pub fn flag(&mut self, name: &str) -> Result<bool, ApiError> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    /// Drops fields that have no bearing on the answer.
    pub fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.left.remove(*name)));
    }

    /// Refuses `name` unless it has one of the `idle` values, with which it asks for nothing.
    pub fn only_idle(&mut self, name: &str, idle: &[Value]) -> Result<(), ApiError> {
        match self.take::<Value>(name)? {
            Some(value) if !idle.contains(&value) => {
                let idle: Vec<_> = idle.iter().map(Value::to_string).collect();
                let fault = format!("is not supported, except as {}", idle.join(" or "));
                Err(ApiError::unsupported(&self.path_of(name), fault))
            }
            _ => Ok(()),
        }
    }

    /// All of it, for an object whose names are the caller's own.
    pub fn entries<T: Field>(mut self, limit: limits::Limit) -> Result<Vec<(String, T)>, ApiError> {
        limit.check(&self.path, self.left.len())?;
        let entries = std::mem::take(&mut self.left).into_iter().map(|(name, value)| {
            limits::SHORT_TEXT.check(&self.path, name.len())?;
            T::read(value, &self.path_of(&name)).map(|value| (name, value))
        });
        entries.collect()
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> Result<(), ApiError> {
        match self.left.iter().find(|(_, value)| !value.is_null()) {
            Some((name, _)) => Err(ApiError::unsupported(&self.path_of(name), "is not supported")),
            None => Ok(()),
        }
    }
}

/// What a field can hold.
pub(crate) trait Field: Sized {
    fn read(value: Value, path: &str) -> Result<Self, ApiError>;
}

pub(crate) fn must_be(path: &str, what: &str) -> ApiError {
    ApiError::field(path, format_args!("must be {what}"))
}

/// Reads each of an array's items.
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

/// A short text, such as a name.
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

/// Milliseconds.
impl Field for Duration {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let time = value.as_f64().and_then(|ms| Self::try_from_secs_f64(ms / 1e3).ok());
        let time = time.filter(|time| !time.is_zero());
        time.ok_or_else(|| must_be(path, "a number of milliseconds above 0"))
    }
}

/// Some clients have only floats, and write 16 as `16.0`.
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

/// A whole number within bounds.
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
