//! Tests that span Laneway's crates.

pub mod cases;
pub mod company;
pub mod draws;
pub mod experts;
pub mod gguf;
pub mod hybrids;
pub mod pictures;
pub mod quantised;
pub mod ring;
pub mod runs;
pub mod schedules;
pub mod sighted;
pub mod tiny;
