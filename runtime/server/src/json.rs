//! Parsing a body. It stops at the first limit passed, so the tree can't far outgrow the text.

use std::fmt;

use laneway_core::Bytes;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::ApiError;
use crate::limits::{self, Limit};

/// Counts a body's punctuation as it comes, which bounds the memory that parsing it will take.
/// Punctuation inside strings is counted too, and only makes the bound higher.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weight {
    bytes: usize,
    commas: usize,
    colons: usize,
    quotes: usize,
    containers: usize,
}

impl Weight {
    pub fn add(&mut self, chunk: &[u8]) {
        let count = |mark: u8| memchr::memchr_iter(mark, chunk).count();
        self.bytes += chunk.len();
        self.commas += count(b',');
        self.colons += count(b':');
        self.quotes += count(b'"');
        self.containers += count(b'{') + count(b'[');
    }

    /// The most memory that [`parse`] and the reading of its fields take, beside the body.
    pub fn to_parse(self) -> Bytes {
        /// An array holds up to twice its items, and its fields are read into a second one.
        const ITEM: usize = 3 * size_of::<Value>();
        /// An entry of a map, whose nodes may be half empty.
        const ENTRY: usize = 2 * (size_of::<String>() + size_of::<Value>() + 16);
        /// A map's first node.
        const CONTAINER: usize = 6 * ENTRY;
        /// What the allocator adds to a string, for each of its two quotes.
        const QUOTE: usize = 16;
        let values = |count| limits::VALUES.cap(count);
        let tree = ITEM * values(self.commas)
            + ENTRY * values(self.colons)
            + QUOTE * 4 * values(self.quotes.div_ceil(4))
            + CONTAINER * limits::CONTAINERS.cap(self.containers);
        // A string is unescaped into a growing buffer and copied. Base64 is decoded and copied.
        Bytes::of(4 * self.bytes + tree + (8 << 10))
    }

    /// The most that is kept afterwards: texts, files, ids, and an entry for each part of a message.
    pub fn once_parsed(self) -> Bytes {
        let ids = 8 * limits::VALUES.cap(self.commas);
        Bytes::of(self.bytes + ids + 512 * limits::CONTAINERS.cap(self.containers))
    }
}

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
