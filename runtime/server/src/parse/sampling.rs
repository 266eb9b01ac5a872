//! Reads a request's sampling fields, and fills in defaults for those that it leaves out.

use laneway_core::Sampling;

use super::Fields;
use super::values::between;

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

/// Applies the body's sampling fields on top of the model's `recommended` sampling, or of OpenAI's
/// defaults if the model recommends none. The fields' ranges are checked by the engine.
pub(super) fn take(fields: &mut Fields, recommended: Option<&Sampling>) -> Sampling {
    let mut sampling = recommended.cloned().unwrap_or_else(|| Sampling::default().temperature(1.0));
    for (name, set) in NUMBERS {
        if let Some(number) = fields.take(name) {
            sampling = set(sampling, number);
        }
    }
    if let Some(top_k) = fields.take_with("top_k", |it, path| between(&it, path, -1, i32::MAX)) {
        // Clients turn `top_k` off with 0 or -1.
        sampling.top_k = u32::try_from(top_k).ok().filter(|&top_k| top_k > 0);
    }
    let (least, most) = (i128::from(i64::MIN), i128::from(u64::MAX));
    if let Some(seed) = fields.take_with("seed", |it, path| between(&it, path, least, most)) {
        sampling.seed = Some(seed as u64);
    }
    sampling
}
