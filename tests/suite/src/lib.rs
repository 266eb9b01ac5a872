//! Tests that span Laneway's crates.

pub mod tiny;
