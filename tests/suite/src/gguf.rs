//! Writes GGUF files, valid or flawed, for tests to open.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

const ALIGNMENT: usize = 32;

/// A file's contents.
#[derive(Clone, Default)]
pub struct File {
    /// The keys and their values. Numbers are written in 32 bits, unless they or others in their
    /// list need 64.
    pub metadata: Map<String, Value>,
    /// The tensors, in the order in which they are written.
    pub tensors: Vec<Tensor>,
}

/// One tensor of a [`File`].
#[derive(Clone)]
pub struct Tensor {
    /// The tensor's name.
    pub name: String,
    /// The sizes, outermost first.
    pub shape: Vec<usize>,
    /// ggml's id of the tensor's type.
    pub kind: u32,
    /// The tensor's numbers, encoded in the type that `kind` names.
    pub bytes: Vec<u8>,
}

impl Tensor {
    /// A tensor in F32.
    pub fn new(name: &str, shape: &[usize], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { name: name.into(), shape: shape.into(), kind: 0, bytes }
    }
}

impl File {
    /// The same file with `key` set, or without it if `value` is null.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Null => self.metadata.remove(key),
            value => self.metadata.insert(key.into(), value),
        };
        self
    }

    /// The same file with these `tokenizer.ggml.*` keys.
    #[must_use]
    pub fn with_tokenizer(self, keys: &Value) -> Self {
        let keys = keys.as_object().expect("an object").iter();
        keys.fold(self, |file, (key, x)| file.with(&format!("tokenizer.ggml.{key}"), x.clone()))
    }

    /// The whole file's bytes.
    pub fn bytes(&self) -> Vec<u8> {
        let mut out = b"GGUF\x03\0\0\0".to_vec();
        put_size(&mut out, self.tensors.len());
        put_size(&mut out, self.metadata.len());
        for (key, value) in &self.metadata {
            put(&mut out, &json!(key));
            out.extend(kind(value).to_le_bytes());
            put(&mut out, value);
        }
        let mut data = Vec::new();
        for Tensor { name, shape, kind, bytes } in &self.tensors {
            data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
            put(&mut out, &json!(name));
            out.extend((shape.len() as u32).to_le_bytes());
            shape.iter().rev().for_each(|&size| put_size(&mut out, size));
            out.extend(kind.to_le_bytes());
            put_size(&mut out, data.len());
            data.extend_from_slice(bytes);
        }
        out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
        [out, data].concat()
    }

    /// Writes the file into `folder` as `model.gguf`.
    pub fn write(&self, folder: impl AsRef<Path>) -> PathBuf {
        let path = folder.as_ref().join("model.gguf");
        fs::write(&path, self.bytes()).expect("a folder to write in");
        path
    }

    /// Writes the file into `folder` as `count` shards. The first holds only the metadata.
    pub fn write_split(&self, folder: impl AsRef<Path>, count: usize) -> Vec<PathBuf> {
        let mut groups = self.tensors.chunks(self.tensors.len().div_ceil(count - 1));
        let write = |index: usize| {
            let shard = match index {
                0 => Self { metadata: self.metadata.clone(), tensors: Vec::new() },
                _ => Self { tensors: groups.next().unwrap_or(&[]).into(), ..Self::default() },
            };
            let shard = shard.with("split.no", index).with("split.count", count);
            let path = folder.as_ref().join(format!("a-model-{:05}-of-{count:05}.gguf", index + 1));
            let bytes = shard.with("split.tensors.count", self.tensors.len()).bytes();
            fs::write(&path, bytes).expect("a folder to write in");
            path
        };
        (0..count).map(write).collect()
    }
}

fn is_wide(value: &Value) -> bool {
    value.as_u64() > Some(u32::MAX.into())
}

fn kind(value: &Value) -> u32 {
    match value {
        _ if is_wide(value) => 10,
        _ if value.is_u64() => 4,
        _ if value.is_i64() => 5,
        Value::Number(_) => 6,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        _ => 9,
    }
}

fn put(out: &mut Vec<u8>, value: &Value) {
    let put_wide = |out: &mut Vec<u8>, it: &Value| {
        out.extend(it.as_u64().expect("a whole number").to_le_bytes());
    };
    match value {
        _ if is_wide(value) => put_wide(out, value),
        Value::Array(items) if items.iter().any(is_wide) => {
            out.extend(10_u32.to_le_bytes());
            put_size(out, items.len());
            items.iter().for_each(|item| put_wide(out, item));
        }
        Value::Number(number) => out.extend(match number.as_i64() {
            Some(whole) => (whole as u32).to_le_bytes(),
            None => (number.as_f64().expect("a number") as f32).to_le_bytes(),
        }),
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::String(text) => {
            put_size(out, text.len());
            out.extend(text.as_bytes());
        }
        Value::Array(items) => {
            out.extend(items.first().map_or(0, kind).to_le_bytes());
            put_size(out, items.len());
            items.iter().for_each(|item| put(out, item));
        }
        _ => panic!("GGUF has no type for {value}"),
    }
}

fn put_size(out: &mut Vec<u8>, size: usize) {
    out.extend((size as u64).to_le_bytes());
}
