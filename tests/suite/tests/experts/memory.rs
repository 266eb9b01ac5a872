//! How memory is divided between the KV pool and the expert cache.

use laneway_core::{Bytes, Refusal, Tokens};
use laneway_cpu::Cpu;
use laneway_engine::{Backend, Engine, Error};
use laneway_models::{Limits, Model, ModelError};
use laneway_rigged::Rigged;
use laneway_suite::tiny;
use serde_json::json;

use crate::rig::cpu;

const CARD: Bytes = Bytes(40 << 20);

/// The bytes of KV for one position: a key and a value of 16 numbers in each of two layers.
const POSITION: u64 = 128;

/// Loads a model whose experts don't fit the card, and whose KV for one full context fills most of
/// it.
fn on(device: Rigged<Cpu>, expert_memory: Option<Bytes>) -> Model<Rigged<Cpu>> {
    let config = json!({
        "model_type": "qwen3_moe", "vocab_size": 251, "num_hidden_layers": 2, "hidden_size": 64,
        "moe_intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 1,
        "head_dim": 16, "num_experts": 256, "num_experts_per_tok": 2, "norm_topk_prob": true,
        "max_position_embeddings": 262_144,
    });
    Model::load_with(device, &tiny::checkpoint(&config, 1), expert_memory, drop).unwrap()
}

fn on_a_card() -> Model<Rigged<Cpu>> {
    on(Rigged::new(cpu()).spending(CARD), None)
}

#[test]
fn the_default_pool_leaves_a_card_to_its_expert_cache() {
    let capabilities = on_a_card().backend(Limits::default()).unwrap().capabilities();
    assert!(capabilities.stages[0].lending.is_some());
    assert_eq!(capabilities.pool(), Tokens(32_768));
}

#[test]
#[cfg(target_os = "linux")]
fn a_pool_larger_than_the_machine_is_refused_with_the_sizes() {
    let mut config = tiny::granite();
    (config["num_hidden_layers"], config["num_key_value_heads"]) = (json!(64), json!(2));
    let model = Model::load(cpu(), &tiny::checkpoint(&config, 1), drop).unwrap();
    let error = model.backend(Limits::default().pool(Tokens(1 << 30))).unwrap_err().to_string();
    let sizes = "a KV pool of 1073741824 tokens takes 16384.00 GiB, but CPU";
    assert!(error.contains(sizes) && error.contains("has room for"), "{error}");
}

#[test]
fn a_job_gets_a_pool_and_buffers_of_its_own_size() {
    let backend = |limits| on_a_card().backend(limits).unwrap().capabilities();
    let short = backend(Limits::default().job(Tokens(1000)));
    assert_eq!(
        (short.pool(), short.max_rows.0, short.long_hidden_buffer.0),
        (Tokens(1024), 1000, 1000)
    );
    assert_eq!(backend(Limits::default().job(Tokens(128_000))).pool(), Tokens(128_000));
    let endless = backend(Limits::default().job(Tokens::MAX)).pool();
    assert!((128_000..CARD.0 / POSITION).contains(&endless.0.into()), "{endless}");
    assert_eq!(backend(Limits::default().job(Tokens(1000)).pool(Tokens(64))).pool(), Tokens(64));
}

#[test]
fn the_report_accounts_for_the_whole_card() {
    let (model, given) = (on(Rigged::new(cpu()).spending(CARD), Some(Bytes(8 << 20))), 8 << 20);
    let backend = model.backend(Limits::default().job(Tokens(6400))).unwrap();
    let [it] = backend.memory() else { panic!("it has one stage") };
    assert_eq!((it.kv_tokens, it.kv_pool), (Tokens(6400), Bytes(6400 * POSITION)));
    assert!((given * 9 / 10..=given).contains(&it.expert_cache.0), "{it}");
    assert!(it.pinned_experts > CARD, "{it}");
    // The sum is not exact, because the test's device doesn't count the memory of norms' weights.
    let sum = it.weights + it.expert_cache + it.kv_pool + it.rest.unwrap();
    assert!(sum.0.abs_diff(CARD.0) < 1024, "{it}");
    assert!(it.to_string().contains("KV pool 0.8 MiB (6400 tokens)"), "{it}");
}

#[test]
fn a_card_takes_the_pool_that_its_refusal_names() {
    let model = on_a_card();
    let error = model.backend(Limits::default().pool(Tokens(1 << 20))).unwrap_err();
    let ModelError::PoolTooLarge { size, most, .. } = error else { panic!("{error}") };
    assert_eq!(size, Bytes(POSITION << 20));
    on_a_card().backend(Limits::default().pool(most)).unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn the_memory_for_requests_shrinks_to_what_the_pool_leaves() {
    let mut config = tiny::granite();
    (config["num_hidden_layers"], config["num_key_value_heads"]) = (json!(64), json!(2));
    let model = Model::load(cpu(), &tiny::checkpoint(&config, 1), drop).unwrap();
    let error = model.backend(Limits::default().pool(Tokens(1 << 30))).unwrap_err();
    let ModelError::PoolTooLarge { most, .. } = error else { panic!("{error}") };
    // A position takes 16 KiB of the KV pool, so 64 positions take a MiB, the unit of `left` and
    // `budget`. The pool is never written, so it takes no real memory.
    for (left, budget) in [(0, 128), (600, 400), (2000, 1024)] {
        let backend = model.backend(Limits::default().pool(most - Tokens(left * 64))).unwrap();
        let (engine, _driver) = Engine::builder(backend).build().unwrap();
        let error = engine.arrive().try_charge(Bytes::MAX).unwrap_err();
        let Error::Refused(Refusal::PastBudget { most, .. }) = error else { panic!("{error}") };
        assert!((most.0 >> 20).abs_diff(budget * 3 / 4) <= 1, "{most} with {left} MiB left");
    }
}
