//! Parses a JSON body with limits on nesting and on the number of values, so that the parsed tree
//! can't be far larger than the text.

use std::fmt;

use laneway_core::Bytes;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::ApiError;
use crate::limits::{self, Limit};

/// Counts a body's bytes and JSON punctuation as it arrives, to bound the memory that parsing will
/// take. Punctuation inside strings is counted too, which only makes the bound looser.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BodySize {
    bytes: usize,
    commas: usize,
    colons: usize,
    quotes: usize,
    containers: usize,
}

impl BodySize {
    pub fn add(&mut self, chunk: &[u8]) {
        let count = |mark: u8| memchr::memchr_iter(mark, chunk).count();
        self.bytes += chunk.len();
        self.commas += count(b',');
        self.colons += count(b':');
        self.quotes += count(b'"');
        self.containers += count(b'{') + count(b'[');
    }

    /// The most memory that [`parse`] and reading the fields can take, besides the body itself.
    pub fn to_parse(self) -> Bytes {
        // Allow for four copies of each string. It is unescaped into a growing buffer and copied
        // out. If it is base64, it is then decoded and copied again.
        Bytes::of(4 * self.bytes + self.tree() + (8 << 10))
    }

    /// The most memory that stays in use after parsing: texts, picture files, token ids, and an
    /// entry for each part of a message. If `keeps_json`, parts of the tree stay too, such as
    /// schemas.
    pub fn once_parsed(self, keeps_json: bool) -> Bytes {
        let ids = 8 * limits::VALUES.cap(self.commas);
        let parts = 768 * limits::CONTAINERS.cap(self.containers);
        Bytes::of(self.bytes + if keeps_json { self.tree() } else { ids + parts })
    }

    /// The most memory that the parsed tree takes, apart from the bytes of its strings.
    fn tree(self) -> usize {
        /// The bytes allowed for each array item. A `Vec` has up to twice the capacity it needs,
        /// and is copied once when its field is read.
        const ITEM: usize = 3 * size_of::<Value>();
        /// The bytes allowed for each object entry. The map may be half empty.
        const ENTRY: usize = 2 * (size_of::<String>() + size_of::<Value>() + 16);
        /// The bytes allowed for each JSON array or object. They cover its first allocation.
        const CONTAINER: usize = 6 * ENTRY;
        /// The bytes allowed for each quote mark, which cover the allocator's overhead on a string.
        const QUOTE: usize = 16;
        let values = |count| limits::VALUES.cap(count);
        ITEM * values(self.commas)
            + ENTRY * values(self.colons)
            + QUOTE * 4 * values(self.quotes.div_ceil(4))
            + CONTAINER * limits::CONTAINERS.cap(self.containers)
    }
}

pub(crate) fn parse(body: &[u8]) -> Result<Value, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut parser = serde_json::Deserializer::from_slice(body);
    let value = LimitedParser::default().deserialize(&mut parser);
    value.and_then(|value| parser.end().map(|()| value)).map_err(|error| {
        let fault = if error.is_data() { "" } else { "is not JSON: " };
        ApiError::bad_request(format!("the body {fault}{error}"))
    })
}

/// A serde visitor that builds a [`Value`], and fails once a limit is passed.
#[derive(Default)]
struct LimitedParser {
    depth: usize,
    values: usize,
    containers: usize,
}

impl LimitedParser {
    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        count(&mut self.depth, limits::NESTING)?;
        count(&mut self.containers, limits::CONTAINERS)
    }
}

fn count<E: de::Error>(counter: &mut usize, limit: Limit) -> Result<(), E> {
    *counter += 1;
    limit.excess(*counter).map_or(Ok(()), |excess| Err(E::custom(excess)))
}

impl<'de> DeserializeSeed<'de> for &mut LimitedParser {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        count(&mut self.values, limits::VALUES)?;
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut LimitedParser {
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
