//! Tests the GGUF reader on files that the `gguf` Python package wrote, and on damaged copies.

use std::io::{self, Read};

use laneway::Tokenizer;
use laneway_gguf::{Flaw, Header, Vocabulary};
use serde_json::json;

use crate::folder::assert_names;

const VALUES: &[u8] = include_bytes!("../../../../../fuzz/examples/gguf/values.gguf");
const BYTE_LEVEL: &[u8] = include_bytes!("../../../../../fuzz/examples/gguf/byte_level.gguf");
const PIECES: &[u8] = include_bytes!("../../../../../fuzz/examples/gguf/pieces.gguf");

fn read(bytes: &[u8]) -> Result<Header, Flaw> {
    Header::read(bytes, bytes.len() as u64)
}

/// A copy of [`VALUES`] in which `with` overwrites the bytes that start `skip` bytes past the end
/// of the text `after`.
fn patched(after: &str, skip: usize, with: &[u8]) -> Vec<u8> {
    let found = VALUES.windows(after.len()).position(|bytes| bytes == after.as_bytes());
    let mut bytes = VALUES.to_vec();
    bytes[found.unwrap() + after.len() + skip..][..with.len()].copy_from_slice(with);
    bytes
}

#[test]
fn every_type_of_value_and_each_tensors_place_are_read() {
    let Header { metadata, tensors, .. } = read(VALUES).unwrap();
    let expected = json!({
        "general.architecture": "llama", "general.alignment": 64,
        "u8": 200, "i8": -100, "u16": 60_000, "i16": -30_000, "u32": u32::MAX, "i32": i32::MIN,
        "u64": u64::MAX, "i64": i64::MIN, "f32": 0.25, "f64": 0.1, "nan": "NaN", "flag": true,
        "text": "naïve", "lists": [[1, 2], ["a"]],
    });
    assert_eq!(json!(metadata), expected);
    let [first, other] = ["first", "other"].map(|name| {
        let tensor = &tensors[name];
        let bytes = &VALUES[tensor.bytes.start as usize..tensor.bytes.end as usize];
        (tensor.encoding, &tensor.shape[..], bytes)
    });
    assert_eq!(first, ("F32", &[2, 3][..], &[1; 24][..]));
    assert_eq!(other, ("Q8_0", &[1, 64][..], &[2; 68][..]));
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let end = read(VALUES).unwrap().tensors["other"].bytes.end as usize;
    for len in 0..end {
        assert_names(
            read(&VALUES[..len]).unwrap_err(),
            &["truncated", &format!("has {len} bytes")],
        );
    }
}

#[test]
fn each_breach_of_the_format_is_named() {
    let huge = &(1_u64 << 62).to_le_bytes();
    let files = [
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
        (b"<!DOCTYPE html>".into(), "does not start with a GGUF header"),
        (b"tjgg\x03\0\0\0".into(), "GGML"),
        (patched("GGUF", 0, &[1]), "version 1 is not supported"),
        (patched("GGUF", 0, &[0, 0, 0, 3]), "big-endian"),
        (patched("GGUF", 4, huge), "more than 1048576 tensors"),
        (patched("GGUF", 12, huge), "more than 65536 keys"),
        (patched("text", 4, huge), "bytes in its header"),
        (patched("lists", 8, huge), "values in its metadata"),
        (patched("flag", 0, &[13]), "unknown type 13"),
        (VALUES.iter().map(|&x| if x == b'i' { b'u' } else { x }).collect(), "u8 twice"),
        (patched("general.alignment", 4, &[0]), "alignment is 0, but must be a power of two"),
        (patched("first", 0, &[5]), "first has 5 dimensions"),
        (patched("first", 4, huge), "fits in no file"),
        (patched("first", 24, &[32]), "first is not aligned"),
        (patched("other", 24, &[0]), "overlaps"),
        (patched("fir", 0, b"\x1b["), "fir\u{fffd}[ is no name"),
    ];
    for (bytes, cause) in files {
        assert_names(read(&bytes).unwrap_err(), &[cause]);
    }
}

#[test]
fn an_endless_header_is_refused_from_its_first_bytes() {
    let start = [&b"GGUF\x03\0\0\0"[..], &[0; 8], &1_u64.to_le_bytes(), &[0; 8], &[9, 0, 0, 0]];
    let array = |kind: u32, len: u64| [&kind.to_le_bytes()[..], &len.to_le_bytes()].concat();
    for (value, cause) in [(array(9, 1).repeat(9), "levels"), (array(0, 1 << 22), "values")] {
        let bytes = [start.concat(), value].concat();
        let mut source = bytes.chain(io::repeat(0)).take(u64::MAX);
        assert_names(Header::read(&mut source, u64::MAX).unwrap_err(), &[cause]);
        assert!(u64::MAX - source.limit() <= bytes.len() as u64);
    }
}

#[test]
fn no_damaged_byte_causes_a_panic_on_the_way_to_a_tokenizer() {
    let encode = |bytes: &[u8]| {
        let own = Vocabulary::new(&read(bytes).ok()?.metadata).ok()?;
        let tokenizer = Tokenizer::from_parts(&own.tokenizer_json, None, own.named_tokens).ok()?;
        let ids = tokenizer.encode("ab <s>aé").ok()?;
        Some(tokenizer.decode(&ids))
    };
    assert!(encode(BYTE_LEVEL).is_some() && encode(PIECES).is_some());
    for whole in [VALUES, BYTE_LEVEL, PIECES] {
        for (at, flip) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 0x82)]) {
            let mut damaged = whole.to_vec();
            damaged[at] ^= flip;
            encode(&damaged);
        }
    }
}
