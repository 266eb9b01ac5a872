//! Each architecture gives transformers' logits, under the names that transformers gives it.

use laneway_core::{Rows, Tokens};
use laneway_models::{Checkpoint, Config};
use laneway_rigged::Rigged;
use laneway_suite::cases::{CASES, Case, Recipe};
use laneway_suite::hybrids::HYBRIDS;
use laneway_suite::tiny;
use safetensors::Dtype;
use serde_json::json;
use tempfile::TempDir;

use crate::folder::{Folder, Tensor, assert_names, cpu, load};
use crate::reference::{TOLERANCE, error};

pub fn folder(case: &Case, tensors: &[Recipe]) -> Folder {
    let tensor =
        |x: &Recipe| Tensor { dtype: Dtype::F32, shape: x.shape.clone(), values: x.values() };
    let tensors = tensors.iter().map(|recipe| (recipe.name.clone(), tensor(recipe)));
    Folder { config: case.config.clone(), tensors: tensors.collect() }
}

/// Returns our logits after each of the case's lengths of text. Reaching those lengths takes two
/// reads and then a decode step.
pub fn logits(checkpoint: &Checkpoint, case: &Case) -> Vec<Vec<f32>> {
    let (mut probe, mut fed) = (load(checkpoint).probe(Tokens(64), Rows(25)).unwrap(), 0);
    let mut after =
        |len| probe.feed(&case.ids[std::mem::replace(&mut fed, len)..len]).unwrap().into();
    case.logits.iter().map(|&(len, _)| after(len)).collect()
}

pub fn worst_error(checkpoint: &Checkpoint, case: &Case) -> f32 {
    let pairs = logits(checkpoint, case).into_iter().zip(&case.logits);
    pairs.map(|(ours, (_, theirs))| error(&ours, theirs)).max_by(f32::total_cmp).unwrap()
}

#[test]
fn every_architecture_gives_transformers_logits_as_saved_and_as_held() {
    let mut covered = Vec::new();
    for (name, case) in &*CASES {
        for tensors in [&case.saved, &case.held] {
            let saved = folder(case, tensors).write(1);
            let error = worst_error(&Checkpoint::open(&saved).unwrap(), case);
            println!("{name}: off by {error}");
            assert!(error < TOLERANCE, "{name} is off by {error}");
        }
        covered.push(case.config["model_type"].as_str().unwrap());
    }
    // The hybrid models have a stricter test of their own.
    covered.extend(HYBRIDS.values().map(|case| case.config["model_type"].as_str().unwrap()));
    covered.sort_unstable();
    covered.dedup();
    let refusal = Config::parse(r#"{"model_type": "other"}"#).unwrap_err().to_string();
    assert!(refusal.ends_with(&format!("these are: {}", covered.join(", "))), "{refusal}");
}

/// Applies `change` to the checkpoint of the case `name`, and returns the worst error of its logits
/// against transformers'.
fn error_after(name: &str, change: impl FnOnce(&mut Folder)) -> f32 {
    let mut folder = folder(&CASES[name], &CASES[name].saved);
    change(&mut folder);
    let saved = folder.write(1);
    worst_error(&Checkpoint::open(&saved).unwrap(), &CASES[name])
}

#[test]
fn a_small_mistake_in_what_is_new_to_an_architecture_would_show() {
    fn swap(folder: &mut Folder, names: [&str; 2]) {
        let names = names.map(|name| format!("model.layers.0.{name}.weight"));
        let tensors = names.each_ref().map(|name| folder.tensors[name].clone());
        folder.tensors.extend(names.into_iter().rev().zip(tensors));
    }
    fn values<'a>(folder: &'a mut Folder, name: &str) -> &'a mut [f32] {
        &mut folder.tensors.get_mut(&format!("model.layers.0.{name}")).unwrap().values
    }
    type Mistake = fn(&mut Folder);
    let mistakes: [(&str, Mistake); 26] = [
        ("llama3", |x| x.config["rope_parameters"]["high_freq_factor"] = json!(2.0)),
        ("llama3", |x| x.config["rope_parameters"]["factor"] = json!(4.0)),
        ("linear", |x| x.config["rope_parameters"]["factor"] = json!(3.0)),
        ("yarn", |x| x.config["rope_parameters"] = json!({ "rope_theta": 500.0 })),
        ("yarn", |x| x.config["rope_parameters"]["attention_factor"] = json!(1.0)),
        ("yarn", |x| x.config["original_max_position_embeddings"] = json!(256)),
        ("yarn_tuned", |x| x.config["rope_parameters"]["beta_fast"] = json!(null)),
        ("yarn_tuned", |x| x.config["rope_parameters"]["beta_slow"] = json!(null)),
        ("yarn_tuned", |x| x.config["rope_parameters"]["truncate"] = json!(null)),
        ("yarn_tuned", |x| x.config["rope_parameters"]["mscale"] = json!(2.0)),
        ("yarn_tuned", |x| x.config["rope_parameters"]["mscale_all_dim"] = json!(null)),
        ("qwen2", |x| values(x, "self_attn.q_proj.bias").fill(0.0)),
        ("qwen2", |x| values(x, "self_attn.k_proj.bias").fill(0.0)),
        ("qwen2", |x| values(x, "self_attn.v_proj.bias").fill(0.0)),
        ("qwen2_moe", |x| x.config["norm_topk_prob"] = json!(true)),
        ("qwen2_moe", |x| x.config["shared_expert_intermediate_size"] = json!(0)),
        ("qwen2_moe", |x| values(x, "mlp.shared_expert_gate.weight").fill(0.0)),
        ("qwen2_moe_mixed", |x| x.config["num_hidden_layers"] = json!(2)),
        ("qwen3", |x| swap(x, ["self_attn.q_norm", "self_attn.k_norm"])),
        ("qwen3_moe", |x| swap(x, ["self_attn.q_norm", "self_attn.k_norm"])),
        ("qwen3_moe", |x| swap(x, ["mlp.experts.1.gate_proj", "mlp.experts.1.up_proj"])),
        ("qwen3_moe", |x| x.config["norm_topk_prob"] = json!(false)),
        ("qwen3_moe_mixed", |x| swap(x, ["mlp.gate_proj", "mlp.up_proj"])),
        ("granitemoeshared", |x| x.config["shared_intermediate_size"] = json!(0)),
        ("granitemoeshared", |x| values(x, "shared_mlp.input_linear.weight").rotate_left(64 * 128)),
        ("mixtral", |x| {
            swap(x, ["block_sparse_moe.experts.1.w1", "block_sparse_moe.experts.1.w3"])
        }),
    ];
    let unnoticed = mistakes.into_iter().enumerate().filter_map(|(index, (name, mistake))| {
        let error = error_after(name, mistake);
        (error <= 3.0 * TOLERANCE).then_some((index, name, error))
    });
    assert_eq!(Vec::from_iter(unnoticed), []);
}

#[test]
fn rope_may_be_spelt_as_in_transformers_4() {
    for name in ["llama3", "yarn", "yarn_tuned"] {
        let error = error_after(name, |Folder { config, .. }| {
            let mut rope = config["rope_parameters"].take();
            config["rope_theta"] = rope.as_object_mut().unwrap().remove("rope_theta").unwrap();
            rope["type"] = rope["rope_type"].take();
            config["rope_scaling"] = rope;
        });
        assert!(error < TOLERANCE, "{name} is off by {error}");
    }
}

#[test]
fn random_weights_of_every_architecture_can_be_saved_and_opened() {
    for (name, case) in &*CASES {
        let (random, saved) = (tiny::checkpoint(&case.config, 1), TempDir::new().unwrap());
        tiny::save(&case.config, 1, saved.path());
        let expected = logits(&random, case);
        assert!(expected.concat().iter().all(|logit| logit.is_finite()), "{name}");
        assert_eq!(logits(&Checkpoint::open(&saved).unwrap(), case), expected, "{name}");
    }
}

#[test]
fn logprobs_are_transformers_however_the_text_is_cut() {
    let case = &CASES["llama3"];
    let saved = folder(case, &case.saved).write(1);
    let checkpoint = Checkpoint::open(&saved).unwrap();
    let (model, ids) = (load(&checkpoint), case.ids.repeat(4));
    let whole = model.logprobs(&ids, 0).unwrap();
    assert_eq!(whole.len(), ids.len() - 1);
    for (ours, theirs) in whole.iter().zip(&case.logprobs) {
        assert!((ours - theirs).abs() < 0.1, "{ours} against {theirs}");
    }
    for rows in [1, 19, 70] {
        let device = Rigged::new(cpu()).describe(|info| info.best_rows = Rows(rows));
        let model = laneway_models::Model::load(device, &checkpoint, |_| {}).unwrap();
        for first in [1, 20, 71, 192] {
            assert_eq!(model.logprobs(&ids, first).unwrap(), whole[first - 1..], "{rows}, {first}");
        }
    }
    assert_eq!(model.logprobs(&ids[..1], usize::MAX).unwrap(), [0.0; 0]);
    assert_names(model.logprobs(&[], 0).unwrap_err(), &["empty"]);
    assert_names(model.logprobs(&[1, 96], 0).unwrap_err(), &["id 96"]);
    assert_names(model.logprobs(&[1; 257], 0).unwrap_err(), &["257 tokens", "context of 256"]);
}
