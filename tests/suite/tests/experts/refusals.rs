//! A model that can't fit is refused before any weight is read, by an error that gives the sizes.

use laneway_core::{Bytes, Capabilities, Rows};
use laneway_cpu::Cpu;
use laneway_engine::Backend;
use laneway_models::{Checkpoint, Config, Limits, Model, ModelError};
use laneway_rigged::Rigged;
use laneway_suite::tiny;
use serde_json::json;

use crate::rig::{self, cpu};

fn card(free: Bytes) -> Rigged<Cpu> {
    Rigged::new(cpu()).spending(free)
}

fn refusal(device: Rigged<Cpu>, checkpoint: &Checkpoint, memory: Option<Bytes>) -> ModelError {
    let unread = |_| panic!("weights were read");
    Model::load_with(device, checkpoint, memory, unread).unwrap_err()
}

/// Starts a back end with the default limits, checks that its KV pool is large enough to be useful,
/// and returns its capabilities.
fn started(free: Bytes, checkpoint: &Checkpoint, memory: Option<Bytes>) -> Capabilities {
    let model = Model::load_with(card(free), checkpoint, memory, drop).unwrap();
    let capabilities = model.backend(Limits::default()).unwrap().capabilities();
    assert!(capabilities.pool().0 >= capabilities.context.0.min(4096) / 2, "{capabilities:?}");
    capabilities
}

#[test]
fn a_card_takes_the_model_from_the_size_that_its_refusal_names() {
    let checkpoint = rig::checkpoint();
    let error = refusal(card(Bytes(1000)), &checkpoint, None);
    let ModelError::TooLarge { weights, least: Some(least), .. } = error else { panic!("{error}") };
    for size in [weights, least, Bytes(1000)] {
        assert!(error.to_string().contains(&size.to_string()), "{error}");
    }
    assert!(matches!(
        refusal(card(least - Bytes(1)), &checkpoint, None),
        ModelError::TooLarge { .. }
    ));

    let lending = |free| started(free, &checkpoint, None).stages[0].lending;
    assert!(lending(least).is_some());
    assert!(lending(weights).is_some(), "it would leave nothing to the KV pool");
    assert_eq!(lending(weights + weights), None);
}

#[test]
fn a_cache_is_refused_outside_the_sizes_that_work() {
    let checkpoint = rig::checkpoint();
    let (smallest, half) = (rig::least(&checkpoint), rig::share(&checkpoint, 2));
    let free = rig::share(&checkpoint, 1);
    for given in [smallest - Bytes(1), free, Bytes::MAX] {
        let error = refusal(card(free), &checkpoint, Some(given));
        let ModelError::ExpertMemory { least, most, .. } = error else { panic!("{error}") };
        assert!(least == smallest && most < free, "{error}");
        for named in [least, most] {
            assert!(started(free, &checkpoint, Some(named)).stages[0].lending.is_some());
        }
    }
    let model = Model::load_with(cpu(), &checkpoint, Some(half), drop).unwrap();
    for (limits, cause) in [
        (Limits::default().expert_memory(Bytes(1)), format!("needs at least {smallest}")),
        (Limits::default().lendable_rows(Rows(0)), "lendable_rows is 0".into()),
        (Limits::default().stream_all_from(Rows(0)), "stream_all_from is 0".into()),
    ] {
        let error = model.backend(limits).unwrap_err().to_string();
        assert!(error.contains(&cause), "{error}");
    }
}

#[test]
fn experts_that_no_host_could_keep_for_a_card_are_refused() {
    let mut config = tiny::granite();
    config["intermediate_size"] = json!(1 << 18);
    config["num_local_experts"] = json!(1 << 10);
    config["num_hidden_layers"] = json!(256);
    let checkpoint = Checkpoint::random(Config::parse(&config.to_string()).unwrap(), 0);
    let error = refusal(card(Bytes(1 << 40)), &checkpoint, None);
    assert!(error.to_string().contains("the experts take 24576.00 GiB of host memory"), "{error}");
}

#[test]
fn memory_for_a_cache_that_there_is_not_is_refused() {
    let dense = tiny::checkpoint(&tiny::llama(), 0);
    let error = refusal(Rigged::new(cpu()), &dense, Some(Bytes(1 << 20)));
    assert!(error.to_string().contains("the model has no experts"), "{error}");
    let plain = Rigged::new(cpu()).without_slots().describe(|info| info.name = "Plain".into());
    let error = refusal(plain, &rig::checkpoint(), Some(Bytes(1 << 20)));
    assert!(error.to_string().contains("Plain has no expert cache"), "{error}");
    let resident = Model::load_with(cpu(), &rig::checkpoint(), Some(Bytes::MAX), drop).unwrap();
    let error = resident.backend(Limits::default().expert_memory(Bytes(1 << 20))).unwrap_err();
    assert!(error.to_string().contains("all the weights are resident"), "{error}");
}
