//! Rotary position embeddings (rope): reads their config, and computes their frequencies.
//!
//! Rope rotates each pair of a head's numbers by the position times that pair's frequency. To reach
//! past the context of pretraining, a model divides some or all of the frequencies by a factor.

use std::f32::consts::TAU;

use laneway_device::Axes;
use serde_json::Value;

use super::Fields;
use super::decoder::LONGEST_CONTEXT;
use crate::error::Result;
use crate::manifest::Conversion;

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
const SHARE: &str = "partial_rotary_factor";
const SECTIONS: &str = "mrope_section";

/// Which of a head's numbers an architecture's rope turns, and by what.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rotation {
    /// All of them turn with the position.
    Whole,
    /// Only the first ones do, as many as `partial_rotary_factor` says. Queries and keys must be
    /// normed just before.
    Partial,
    /// As `Partial`, but the pairs take turns to follow a row's time, height and width.
    Multimodal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rope {
    base: f32,
    /// What the scaled frequencies are divided by. 1 for plain rope.
    factor: f32,
    scaling: Scaling,
    /// How many of a head's first numbers turn, unless the rotation is [`Rotation::Whole`].
    partial: Option<usize>,
    pub(crate) axes: Option<Axes>,
}

/// Which of rope's frequencies are divided by the scaling `factor`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scaling {
    /// Every frequency is divided by the factor.
    Linear,
    /// Llama 3 divides only the low frequencies by the factor. Between the ramp's `low` and `high`
    /// it blends the divided and the plain frequency, linearly in the number of rotations that the
    /// frequency makes over the ramp's `context`.
    Llama3(Ramp),
    /// YaRN also divides only the low frequencies, but its blend is linear in the pair's index. It
    /// also multiplies queries and keys by `attention_factor`. With `truncate`, the ends of the
    /// blend are rounded outwards to whole indices.
    Yarn { ramp: Ramp, truncate: bool, attention_factor: f32 },
}

/// Pairs that make at most `low` rotations in the `context` of pretraining are scaled. Pairs that
/// make at least `high` rotations keep their frequency. Pairs in between get a blend of the two.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Ramp {
    context: f32,
    low: f32,
    high: f32,
}

impl Rope {
    /// Reads the rope of a config whose `max_position_embeddings` is `positions`, and whose heads
    /// have `head` numbers.
    ///
    /// transformers 5 writes `rope_parameters`. transformers 4 writes `rope_theta` and
    /// `rope_scaling`, which wins if a config has both spellings.
    pub(super) fn read(
        outer: Fields<'_>,
        positions: usize,
        rotation: Rotation,
        head: usize,
    ) -> Result<Self> {
        let base = outer.factor("rope_theta", 10_000.0)?;
        let mut rope =
            Self { base, factor: 1.0, scaling: Scaling::Linear, partial: None, axes: None };
        let (mut with_share, mut with_sections) = (outer, None);
        for group in ["rope_parameters", "rope_scaling"] {
            outer.only(group, |parameters| is_supported(parameters, rotation))?;
            let Some(kind) = outer.get(group).map(kind) else { continue };
            let fields = outer.within(group)?;
            with_share = fields.get(SHARE).map_or(with_share, |_| fields);
            with_sections = fields.get(SECTIONS).map(|_| fields).or(with_sections);
            // `original_max_position_embeddings` may be at the top of the config or among the rope
            // settings. As in transformers, the one at the top wins.
            let original = || {
                let nested = fields.size(ORIGINAL_CONTEXT, Some(positions), LONGEST_CONTEXT)?;
                outer.size(ORIGINAL_CONTEXT, Some(nested), LONGEST_CONTEXT).map(|size| size as f32)
            };
            rope.base = fields.factor("rope_theta", rope.base)?;
            if kind == "yarn" && rope.base <= 1.0 {
                let holder = fields.get("rope_theta").map_or(outer, |_| fields);
                return Err(holder.bad("rope_theta", "above 1 for YaRN"));
            }
            (rope.factor, rope.scaling) = match kind {
                "yarn" => yarn(fields, original()?, positions)?,
                "llama3" => (fields.factor("factor", 1.0)?, llama3(fields, original()?)?),
                _ => (fields.factor("factor", 1.0)?, Scaling::Linear),
            };
        }
        rope.partial =
            (rotation != Rotation::Whole).then(|| partial(with_share, head)).transpose()?;
        rope.axes = (rotation == Rotation::Multimodal).then(|| axes(with_sections)).transpose()?;
        Ok(rope)
    }

    /// How many numbers turn, in a head of `size`.
    pub(crate) fn rotated(self, size: usize) -> usize {
        self.partial.unwrap_or(size)
    }

    /// The context of a model whose `max_position_embeddings` is `positions`.
    ///
    /// Qwen's users switch YaRN on without raising that field. So with YaRN, the context is at
    /// least the context of pretraining times the factor.
    pub(super) fn context(self, positions: usize) -> usize {
        let Scaling::Yarn { ramp, .. } = self.scaling else { return positions };
        ((ramp.context * self.factor) as usize).clamp(positions, LONGEST_CONTEXT)
    }

    /// YaRN multiplies both queries and keys by its attention factor. This returns the square of
    /// that, which has the same effect when it multiplies the scores. It is 1 without YaRN, and
    /// where the factor goes [on the gains](Self::on_gains) instead.
    pub(super) fn score_factor(self) -> f32 {
        match (self.scaling, self.partial) {
            (Scaling::Yarn { attention_factor, .. }, None) => attention_factor * attention_factor,
            _ => 1.0,
        }
    }

    /// YaRN's attention factor applies only to the numbers that turn. So with partial rope it can't
    /// go on the scores, and this puts it on the gains of the norms that come before rope.
    pub(crate) fn on_gains(self) -> Option<Conversion> {
        let Scaling::Yarn { attention_factor: factor, .. } = self.scaling else { return None };
        Some(Conversion::ScaleFirst { count: self.partial?, factor })
    }

    /// The angle per position of each pair in a head of `size` numbers. Each intermediate result is
    /// rounded as in transformers, because an error in a frequency's last bit grows with the
    /// position.
    pub(crate) fn frequencies(self, size: usize) -> Vec<f32> {
        let size = self.rotated(size);
        let frequency = |pair: usize| {
            let exponent = (2 * pair) as f32 / size as f32;
            let period = f64::from(self.base).powf(exponent.into()) as f32;
            let plain = 1.0 / period;
            match self.scaling {
                Scaling::Linear => plain / self.factor,
                Scaling::Llama3(Ramp { context, low, high }) => {
                    let kept = ((context / (TAU / plain) - low) / (high - low)).clamp(0.0, 1.0);
                    (1.0 - kept) * plain / self.factor + kept * plain
                }
                Scaling::Yarn { ramp, truncate, .. } => {
                    let (start, len) = ramp.in_pairs(self.base, size, truncate);
                    let kept = 1.0 - ((pair as f32 - start) / len).clamp(0.0, 1.0);
                    1.0 / (self.factor * period) * (1.0 - kept) + plain * kept
                }
            }
        };
        (0..size / 2).map(frequency).collect()
    }
}

impl Ramp {
    /// The index of the rope frequency at which YaRN starts to blend from plain to scaled
    /// frequencies, and how many indices the blend spans, which is never 0.
    fn in_pairs(self, base: f32, size: usize, truncate: bool) -> (f32, f32) {
        let [start, end] = [self.high, self.low].map(|rotations| {
            let period = f64::from(self.context) / (f64::from(rotations) * std::f64::consts::TAU);
            size as f64 * period.ln() / (2.0 * f64::from(base).ln())
        });
        let (start, end) = if truncate { (start.floor(), end.ceil()) } else { (start, end) };
        let (start, end) = (start.max(0.0), end.min(size as f64 - 1.0));
        (start as f32, if start == end { 0.001 } else { (end - start) as f32 })
    }
}

/// How many numbers partial rope turns in a head of `size`.
fn partial(fields: Fields<'_>, size: usize) -> Result<usize> {
    let rotated = fields.number(SHARE, Some(1.0)).map(|share| (size as f64 * share) as usize);
    rotated.filter(|count| (2..=size).contains(count) && count.is_multiple_of(2)).ok_or_else(|| {
        fields.bad(SHARE, format!("a share of a head's {size} numbers that makes whole pairs"))
    })
}

/// The axes that the `mrope_section` among `fields` gives, or else transformers' default ones.
///
/// The frequencies go to time, height and width in rotation, until height or width has as many as
/// its section says. Time gets all the others.
fn axes(fields: Option<Fields<'_>>) -> Result<Axes> {
    let given = |fields: Fields<'_>| {
        let list = fields.get(SECTIONS).and_then(Value::as_array);
        let counts = list.and_then(|it| it.iter().map(Value::as_u64).collect::<Option<Vec<_>>>());
        match counts.as_deref() {
            Some(&[_, height, width] | &[_, height, width, 0]) => Ok([height, width]),
            _ => Err(fields.bad(SECTIONS, "a list of three whole numbers")),
        }
    };
    let [height, width] = fields.map_or(Ok([11, 10]), given)?;
    let mask = |first, count: u64| {
        (first..u64::BITS).step_by(3).zip(0..count).map(|(frequency, _)| 1 << frequency).sum()
    };
    Ok(Axes { height: mask(1, height), width: mask(2, width) })
}

fn llama3(fields: Fields<'_>, context: f32) -> Result<Scaling> {
    let low = fields.factor("low_freq_factor", 1.0)?;
    let high = fields.factor("high_freq_factor", 4.0)?;
    if high <= low {
        return Err(fields.bad("high_freq_factor", format!("above low_freq_factor, {low}")));
    }
    Ok(Scaling::Llama3(Ramp { context, low, high }))
}

/// YaRN's factor and scaling, for a model that was pretrained with `context` positions.
fn yarn(fields: Fields<'_>, context: f32, positions: usize) -> Result<(f32, Scaling)> {
    let factor = fields.factor("factor", positions as f32 / context)?;
    if factor < 1.0 {
        return Err(fields.bad("factor", "at least 1"));
    }
    // transformers takes a 0 in these fields as unset.
    let optional = |field| {
        let is_set = fields.get(field).is_some_and(|value| value != 0.0);
        is_set.then(|| fields.factor(field, 1.0)).transpose()
    };
    let (low, high) =
        (optional("beta_slow")?.unwrap_or(1.0), optional("beta_fast")?.unwrap_or(32.0));
    if high < low {
        return Err(fields.bad("beta_fast", format!("at least beta_slow, {low}")));
    }
    let growth = |mscale: f32| 0.1 * f64::from(mscale) * f64::from(factor).ln() + 1.0;
    let implied = match (optional("mscale")?, optional("mscale_all_dim")?) {
        (Some(mscale), Some(all_dim)) => growth(mscale) / growth(all_dim),
        _ => growth(1.0),
    };
    let attention_factor = fields.factor("attention_factor", implied as f32)?;
    if !(1e-3..=1e3).contains(&attention_factor) {
        let must_be = "from 0.001 to 1000, whether it is given or follows from mscale";
        return Err(fields.bad("attention_factor", must_be));
    }
    let truncate = fields.get("truncate").is_none() || fields.flag("truncate")?;
    Ok((factor, Scaling::Yarn { ramp: Ramp { context, low, high }, truncate, attention_factor }))
}

fn kind(parameters: &Value) -> &str {
    parameters["rope_type"].as_str().or(parameters["type"].as_str()).unwrap_or("default")
}

/// Whether the kind of rope is implemented, and every one of its `parameters` is understood.
fn is_supported(parameters: &Value, rotation: Rotation) -> bool {
    let kind = kind(parameters);
    let is_understood = |(name, value): (&String, &Value)| match name.as_str() {
        _ if value.is_null() => true,
        "rope_theta" => true,
        "rope_type" | "type" => {
            value == kind && ["default", "linear", "llama3", "yarn"].contains(&kind)
        }
        "factor" => kind != "default" || value == 1.0,
        ORIGINAL_CONTEXT => kind == "llama3" || kind == "yarn",
        "low_freq_factor" | "high_freq_factor" => kind == "llama3",
        "attention_factor" | "beta_fast" | "beta_slow" | "mscale" | "mscale_all_dim"
        | "truncate" => kind == "yarn",
        SHARE => rotation != Rotation::Whole || value == 1.0,
        SECTIONS => rotation == Rotation::Multimodal,
        "mrope_interleaved" => rotation == Rotation::Multimodal && value == true,
        _ => false,
    };
    parameters.as_object().is_some_and(|parameters| parameters.iter().all(is_understood))
}
