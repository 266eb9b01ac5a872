//! What a hybrid model's back end declares, and how it divides its memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use laneway_core::{Bytes, Rows, Tokens, Work};
use laneway_device::DeviceError;
use laneway_engine::Backend;
use laneway_models::{Limits, Model, ModelBackend, ModelError, Split};
use laneway_suite::tiny;
use serde_json::{Value, json};

use crate::{assert_names, cpu};

/// The size of a state of [`tiny::qwen3_5_moe`]. Each of three layers has four matrices of 32 by
/// 32, and three rows of its convolution's 256 channels.
const STATE: u64 = 3 * (4 * 32 * 32 + 3 * 256) * 4;

fn backend(config: &Value, card: Option<u64>, limits: Limits) -> Result<ModelBackend, ModelError> {
    let device = card.map_or(cpu(), |mib| cpu().spending(Bytes(mib << 20)));
    Model::load(device, &tiny::checkpoint(config, 1), drop)?.backend(limits)
}

fn states(backend: &ModelBackend) -> u32 {
    backend.capabilities().recurrence.unwrap().states
}

#[test]
fn states_coordinates_and_lookups_are_declared_and_guesses_are_not() {
    let declared =
        |config| backend(&config, None, Limits::default().max_guesses(3)).unwrap().capabilities();
    let (plain, moe, exp) = (tiny::granite(), tiny::qwen3_5_moe(), tiny::qwen4_exp());
    let [plain, moe, exp] = [plain, moe, exp].map(declared);
    assert!(plain.recurrence.is_none() && !plain.coordinates && plain.max_guesses == 3);
    assert!(moe.coordinates && moe.lookups.is_empty() && moe.max_guesses == 0);
    assert_eq!(moe.recurrence.map(|it| (it.states, it.size)), Some((16 + 64, Bytes(STATE))));
    // The n-gram block keeps nine rows of four streams, and a picture's rows are one stream wide.
    assert_eq!(exp.recurrence.unwrap().size, Bytes(STATE + 9 * 4 * 64 * 4));
    assert_eq!((exp.lookups[0].layer, exp.picture_row), (1, Some(Bytes(4 * 64))));
}

#[test]
fn snapshots_get_the_memory_that_is_asked_for_or_are_refused() {
    let with = |size| {
        let limits = Limits::default().slots(2).snapshot_memory(Bytes(size));
        backend(&tiny::qwen3_5_moe(), Some(8), limits)
    };
    assert_eq!(states(&with(0).unwrap()), 2);
    let backend = with(6 * STATE - 1).unwrap();
    assert_eq!((states(&backend), backend.memory()[0].state_pool), (7, Bytes(7 * STATE)));
    assert_names(&backend.memory()[0], &["recurrent states 0.4 MiB (7)"]);
    assert_names(with(1 << 30).unwrap_err(), &["snapshots are given 1.00 GiB", "has room for"]);
}

#[test]
fn a_small_card_has_fewer_states_than_slots_and_still_a_pool() {
    for limits in [Limits::default(), Limits::default().slots(4096).max_rows(Rows(64))] {
        let card = if limits.slots.is_some() { 20 } else { 4 };
        let backend = backend(&tiny::qwen3_5_moe(), Some(card), limits).unwrap();
        let capabilities = backend.capabilities();
        assert!((4..capabilities.slots).contains(&states(&backend)), "{}", backend.memory()[0]);
        assert!(capabilities.pool() >= Tokens(1024), "{}", backend.memory()[0]);
    }
}

#[test]
fn experts_make_way_for_an_encoder_that_would_not_fit_beside_them() {
    let mut text = tiny::qwen3_5_moe();
    (text["num_experts"], text["moe_intermediate_size"]) = (json!(64), json!(128));
    let vision = json!({
        "depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16,
        "out_hidden_size": 64, "patch_size": 4, "spatial_merge_size": 1,
    });
    let config =
        json!({ "model_type": "qwen3_5_moe", "text_config": text, "vision_config": vision });
    let whole = || tiny::checkpoint(&config, 1);
    let card = Bytes(whole().size().0 / 6 * 7);
    let has_cache = |checkpoint| {
        let model = Model::load(cpu().spending(card), &checkpoint, drop).unwrap();
        let backend = model.backend(Limits::default().slots(2).picture_rows(Rows(4096)));
        backend.unwrap().memory()[0].expert_cache > Bytes::ZERO
    };
    assert!(has_cache(whole()) && !has_cache(whole().text_only()));
}

#[test]
fn each_stage_of_a_split_pays_for_its_own_layers() {
    let split = Split::default().stage(cpu(), Some(3)).stage(cpu(), None);
    let model = split.load(&tiny::checkpoint(&tiny::qwen3_5_moe(), 1), drop).unwrap();
    let backend = model.backend(Limits::default().pool(Tokens(640))).unwrap();
    let sizes = Vec::from_iter(backend.memory().iter().map(|it| (it.kv_pool.0, it.state_pool.0)));
    assert_eq!(sizes, [(0, 80 * STATE), (640 * 256, 0)]);
}

#[test]
fn only_attention_costs_more_as_the_context_grows_and_an_indexer_slows_that() {
    let growth = |mut config: Value, interval: u32| {
        config["full_attention_interval"] = json!(interval);
        let costs = backend(&config, None, Limits::default()).unwrap().costs();
        let at = |start| Work::through(4).with(Tokens(start)..Tokens(start + 64), false);
        (costs.predict(&at(4000)) - costs.predict(&at(2000))).as_secs_f64()
    };
    let one_layer = growth(tiny::qwen3_5_moe(), 4);
    assert!((3.9..4.1).contains(&(growth(tiny::qwen3_5_moe(), 1) / one_layer)));
    assert!((0.01..0.5).contains(&(growth(tiny::qwen4_exp(), 4) / one_layer)));
}

#[test]
fn a_probe_starts_afresh_after_a_failure_that_may_have_torn_its_state() {
    let fails = Arc::new(AtomicBool::new(false));
    let armed = fails.clone();
    let device = cpu().before(move |name| match name == "logits" && armed.swap(false, Relaxed) {
        true => Err(DeviceError::Failed("a bad launch".into())),
        false => Ok(()),
    });
    let model = Model::load(device, &tiny::checkpoint(&tiny::qwen3_5_moe(), 1), drop).unwrap();
    let mut probe = model.probe(Tokens(16), Rows(16)).unwrap();
    let wanted = probe.feed(&[1, 2, 3]).unwrap().to_vec();
    fails.store(true, Relaxed);
    assert!(probe.feed(&[4]).is_err());
    assert_eq!(probe.feed(&[1, 2, 3]).unwrap(), wanted);
}
