//! The sampling settings that a model's files recommend.

use laneway_core::Sampling;

use super::Fields;
use crate::error::Result;

type Setter = fn(Sampling, f32) -> Sampling;

/// What one file format calls each setting.
pub(crate) struct SamplingKeys {
    /// The key that asks for greedy sampling when its value is false.
    do_sample: Option<&'static str>,
    temperature: &'static str,
    top_k: &'static str,
    top_p: &'static str,
    min_p: &'static str,
    repetition_penalty: &'static str,
}

impl SamplingKeys {
    pub(crate) const GENERATION_CONFIG: Self = Self {
        do_sample: Some("do_sample"),
        temperature: "temperature",
        top_k: "top_k",
        top_p: "top_p",
        min_p: "min_p",
        repetition_penalty: "repetition_penalty",
    };

    pub(crate) const GGUF: Self = Self {
        do_sample: None,
        temperature: "general.sampling.temp",
        top_k: "general.sampling.top_k",
        top_p: "general.sampling.top_p",
        min_p: "general.sampling.min_p",
        repetition_penalty: "general.sampling.penalty_repeat",
    };

    /// The settings in `fields`, or `None` if the file recommends nothing.
    ///
    /// As in vLLM, the temperature is 1 and each filter is off unless the file says otherwise. As
    /// in transformers, `do_sample: false` is greedy whatever the temperature.
    pub(super) fn read(&self, fields: Fields<'_>) -> Result<Option<Sampling>> {
        let numbers: [(_, Setter); 4] = [
            (self.temperature, Sampling::temperature),
            // A `top_p` of 0 keeps the likeliest token alone.
            (self.top_p, |it, top_p| {
                it.top_p(if top_p == 0.0 { f32::MIN_POSITIVE } else { top_p })
            }),
            (self.min_p, Sampling::min_p),
            (self.repetition_penalty, Sampling::repetition_penalty),
        ];
        let neutral = || Sampling::default().temperature(1.0);
        let mut found = None;
        for (key, set) in numbers {
            let Some(value) = fields.get(key) else { continue };
            let number = value.as_f64().ok_or_else(|| fields.bad(key, "a number"))?;
            let sampling = set(found.unwrap_or_else(neutral), number as f32);
            if let Some((_, must_be)) = sampling.fault() {
                return Err(fields.bad(key, must_be));
            }
            found = Some(sampling);
        }
        if let Some(value) = fields.get(self.top_k) {
            let top_k = value.as_f64().filter(|top_k| top_k.fract() == 0.0 && *top_k >= -1.0);
            let must_be = "a whole number above 0, or 0 or -1 to keep all tokens";
            let top_k = top_k.ok_or_else(|| fields.bad(self.top_k, must_be))?;
            found.get_or_insert_with(neutral).top_k = (top_k > 0.0).then_some(top_k as u32);
        }
        if let Some(key) = self.do_sample.filter(|key| fields.get(key).is_some()) {
            let sampling = found.get_or_insert_with(neutral);
            if !fields.flag(key)? {
                sampling.temperature = 0.0;
            }
        }
        Ok(found)
    }
}
