//! Choosing a token from a row of logits.

/// Chooses tokens.
#[derive(Debug, Default)]
pub struct Sampler;
