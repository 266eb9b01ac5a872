//! Reads a JSON object's fields one by one, and collects every fault of a body for one error.
//!
//! Any field that is never read is refused, so none can be ignored by oversight. `null` counts as
//! absent. A field that is wrong also reads as absent, so that the rest of the body is still
//! checked. What has been read is then thrown away.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use serde_json::{Map, Value, json};

use super::values::Field;
use crate::ApiError;
use crate::error::clip;
use crate::limits::{self, Limit};

/// The fields of a JSON object that have not been read yet. Dropping it refuses them.
pub(crate) struct Fields {
    /// The object's position in the body, such as `messages[2]`, for error messages.
    path: String,
    left: Map<String, Value>,
    faults: Faults,
}

/// The faults of one body, which all of its objects share.
#[derive(Clone, Default)]
struct Faults(Rc<RefCell<Vec<ApiError>>>);

impl Faults {
    /// Whether no more faults would be named, so that there is no use in reading on.
    fn is_full(&self) -> bool {
        self.0.borrow().len() > limits::FAULTS
    }

    fn add(&self, fault: ApiError) {
        let faults = &mut *self.0.borrow_mut();
        if faults.len() < limits::FAULTS {
            faults.push(fault);
        } else if faults.len() == limits::FAULTS {
            faults.push(ApiError::bad_request("and more"));
        }
    }

    fn note<T>(&self, result: Result<T, ApiError>) -> Option<T> {
        result.map_err(|fault| self.add(fault)).ok()
    }

    fn fields(&self, value: Value, path: String) -> Option<Fields> {
        let left = self.note(Field::read(value, &path))?;
        Some(Fields { path, left, faults: self.clone() })
    }
}

impl Fields {
    /// Reads a body with `read`. Fails with all the faults that were found, at any depth.
    pub fn of_body<T>(body: Value, read: impl FnOnce(&mut Self) -> T) -> Result<T, ApiError> {
        let Value::Object(left) = body else {
            return Err(ApiError::bad_request("the body must be a JSON object"));
        };
        let faults = Faults::default();
        let read = read(&mut Self { path: String::new(), left, faults: faults.clone() });
        ApiError::all(faults.0.take()).map_or(Ok(read), Err)
    }

    pub fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    /// Looks at a field, and leaves it unread.
    pub fn peek(&self, name: &str) -> Option<&Value> {
        self.left.get(name).filter(|value| !value.is_null())
    }

    /// Reads a field with `read`, which is given its value and its path.
    pub fn take_with<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Value, &str) -> Result<T, ApiError>,
    ) -> Option<T> {
        let value = self.left.get_mut(name).map(Value::take).filter(|value| !value.is_null())?;
        self.faults.note(read(value, &self.path_of(name)))
    }

    pub fn take<T: Field>(&mut self, name: &str) -> Option<T> {
        self.take_with(name, T::read)
    }

    /// Makes it a fault if the field `name` is absent.
    pub fn need(&mut self, name: &str) -> &mut Self {
        if self.peek(name).is_none() {
            self.reject(name, "is missing");
        }
        self
    }

    pub fn require<T: Field + Default>(&mut self, name: &str) -> T {
        self.need(name).take(name).unwrap_or_default()
    }

    /// Reads the boolean field `name`, which defaults to false.
    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name).unwrap_or(false)
    }

    /// Reads a field that must be one of `words`.
    pub fn word(&mut self, name: &str, words: &[&'static str]) -> Option<&'static str> {
        self.take_with(name, |value, path| {
            let given = String::read(value, path)?;
            words.iter().copied().find(|&word| word == given).ok_or_else(|| {
                let fault = format!("must be {}, not `{}`", words.join(" or "), clip(&given));
                ApiError::unsupported(path, fault)
            })
        })
    }

    /// Reads the object's `type`, which must be one of `kinds`. If it is not, the other fields mean
    /// nothing to us, and are dropped.
    pub fn kind(&mut self, kinds: &[&'static str]) -> Option<&'static str> {
        let kind = self.need("type").word("type", kinds);
        if kind.is_none() {
            self.ignore_the_rest();
        }
        kind
    }

    /// Like [`kind`](Self::kind), but an object with no `type` is of the first kind.
    pub fn kind_or_first(&mut self, kinds: &[&'static str]) -> Option<&'static str> {
        if self.peek("type").is_some() { self.kind(kinds) } else { kinds.first().copied() }
    }

    pub fn object(&mut self, name: &str) -> Option<Self> {
        let value = self.take(name)?;
        self.faults.fields(value, self.path_of(name))
    }

    /// Reads an array of at most `limit` objects, and returns the fields of each.
    pub fn objects(&mut self, name: &str, limit: Limit) -> impl Iterator<Item = Self> + use<> {
        let array = self.take_with(name, |value, path| {
            let array: Vec<Value> = Field::read(value, path)?;
            limit.check(path, array.len()).map(|()| array)
        });
        let (path, faults) = (self.path_of(name), self.faults.clone());
        let read = move |(index, item)| {
            (!faults.is_full()).then(|| faults.fields(item, format!("{path}[{index}]")))
        };
        array.into_iter().flatten().enumerate().map_while(read).flatten()
    }

    /// Reads a message's content, and returns the fields of each part. A string stands for one
    /// part of the type `text_kind`.
    pub fn parts(&mut self, name: &str, text_kind: &str) -> impl Iterator<Item = Self> + use<> {
        match self.left.get_mut(name) {
            Some(content @ Value::String(_)) => {
                let mut parts = json!([{"type": text_kind}]);
                parts[0]["text"] = content.take();
                *content = parts;
            }
            None | Some(Value::Array(_) | Value::Null) => {}
            Some(_) => self.reject(name, "must be a string or an array of parts"),
        }
        self.objects(name, limits::CONTAINERS)
    }

    /// Reads all the entries of an object whose keys the caller chooses, such as `labels`.
    pub fn entries<T: Field>(&mut self, name: &str, limit: Limit) -> Vec<(String, T)> {
        let read = |value, path: &str| {
            let object: Map<_, _> = Field::read(value, path)?;
            limit.check(path, object.len())?;
            let entries = object.into_iter().map(|(name, value)| {
                limits::SHORT_TEXT.check(path, name.len())?;
                T::read(value, &format!("{path}.{name}")).map(|value| (name, value))
            });
            entries.collect()
        };
        self.take_with(name, read).unwrap_or_default()
    }

    /// Accepts and drops fields that don't affect the answer.
    pub fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.left.get_mut(*name).map(Value::take)));
    }

    /// Accepts and drops all the fields that have not been read.
    pub fn ignore_the_rest(&mut self) {
        self.left.clear();
    }

    /// Checks the field `name` of a feature that isn't supported. The field is accepted only if it
    /// is absent or has one of the `off` values, which leave the feature unused.
    pub fn only_off(&mut self, name: &str, off: &[Value]) {
        if self.peek(name).is_some_and(|value| !off.contains(value)) {
            let off: Vec<_> = off.iter().map(Value::to_string).collect();
            self.refuse(name, format_args!("is not supported, except as {}", off.join(" or ")));
        }
        self.ignore(&[name]);
    }

    /// Refuses the field `name` as unsupported, if it is there.
    pub fn refuse(&mut self, name: &str, fault: impl Display) {
        self.take_with(name, |_, path| Err::<(), _>(ApiError::unsupported(path, fault)));
    }

    /// Records that the field `name` is wrong, and drops it.
    pub fn reject(&mut self, name: &str, fault: impl Display) {
        self.ignore(&[name]);
        self.faults.add(ApiError::field(&self.path_of(name), fault));
    }
}

impl Drop for Fields {
    fn drop(&mut self) {
        let unread = self.left.iter().filter(|(_, value)| !value.is_null());
        for (name, _) in unread.take_while(|_| !self.faults.is_full()) {
            self.faults.add(ApiError::unsupported(&self.path_of(clip(name)), "is not supported"));
        }
    }
}
