//! The sampling settings that a model's files recommend.

use laneway_core::Sampling;

use super::Fields;
use crate::error::Result;

type Setter = fn(Sampling, f32) -> Sampling;

/// The kinds of file that recommend settings. Each has its own names for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    GenerationConfig,
    Gguf,
}

/// The settings in `fields`, or `None` if the file recommends nothing.
///
/// As in vLLM, the temperature is 1 and each filter is off unless the file says otherwise. As in
/// transformers, `do_sample: false` is greedy whatever the temperature.
pub(crate) fn read(fields: Fields<'_>, format: Format) -> Result<Option<Sampling>> {
    let key = |in_config, in_gguf| if format == Format::Gguf { in_gguf } else { in_config };
    // In these files a `top_p` of 0 means that only the likeliest token is kept. `Sampling` refuses
    // 0, so it is given the smallest positive number instead.
    let top_p: Setter = |it, top_p| it.top_p(if top_p == 0.0 { f32::MIN_POSITIVE } else { top_p });
    let numbers: [(_, _, Setter); 4] = [
        ("temperature", "general.sampling.temp", Sampling::temperature),
        ("top_p", "general.sampling.top_p", top_p),
        ("min_p", "general.sampling.min_p", Sampling::min_p),
        ("repetition_penalty", "general.sampling.penalty_repeat", Sampling::repetition_penalty),
    ];
    let neutral = || Sampling::default().temperature(1.0);
    let mut found = None;
    for (in_config, in_gguf, set) in numbers {
        let key = key(in_config, in_gguf);
        let Some(value) = fields.get(key) else { continue };
        let number = value.as_f64().ok_or_else(|| fields.bad(key, "a number"))?;
        let sampling = set(found.unwrap_or_else(neutral), number as f32);
        if let Some((_, must_be)) = sampling.fault() {
            return Err(fields.bad(key, must_be));
        }
        found = Some(sampling);
    }
    let key = key("top_k", "general.sampling.top_k");
    if let Some(value) = fields.get(key) {
        let top_k = value.as_f64().filter(|top_k| top_k.fract() == 0.0 && *top_k >= -1.0);
        let must_be = "a whole number above 0, or 0 or -1 to keep all tokens";
        let top_k = top_k.ok_or_else(|| fields.bad(key, must_be))?;
        found.get_or_insert_with(neutral).top_k = (top_k > 0.0).then_some(top_k as u32);
    }
    if format == Format::GenerationConfig && fields.get("do_sample").is_some() {
        let sampling = found.get_or_insert_with(neutral);
        if !fields.flag("do_sample")? {
            sampling.temperature = 0.0;
        }
    }
    Ok(found)
}
