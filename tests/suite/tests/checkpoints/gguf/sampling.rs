//! The sampling settings in a GGUF file's metadata.

use laneway_core::Sampling;
use serde_json::json;

use super::{file, opened};

#[test]
fn the_files_sampling_is_the_models() {
    let sampling = |file| opened(&file, |it| it.config().sampling().cloned()).unwrap();
    assert_eq!(sampling(file("linear")), None);
    let recommending = file("linear")
        .with("general.sampling.temp", json!(0.5))
        .with("general.sampling.top_k", json!(20))
        .with("general.sampling.top_p", json!(0.75))
        .with("general.sampling.min_p", json!(0.125))
        .with("general.sampling.penalty_repeat", json!(1.25));
    let filters = Sampling::default().temperature(0.5).top_k(20).top_p(0.75).min_p(0.125);
    assert_eq!(sampling(recommending), Some(filters.repetition_penalty(1.25)));
}
