//! Reads the numbers, strings and values of a header, within limits on their size and number.

use std::io::Read;

use serde_json::Value;

use crate::error::{Flaw, Result, at_most};

// Nearly all of a header is its tokenizer. A tokenizer of 262,144 tokens takes an eighth of
// `LONGEST_HEADER` and a third of `MOST_VALUES`.
const LONGEST_HEADER: u64 = 128 << 20;
const MOST_VALUES: u64 = 1 << 22;

/// How deeply arrays may be nested.
const DEEPEST: u64 = 8;

/// A cursor in a file of `size` bytes.
pub(crate) struct Reader<R> {
    source: R,
    size: u64,
    at: u64,
    /// How many values the header has declared so far.
    values: u64,
}

impl<R: Read> Reader<R> {
    pub(crate) fn new(source: R, size: u64) -> Self {
        Self { source, size, at: 0, values: 0 }
    }

    pub(crate) fn position(&self) -> u64 {
        self.at
    }

    pub(crate) fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Reads a length and then a string of that many bytes. Invalid UTF-8 is replaced rather than
    /// refused, because some published vocabularies have it.
    pub(crate) fn string(&mut self) -> Result<String> {
        let len = self.u64()?;
        self.advance(len)?;
        let mut bytes = vec![0; len as usize];
        self.source.read_exact(&mut bytes)?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// Reads a type's id, and then a value of that type.
    pub(crate) fn value(&mut self) -> Result<Value> {
        self.count_values(1)?;
        let kind = self.u32()?;
        self.value_of(kind, 0)
    }

    fn value_of(&mut self, kind: u32, depth: u64) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => float(f32::from_le_bytes(self.bytes()?).into()),
            7 => (self.bytes()? != [0]).into(),
            8 => self.string()?.into(),
            9 => {
                let depth = at_most(depth + 1, DEEPEST, "levels of arrays")?;
                let (kind, len) = (self.u32()?, self.u64()?);
                self.count_values(len)?;
                (0..len).map(|_| self.value_of(kind, depth)).collect::<Result<_>>()?
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => {
                let cause = format!("a value at byte {} has the unknown type {kind}", self.at);
                return Err(Flaw::Malformed(cause));
            }
        })
    }

    fn advance(&mut self, len: u64) -> Result<()> {
        let end = at_most(self.at.saturating_add(len), LONGEST_HEADER, "bytes in its header")?;
        if end > self.size {
            return Err(Flaw::Truncated { size: self.size, needed: end });
        }
        self.at = end;
        Ok(())
    }

    fn count_values(&mut self, values: u64) -> Result<()> {
        let total = self.values.saturating_add(values);
        self.values = at_most(total, MOST_VALUES, "values in its metadata")?;
        Ok(())
    }
}

/// Converts a float to JSON. A number that is not finite becomes a string. JSON would make it a
/// null, which would then be mistaken for an absent value.
fn float(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}
