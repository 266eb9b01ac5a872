//! Parsing a body. It stops at the first limit passed, so the tree can't far outgrow the text.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::ApiError;
use crate::limits::{self, Limit};

pub(crate) fn parse(body: &[u8]) -> Result<Value, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut parser = serde_json::Deserializer::from_slice(body);
    let value = Tally::default().deserialize(&mut parser);
    value.and_then(|value| parser.end().map(|()| value)).map_err(|error| {
        let fault = if error.is_data() { "" } else { "is not JSON: " };
        ApiError::bad_request(format!("the body {fault}{error}"))
    })
}

/// Builds values, and counts them.
#[derive(Default)]
struct Tally {
    depth: usize,
    values: usize,
    containers: usize,
}

impl Tally {
    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        count(&mut self.depth, limits::NESTING)?;
        count(&mut self.containers, limits::CONTAINERS)
    }
}

fn count<E: de::Error>(counter: &mut usize, limit: Limit) -> Result<(), E> {
    *counter += 1;
    limit.excess(*counter).map_or(Ok(()), |excess| Err(E::custom(excess)))
}

impl<'de> DeserializeSeed<'de> for &mut Tally {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        count(&mut self.values, limits::VALUES)?;
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Tally {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            array.push(item);
        }
        self.depth -= 1;
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut object = Map::new();
        while let Some(name) = entries.next_key()? {
            object.insert(name, entries.next_value_seed(&mut *self)?);
        }
        self.depth -= 1;
        Ok(object.into())
    }
}
