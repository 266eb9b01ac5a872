//! Reads one file's header: the metadata, and where each tensor lies.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use serde_json::Value;

use crate::encoding::Encoding;
use crate::error::{Flaw, Result, at_most, brief};
use crate::reader::Reader;

pub(crate) const MAGIC: [u8; 4] = *b"GGUF";

const MOST_KEYS: u64 = 1 << 16;
const MOST_TENSORS: u64 = 1 << 20;
const MOST_DIMENSIONS: u32 = 4;
const LONGEST_NAME: usize = 256;

/// A file's keys and values. An infinite or NaN number is held as a string, such as `"NaN"`.
pub type Metadata = serde_json::Map<String, Value>;

/// One file's header. [`Gguf`](crate::Gguf) joins the headers of a split file's shards.
#[derive(Debug)]
#[non_exhaustive]
pub struct Header {
    /// The file's keys and values.
    pub metadata: Metadata,
    /// The file's tensors by name. Each lies within the file, and no two overlap.
    pub tensors: BTreeMap<String, Tensor>,
}

/// Where and how a tensor is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// The tensor's dimensions, outermost first as in PyTorch. The file lists them in the opposite
    /// order.
    pub shape: Vec<u64>,
    /// ggml's name for the tensor's type, such as `Q4_K`.
    pub encoding: &'static str,
    /// The range of the tensor's bytes, as offsets from the start of its shard's file.
    pub bytes: Range<u64>,
    /// The shard that holds the tensor, counted from 0.
    pub shard: usize,
}

impl Header {
    /// Reads a header from `source`, which must be at the start of a file of `size` bytes.
    pub fn read(source: impl Read, size: u64) -> Result<Self, Flaw> {
        let mut reader = Reader::new(source, size);
        check_format(&mut reader)?;
        let tensors = at_most(reader.u64()?, MOST_TENSORS, "tensors")?;
        let keys = at_most(reader.u64()?, MOST_KEYS, "keys")?;

        let mut header = Self { metadata: Metadata::new(), tensors: BTreeMap::new() };
        for _ in 0..keys {
            let key = reader.string()?;
            if header.metadata.contains_key(&key) {
                return Err(Flaw::Malformed(format!("it has the key {} twice", brief(&key))));
            }
            header.metadata.insert(key, reader.value()?);
        }
        for _ in 0..tensors {
            let name = reader.string()?;
            if name.len() > LONGEST_NAME || name.contains(char::is_control) {
                return Err(Flaw::Malformed(format!("{} is no name for a tensor", brief(&name))));
            }
            let tensor = Tensor::read(&mut reader, &name)?;
            header.add(name, tensor)?;
        }
        header.resolve_offsets(reader.position(), size)?;
        Ok(header)
    }

    pub(crate) fn add(&mut self, name: String, tensor: Tensor) -> Result<()> {
        if self.tensors.contains_key(&name) {
            return Err(Flaw::Malformed(format!("the tensor {name} is stored twice")));
        }
        self.tensors.insert(name, tensor);
        at_most(self.tensors.len() as u64, MOST_TENSORS, "tensors").map(drop)
    }

    /// Makes the tensors' offsets count from the start of the file, and checks them against its
    /// `size`. As stored, they count from the first aligned byte after the header's `end`.
    fn resolve_offsets(&mut self, end: u64, size: u64) -> Result<()> {
        const KEY: &str = "general.alignment";
        let given = self.metadata.get(KEY);
        let alignment = given.map_or(Some(32), Value::as_u64).filter(|x| x.is_power_of_two());
        let alignment = alignment.ok_or_else(|| Flaw::bad_value(KEY, given, "a power of two"))?;
        let start = end.next_multiple_of(alignment);

        let mut tensors = Vec::from_iter(&mut self.tensors);
        tensors.sort_by_key(|(_, tensor)| (tensor.bytes.start, tensor.bytes.end));
        let mut needed = 0;
        for (name, Tensor { bytes, .. }) in tensors {
            if !bytes.start.is_multiple_of(alignment) {
                return Err(Flaw::Malformed(format!("the tensor {name} is not aligned")));
            }
            *bytes = bytes.start.saturating_add(start)..bytes.end.saturating_add(start);
            if bytes.start < needed {
                return Err(Flaw::Malformed(format!("the tensor {name} overlaps another")));
            }
            needed = bytes.end;
        }
        if needed > size { Err(Flaw::Truncated { size, needed }) } else { Ok(()) }
    }
}

impl Tensor {
    fn read(reader: &mut Reader<impl Read>, name: &str) -> Result<Self> {
        let malformed = |cause: String| Flaw::Malformed(format!("the tensor {name} {cause}"));
        let dimensions = reader.u32()?;
        if dimensions > MOST_DIMENSIONS {
            return Err(malformed(format!("has {dimensions} dimensions, not up to four")));
        }
        let mut shape = (0..dimensions).map(|_| reader.u64()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let (id, start) = (reader.u32()?, reader.u64()?);

        let unknown = || malformed(format!("has the unknown type {id}"));
        let Encoding { name: encoding, numbers, bytes } = Encoding::of(id).ok_or_else(unknown)?;
        let columns = shape.last().copied().unwrap_or(1);
        if !columns.is_multiple_of(numbers) {
            let cause = format!("has rows of {columns}, but {encoding} has blocks of {numbers}");
            return Err(malformed(cause));
        }
        let len = shape.iter().try_fold(1_u64, |len, &size| len.checked_mul(size));
        let end = len.and_then(|len| (len / numbers).checked_mul(bytes)?.checked_add(start));
        let end = end.ok_or_else(|| malformed(format!("of shape {shape:?} fits in no file")))?;
        Ok(Self { shape, encoding, bytes: start..end, shard: 0 })
    }
}

fn check_format(reader: &mut Reader<impl Read>) -> Result<()> {
    let cause = match &reader.bytes()? {
        &MAGIC => None,
        b"vers" => Some("it is a Git LFS pointer, not the weights; run `git lfs pull`"),
        b"lmgg" | b"fmgg" | b"tjgg" => Some("it is in the GGML format that came before GGUF"),
        _ => Some("it does not start with a GGUF header"),
    };
    if let Some(cause) = cause {
        return Err(Flaw::Malformed(cause.into()));
    }
    let what = match reader.u32()? {
        2 | 3 => return Ok(()),
        version if (1..=3).contains(&version.swap_bytes()) => "big-endian GGUF".into(),
        version => format!("GGUF version {version}"),
    };
    Err(Flaw::Unsupported { what, supported: "little-endian versions 2 and 3".into() })
}
