//! The pages of the manual that have Rust in them, which `cargo test` compiles and runs.
//!
//! `.ci/checks/manual.py` fails if such a page is not listed here.

#![cfg(doctest)]

#[doc = include_str!("../docs/agents.md")]
struct Agents;

#[doc = include_str!("../docs/command.md")]
struct Command;

#[doc = include_str!("../docs/capacity.md")]
struct Capacity;

#[doc = include_str!("../docs/constraints.md")]
struct Constraints;

#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[doc = include_str!("../docs/layer-split.md")]
struct LayerSplit;

#[doc = include_str!("../docs/experts.md")]
struct Experts;

#[doc = include_str!("../docs/explaining.md")]
struct Explaining;

#[doc = include_str!("../docs/models.md")]
struct Models;

#[doc = include_str!("../docs/pictures.md")]
struct Pictures;

#[doc = include_str!("../docs/policies.md")]
struct Policies;

#[doc = include_str!("../docs/request-memory.md")]
struct RequestMemory;

#[doc = include_str!("../docs/mounting.md")]
struct Mounting;

#[doc = include_str!("../docs/scoring.md")]
struct Scoring;

#[doc = include_str!("../docs/simulating.md")]
struct Simulating;

#[doc = include_str!("../docs/tenants.md")]
struct Tenants;

#[doc = include_str!("../docs/testing.md")]
struct Testing;

#[doc = include_str!("../docs/tokenizers.md")]
struct Tokenizers;

#[doc = include_str!("../docs/traces.md")]
struct Traces;
