//! Tests that span Laneway's crates.

pub mod rigged;
pub mod tiny;
