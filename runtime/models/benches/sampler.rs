//! Prints how long one core takes to choose a token from one row of logits the size of Granite's
//! vocabulary.

use std::hint::black_box;
use std::time::Instant;

use laneway_core::{Sampling, TokenId};
use laneway_engine::Sampler;

const VOCABULARY: u32 = 49_155;

fn main() {
    // The probabilities follow Zipf's law, so that nine tenths of the probability lie in about 60
    // tokens.
    let rank = |id: u32| 1 + (u64::from(id) * 30_011 % u64::from(VOCABULARY));
    let logits: Vec<_> = (0..VOCABULARY).map(|id| -1.5 * (rank(id) as f32).ln()).collect();
    let (prompt, answer): (Vec<TokenId>, Vec<TokenId>) = ((0..4096).collect(), (0..256).collect());
    let warm = || Sampling::greedy().temperature(1.0);
    let settings = [
        ("greedy", Sampling::greedy()),
        ("greedy, 5 alternatives", Sampling::greedy().top_logprobs(5)),
        ("greedy, penalties", Sampling::greedy().repetition_penalty(1.1).frequency_penalty(0.1)),
        ("temperature 1", warm()),
        ("top_k 50", warm().top_k(50)),
        ("top_p 0.9", warm().top_p(0.9)),
        ("top_p 0.9, temperature 2", warm().top_p(0.9).temperature(2.0)),
    ];
    let mut sampler = Sampler::default();
    for (name, sampling) in settings {
        let time = |_| {
            let start = Instant::now();
            black_box(sampler.sample(black_box(&logits), &sampling, &prompt, &answer).is_ok());
            start.elapsed()
        };
        let mut times: Vec<_> = (0..201).map(time).collect();
        times.sort();
        println!("{name:26}{:>9.1?}", times[times.len() / 2]);
    }
}
