//! Every answer of a random model that finishes is valid, by a validator that shares no code with
//! the grammar.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::{NonZeroI16, NonZeroU32};

use laneway::schemars::JsonSchema;
use laneway::{Grammar, TextError, schemars};
use serde::Deserialize;
use serde_json::Value;

use crate::{generator, rig};

#[test]
fn under_hundreds_of_generated_schemas() {
    let schemas = (0..400).map(|seed| (seed, generator::schema(seed.into())));
    let compile = |(seed, schema): (u32, Value)| {
        match rig::request(&Grammar::json_schema(schema.clone()), seed) {
            // The generator's bounds, lengths and multiples sometimes leave no value.
            Err(TextError::Grammar { cause, .. })
                if cause.contains("no ") || cause.contains("more than the max") =>
            {
                None
            }
            request => Some((request.unwrap(), schema)),
        }
    };
    let (requests, schemas): (Vec<_>, Vec<_>) = schemas.filter_map(compile).unzip();
    let mut finished = 0;
    for (text, schema) in rig::texts(&requests).into_iter().zip(&schemas) {
        let Some(text) = text else { continue };
        let value = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
        rig::validator(schema)(&value).unwrap_or_else(|error| panic!("{schema}\n{text}\n{error}"));
        finished += 1;
    }
    println!("{} schemas compiled, and {finished} answers finished", schemas.len());
    assert!(finished > 300 && finished * 10 >= schemas.len() * 9);
}

/// The answers that finish, out of `count` under `grammar`. Most must.
fn samples(grammar: &Grammar, count: u32) -> Vec<String> {
    let request = rig::request(grammar, 0).unwrap();
    let reseed = |seed: u32| request.clone().sampling(request.sampling.clone().seed(seed.into()));
    let texts =
        Vec::from_iter(rig::texts(&Vec::from_iter((0..count).map(reseed))).into_iter().flatten());
    assert!(texts.len() * 2 > count as usize, "only {} finished", texts.len());
    texts
}

/// The files hold what pydantic 2.14 and zod 4.7 write for a type with many kinds of field.
#[test]
fn under_the_schemas_that_pydantic_and_zod_write() {
    for schema in [include_str!("pydantic.json"), include_str!("zod.json")] {
        let schema: Value = serde_json::from_str(schema).unwrap();
        let validate = rig::validator(&schema);
        for text in samples(&Grammar::json_schema(schema.clone()), 8) {
            let value: Value = serde_json::from_str(&text).unwrap();
            validate(&value).unwrap_or_else(|error| panic!("{text}\n{error}"));
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "the test only deserialises it")]
struct Everything {
    numbers: (u8, i8, i32, u32, i64, u64, usize, f32, f64, NonZeroI16, NonZeroU32),
    letter: char,
    address: Option<IpAddr>,
    set: BTreeSet<bool>,
    map: BTreeMap<String, [u16; 2]>,
    shapes: Vec<Shape>,
    #[serde(flatten)]
    event: Event,
    anything: Value,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "A shape")]
#[expect(dead_code, reason = "the test only deserialises it")]
enum Shape {
    Dot,
    /// A variant with a comment gets a schema of its own.
    Blob,
    Circle(f64),
    Framed {
        inner: Option<Box<Shape>>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type")]
#[expect(dead_code, reason = "the test only deserialises it")]
enum Event {
    Start,
    Move(Offset),
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "the test only deserialises it")]
struct Offset {
    by: i8,
}

#[test]
fn under_the_schema_of_a_rust_type_and_deserialises_into_it() {
    for text in samples(&Grammar::of::<Everything>(), 24) {
        let parsed = serde_json::from_str::<Everything>(&text).map(drop);
        parsed.unwrap_or_else(|error| panic!("{text}\n{error}"));
    }
}

#[test]
fn as_any_object() {
    for text in samples(&Grammar::json(), 24) {
        assert!(serde_json::from_str::<Value>(&text).unwrap().is_object());
    }
}
