//! Tests that span Laneway's crates.

pub mod cases;
pub mod company;
pub mod draws;
pub mod experts;
pub mod gguf;
pub mod pictures;
pub mod quantised;
pub mod ring;
pub mod tiny;
