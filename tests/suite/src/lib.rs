//! Tests that span Laneway's crates.
