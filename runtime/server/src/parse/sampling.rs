//! Reads a request's sampling fields, and fills in defaults for those that it leaves out.

use laneway_core::Sampling;

use crate::ApiError;
use crate::fields::{Fields, between};

type Setter = fn(Sampling, f32) -> Sampling;

const NUMBERS: [(&str, Setter); 6] = [
    ("temperature", Sampling::temperature),
    // OpenAI accepts `top_p: 0` to mean only the likeliest token, but the engine needs it above 0.
    ("top_p", |it, top_p| it.top_p(if top_p == 0.0 { f32::MIN_POSITIVE } else { top_p })),
    ("min_p", Sampling::min_p),
    ("repetition_penalty", Sampling::repetition_penalty),
    ("presence_penalty", Sampling::presence_penalty),
    ("frequency_penalty", Sampling::frequency_penalty),
];

/// The sampling fields that were present in a body. Their ranges are checked by the engine.
pub(super) struct SamplingFields {
    numbers: Vec<(Setter, f32)>,
    top_k: Option<i32>,
    seed: Option<u64>,
}

impl SamplingFields {
    pub fn take(fields: &mut Fields) -> Result<Self, ApiError> {
        let mut this = Self { numbers: Vec::new(), top_k: None, seed: None };
        for (name, set) in NUMBERS {
            this.numbers.extend(fields.take(name)?.map(|number| (set, number)));
        }
        if let Some(top_k) = fields.take("top_k")? {
            this.top_k = Some(between(&top_k, "top_k", -1, i32::MAX)?);
        }
        if let Some(seed) = fields.take("seed")? {
            let seed = between::<i128>(&seed, "seed", i64::MIN.into(), u64::MAX.into())?;
            this.seed = Some(seed as u64);
        }
        Ok(this)
    }

    /// Applies these fields on top of the model's recommended sampling, or of OpenAI's defaults if
    /// the model recommends none.
    pub fn over(&self, models: Option<&Sampling>) -> Sampling {
        let defaults = models.cloned().unwrap_or_else(|| Sampling::default().temperature(1.0));
        let mut sampling = self.numbers.iter().fold(defaults, |it, &(set, number)| set(it, number));
        if let Some(top_k) = self.top_k {
            // Clients turn `top_k` off with 0 or -1.
            sampling.top_k = u32::try_from(top_k).ok().filter(|&top_k| top_k > 0);
        }
        sampling.seed = self.seed.or(sampling.seed);
        sampling
    }
}
