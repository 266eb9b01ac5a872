//! Turns one JSON value into a Rust value, or into an error that names its place in the body.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{TokenId, Tokens};
use serde_json::{Map, Value};

use crate::{ApiError, limits};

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

impl Field for Map<String, Value> {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        let Value::Object(object) = value else { return Err(must_be(path, "an object")) };
        Ok(object)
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

impl<const LEAST: u32, const MOST: u32> Count<LEAST, MOST> {
    pub fn tokens(self) -> Tokens {
        Tokens(self.0)
    }
}

impl Field for i32 {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        between(&value, path, Self::MIN, Self::MAX)
    }
}

impl Field for Tokens {
    fn read(value: Value, path: &str) -> Result<Self, ApiError> {
        Count::<0>::read(value, path).map(Count::tokens)
    }
}

pub(crate) fn token_ids(ids: &[Value], path: &str) -> Result<Vec<TokenId>, ApiError> {
    let read = |(index, id)| {
        let id = whole(id).and_then(|id| id.try_into().ok());
        id.ok_or_else(|| must_be(&format!("{path}[{index}]"), "a token id"))
    };
    ids.iter().enumerate().map(read).collect()
}
