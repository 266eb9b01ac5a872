//! The sampler against the plain definition of each setting.

use std::collections::BTreeMap;

use laneway_core::{Sampling, Token, TokenId};
use laneway_engine::Sampler;

/// Returns `len` logits that look random, between `-spread` and `spread`.
fn row(len: u32, spread: f32) -> Vec<f32> {
    let noise = |id: u32| (f64::from(id).powi(2) * 0.618_033_988_7).fract() as f32;
    (0..len).map(|id| spread * (2.0 * noise(id + 1) - 1.0)).collect()
}

fn sample(logits: &[f32], sampling: &Sampling) -> Token {
    Sampler::default().sample(logits, sampling, &[], &[]).unwrap()
}

/// Each id and its probability at `temperature`, likeliest first.
fn softmax(logits: &[f32], temperature: f32) -> Vec<(TokenId, f64)> {
    let weights = logits.iter().map(|&logit| (f64::from(logit) / f64::from(temperature)).exp());
    let mut ranked: Vec<_> = (0..).zip(weights).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    normalised(ranked)
}

fn normalised(weights: Vec<(TokenId, f64)>) -> Vec<(TokenId, f64)> {
    let total: f64 = weights.iter().map(|pair| pair.1).sum();
    weights.into_iter().map(|(id, weight)| (id, weight / total)).collect()
}

fn filtered(logits: &[f32], sampling: &Sampling) -> Vec<(TokenId, f64)> {
    let mut kept = softmax(logits, sampling.temperature);
    kept.truncate(sampling.top_k.unwrap_or(u32::MAX) as usize);
    kept = normalised(kept);
    let (mut before, least) = (0.0, kept[0].1 * f64::from(sampling.min_p));
    kept.retain(|&(_, chance)| {
        let wanted = before < f64::from(sampling.top_p) && chance >= least;
        before += chance;
        wanted
    });
    normalised(kept)
}

#[test]
fn draws_follow_the_filtered_distribution() {
    const DRAWS: usize = 2000;
    let warm = |temperature| Sampling::greedy().temperature(temperature);
    let settings = [
        warm(1.0),
        warm(0.1),
        warm(2.0).top_k(5),
        warm(1.0).top_k(u32::MAX),
        warm(0.5).top_p(0.3),
        warm(5.0).top_p(0.6),
        warm(1.0).min_p(0.7),
        warm(0.3).top_k(20).top_p(0.5),
        warm(0.3).top_p(0.5).min_p(0.4),
        warm(0.3).top_k(40).top_p(0.9).min_p(0.6),
    ];
    let (logits, mut sampler) = (row(301, 4.0), Sampler::default());
    for sampling in settings {
        // Half of the draws vary the seed and half the position: each must look random alone.
        let mut counts = BTreeMap::<TokenId, usize>::new();
        for draw in 0..DRAWS {
            let (seed, position) = if draw % 2 == 0 { (draw, 0) } else { (1, draw) };
            let sampling = sampling.clone().seed(seed as u64);
            let token = sampler.sample(&logits, &sampling, &[0; DRAWS][..position], &[]).unwrap();
            *counts.entry(token.id).or_default() += 1;
        }
        let mut surplus = 0.0;
        for (id, chance) in filtered(&logits, &sampling) {
            let drawn = counts.remove(&id).unwrap_or(0) as f64 / DRAWS as f64;
            assert!(drawn > 0.0 || chance < 0.005, "{id} never came under {sampling:?}");
            surplus += drawn - chance;
            // The Kolmogorov-Smirnov test, at a significance level of 0.001.
            assert!(surplus.abs() < 1.95 / (DRAWS as f64).sqrt(), "{surplus} under {sampling:?}");
        }
        assert!(counts.is_empty(), "{counts:?} were drawn but not kept under {sampling:?}");
    }
}

#[test]
fn log_probabilities_are_the_models_own() {
    let sampling = Sampling::greedy().temperature(3.0).top_k(9).presence_penalty(9.0);
    for (len, spread) in [(1, 1.0), (17, 80.0), (49_155, 0.5), (49_155, 20.0)] {
        let logits = row(len, spread);
        let expected = softmax(&logits, 1.0);
        let sampling = sampling.clone().top_logprobs(64);
        let token = Sampler::default().sample(&logits, &sampling, &[], &[expected[0].0]).unwrap();
        assert_eq!(token.top.len(), expected.len().min(64));
        for (&(id, logprob), &(expected_id, chance)) in token.top.iter().zip(&expected) {
            assert_eq!(id, expected_id);
            assert!((f64::from(logprob) - chance.ln()).abs() < 2e-5, "{logprob} for {chance}");
        }
        assert!(token.top.contains(&(token.id, token.logprob)));
    }
}

#[test]
fn the_lower_id_wins_a_tie() {
    let mut logits = vec![-1.0; 1000];
    (logits[300], logits[600], logits[999]) = (-0.0, 0.0, 0.0);
    let token = sample(&logits, &Sampling::greedy().top_logprobs(5));
    assert_eq!(token.id, 300);
    assert_eq!(token.top.iter().map(|pair| pair.0).collect::<Vec<_>>(), [300, 600, 999, 0, 1]);
    assert_eq!(sample(&logits, &Sampling::greedy().temperature(1.0).top_k(1)).id, 300);
}

#[test]
fn each_penalty_counts_what_it_says() {
    let greedy = Sampling::greedy;
    let mut sampler = Sampler::default();
    let mut choose = |logits: [f32; 2], sampling: Sampling, prompt: &[_], answer: &[_]| {
        sampler.sample(&logits, &sampling, prompt, answer).unwrap().id
    };
    assert_eq!(choose([4.0, 2.1], greedy().repetition_penalty(2.0), &[0], &[]), 1);
    assert_eq!(choose([4.0, 2.1], greedy().repetition_penalty(2.0), &[], &[0]), 1);
    assert_eq!(choose([4.0, 1.9], greedy().repetition_penalty(2.0), &[0, 0], &[0]), 0);
    assert_eq!(choose([-1.0, -1.9], greedy().repetition_penalty(2.0), &[0], &[]), 1);
    assert_eq!(choose([4.0, 3.1], greedy().presence_penalty(1.0), &[0], &[]), 0);
    assert_eq!(choose([4.0, 3.1], greedy().presence_penalty(1.0), &[], &[0]), 1);
    assert_eq!(choose([4.0, 2.9], greedy().presence_penalty(1.0), &[], &[0, 0]), 0);
    assert_eq!(choose([4.0, 2.1], greedy().frequency_penalty(1.0), &[], &[0, 0]), 1);
    assert_eq!(choose([4.0, 1.9], greedy().frequency_penalty(1.0), &[0], &[0, 0]), 0);
    assert_eq!(choose([4.0, 3.0], greedy().frequency_penalty(-2.0), &[], &[1, 77]), 1);
}

#[test]
fn a_choice_owes_nothing_to_earlier_ones() {
    let sampling = Sampling::greedy().temperature(1.0).top_p(0.9).frequency_penalty(0.5).seed(3);
    let (logits, mut used, mut answer) = (row(700, 3.0), Sampler::default(), Vec::new());
    for _ in 0..50 {
        used.sample(&row(90, 1.0), &sampling.clone().top_k(3), &[1], &[2, 2]).unwrap();
        let token = used.sample(&logits, &sampling, &[5], &answer).unwrap();
        assert_eq!(token, Sampler::default().sample(&logits, &sampling, &[5], &answer).unwrap());
        answer.push(token.id);
    }
}

#[test]
fn broken_logits_and_extreme_settings_still_give_a_real_token() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows: [(&[f32], &[TokenId]); 4] = [
        (&[nan, 1.0, -inf, 0.5, -nan], &[1, 3]),
        (&[nan, inf, -inf, inf], &[1, 3]),
        (&[-inf, f32::MIN, nan], &[1]),
        (&[f32::MAX, nan, f32::MIN], &[0, 2]),
    ];
    let extremes: [fn(Sampling) -> Sampling; 8] = [
        |sampling| sampling,
        |sampling| sampling.top_k(2),
        |sampling| sampling.top_p(f32::MIN_POSITIVE),
        |sampling| sampling.min_p(1.0),
        |sampling| sampling.repetition_penalty(f32::MAX),
        |sampling| sampling.repetition_penalty(f32::MIN_POSITIVE),
        |sampling| sampling.frequency_penalty(f32::MAX),
        |sampling| sampling.frequency_penalty(f32::MIN).presence_penalty(f32::MAX),
    ];
    for (logits, real) in rows {
        for temperature in [0.0, 1e-45, 1.0, f32::MAX] {
            for (extreme, seed) in extremes.into_iter().zip(0..) {
                let sampling = Sampling::greedy().temperature(temperature).top_logprobs(5);
                let (sampling, answer) = (extreme(sampling.seed(seed)), [0, 0, 1, 1, 2, 2, 3]);
                let token = Sampler::default().sample(logits, &sampling, &[], &answer).unwrap();
                assert!(real.contains(&token.id), "{token:?} from {logits:?} under {sampling:?}");
                assert!(token.logprob <= 0.0);
                assert_eq!(token.top.iter().map(|pair| pair.0).collect::<Vec<_>>(), real);
            }
        }
    }
}

#[test]
fn a_row_without_a_real_logit_is_a_fault() {
    for logits in [&[f32::NAN, f32::NEG_INFINITY][..], &[]] {
        let fault = Sampler::default().sample(logits, &Sampling::greedy(), &[], &[]).unwrap_err();
        assert!(fault.to_string().contains("NaN"), "{fault}");
    }
}

#[test]
fn scoring_a_token_gives_what_drawing_it_gave() {
    let mut sampler = Sampler::default();
    for (seed, logits) in [row(700, 3.0), vec![0.0, f32::INFINITY, f32::NAN]].iter().enumerate() {
        let sampling = Sampling::default().temperature(2.0).seed(seed as u64).top_logprobs(4);
        let drawn = sample(logits, &sampling);
        assert_eq!(sampler.score(logits, drawn.id, 4), Ok(drawn));
        assert!(sampler.score(logits, logits.len() as TokenId, 0).is_err());
    }
}
