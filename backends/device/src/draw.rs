//! What a device needs to choose a token itself, with exactly the result of the engine's sampler.

/// How to choose a token from one row of logits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Draw {
    /// The state of the SplitMix64 generator from which the draw takes its random numbers.
    pub rng_state: u64,
    /// Divides the logits. At 0, the likeliest token is taken, and the lowest id wins a tie.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens. 0 keeps all.
    pub top_k: u32,
    /// Keeps the smallest set of likeliest tokens whose probabilities add up to at least this.
    pub top_p: f32,
    /// Drops tokens less likely than this share of the likeliest.
    pub min_p: f32,
}

/// A token that a device has chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Drawn {
    /// The token's id.
    pub id: u32,
    /// The token's logit, minus the row's highest logit.
    pub log_weight: f32,
    /// The sum of `exp(logit - highest logit)` over the whole row. It is zero if all the logits are
    /// NaN or -∞.
    pub total: f64,
}
