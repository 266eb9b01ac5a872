//! The plan of an expert cache, for a model whose experts don't all fit its device.

#![forbid(unsafe_code)]

pub mod residency;
pub mod ring;
