//! Rotary positions: how fast each pair of a head turns.

use std::f32::consts::TAU;

use serde_json::Value;

use super::Fields;
use super::decoder::LONGEST_CONTEXT;
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rope {
    base: f32,
    /// How many times slower the slowed pairs turn, to reach past the context of pretraining.
    factor: f32,
    /// Without one, every pair is slowed.
    ramp: Option<Ramp>,
}

/// Llama 3 slows the pairs that turn at most `low` times in its first `context`, keeps those that
/// turn at least `high` times, and blends the rest.
#[derive(Clone, Copy, Debug)]
struct Ramp {
    context: f32,
    low: f32,
    high: f32,
}

impl Rope {
    /// transformers 5 moved `rope_theta` into `rope_parameters`, which `rope_scaling` overrides.
    pub(super) fn read(fields: Fields<'_>, context: usize) -> Result<Self> {
        let base = fields.factor("rope_theta", 10_000.0)?;
        let mut rope = Self { base, factor: 1.0, ramp: None };
        for group in ["rope_parameters", "rope_scaling"] {
            fields.only(group, is_known)?;
            let Some(parameters) = fields.get(group) else { continue };
            let group = fields.within(group)?;
            let ramp = || Ramp::read(group, fields, context);
            rope = Self {
                base: group.factor("rope_theta", rope.base)?,
                factor: group.factor("factor", 1.0)?,
                ramp: (kind(parameters) == "llama3").then(ramp).transpose()?,
            };
        }
        Ok(rope)
    }

    /// The angle per position of each pair of a head of `size`, rounded where transformers rounds
    /// it: an error in the last bit grows with the position.
    pub(crate) fn frequencies(self, size: usize) -> Vec<f32> {
        let period = |exponent: f32| f64::from(self.base).powf(exponent.into()) as f32;
        let plain = (0..size).step_by(2).map(|index| 1.0 / period(index as f32 / size as f32));
        let scaled = plain.map(|frequency| {
            let kept = self.ramp.map_or(0.0, |ramp| ramp.kept(frequency));
            (1.0 - kept) * frequency / self.factor + kept * frequency
        });
        scaled.collect()
    }
}

impl Ramp {
    /// As in transformers, the first context is taken from the `outer` config, else from rope's own
    /// `fields`, and is else the model's whole `context`.
    fn read(fields: Fields<'_>, outer: Fields<'_>, context: usize) -> Result<Self> {
        const FIRST: &str = "original_max_position_embeddings";
        let context = fields.size(FIRST, Some(context), LONGEST_CONTEXT)?;
        let context = outer.size(FIRST, Some(context), LONGEST_CONTEXT)?;
        let low = fields.factor("low_freq_factor", 1.0)?;
        let high = fields.factor("high_freq_factor", 4.0)?;
        if high <= low {
            return Err(fields.bad("high_freq_factor", format!("above low_freq_factor, {low}")));
        }
        Ok(Self { context: context as f32, low, high })
    }

    fn kept(self, frequency: f32) -> f32 {
        let turns = self.context / (TAU / frequency);
        ((turns - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }
}

fn kind(parameters: &Value) -> &str {
    parameters["rope_type"].as_str().or(parameters["type"].as_str()).unwrap_or("default")
}

fn is_known(parameters: &Value) -> bool {
    let kind = kind(parameters);
    let is_understood = |(name, value): (&String, &Value)| match name.as_str() {
        _ if value.is_null() => true,
        "rope_theta" => true,
        "rope_type" | "type" => value == kind && ["default", "linear", "llama3"].contains(&kind),
        "factor" => kind != "default" || value == 1.0,
        "low_freq_factor" | "high_freq_factor" | "original_max_position_embeddings" => {
            kind == "llama3"
        }
        "partial_rotary_factor" => value == 1.0,
        _ => false,
    };
    parameters.as_object().is_some_and(|parameters| parameters.iter().all(is_understood))
}
