//! Tests that span Laneway's crates.

pub mod pictures;
pub mod rigged;
pub mod ring;
pub mod tiny;
