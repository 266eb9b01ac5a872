//! Choosing a token on the device, to the bit as the engine's sampler would.

/// How to choose a token from one row of logits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Draw {
    /// The state of the SplitMix64 stream that it draws from.
    pub rng_state: u64,
    /// Divides the logits. 0 takes the first of the likeliest tokens.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens. 0 keeps all.
    pub top_k: u32,
    /// Keeps the fewest likeliest tokens whose probabilities add up to this.
    pub top_p: f32,
    /// Drops tokens less likely than this share of the likeliest.
    pub min_p: f32,
}

/// A token that a device has chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Drawn {
    /// Which token it is.
    pub id: u32,
    /// Its logit, less the row's highest.
    pub log_weight: f32,
    /// The sum of every token's probability over the likeliest one's, at a temperature of 1. It is
    /// zero if all the logits are NaN or -∞.
    pub total: f64,
}
