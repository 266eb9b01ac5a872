//! Each architecture gives transformers' logits, under the names that transformers gives it.

use laneway_core::{Rows, Tokens};
use laneway_models::{Checkpoint, Config};
use laneway_suite::cases::{CASES, Case, Recipe};
use laneway_suite::rigged::Rigged;
use safetensors::Dtype;
use serde_json::json;

use crate::folder::{Folder, Tensor, assert_names, cpu, load};
use crate::reference::{TOLERANCE, error};

pub fn folder(case: &Case, tensors: &[Recipe]) -> Folder {
    let tensor =
        |x: &Recipe| Tensor { dtype: Dtype::F32, shape: x.shape.clone(), values: x.values() };
    let tensors = tensors.iter().map(|recipe| (recipe.name.clone(), tensor(recipe)));
    Folder { config: case.config.clone(), tensors: tensors.collect() }
}

/// The logits after each of the case's lengths: two reads and a decode step.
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
    covered.sort_unstable();
    covered.dedup();
    let refusal = Config::parse(r#"{"model_type": "other"}"#).unwrap_err().to_string();
    assert!(refusal.ends_with(&format!("these are: {}", covered.join(", "))), "{refusal}");
}

#[test]
fn a_small_mistake_in_what_is_new_to_an_architecture_would_show() {
    fn swap(folder: &mut Folder, names: [&str; 2]) {
        let names = names.map(|name| format!("model.layers.0.{name}.weight"));
        let tensors = names.each_ref().map(|name| folder.tensors[name].clone());
        folder.tensors.extend(names.into_iter().rev().zip(tensors));
    }
    type Mistake = fn(&mut Folder);
    let mistakes: [(&str, Mistake); 6] = [
        ("llama3", |x| x.config["rope_parameters"]["high_freq_factor"] = json!(2.0)),
        ("llama3", |x| x.config["rope_parameters"]["factor"] = json!(4.0)),
        ("linear", |x| x.config["rope_parameters"]["factor"] = json!(3.0)),
        ("qwen3_moe", |x| swap(x, ["self_attn.q_norm", "self_attn.k_norm"])),
        ("qwen3_moe", |x| swap(x, ["mlp.experts.1.gate_proj", "mlp.experts.1.up_proj"])),
        ("mixtral", |x| {
            swap(x, ["block_sparse_moe.experts.1.w1", "block_sparse_moe.experts.1.w3"])
        }),
    ];
    for (name, mistake) in mistakes {
        let mut folder = folder(&CASES[name], &CASES[name].saved);
        mistake(&mut folder);
        let saved = folder.write(1);
        let error = worst_error(&Checkpoint::open(&saved).unwrap(), &CASES[name]);
        assert!(error > 3.0 * TOLERANCE, "{name} is off by only {error}");
    }
}

#[test]
fn llama_3s_rope_may_be_spelt_as_in_transformers_4() {
    let mut folder = folder(&CASES["llama3"], &CASES["llama3"].saved);
    let mut rope = folder.config["rope_parameters"].take();
    folder.config["rope_theta"] = rope.as_object_mut().unwrap().remove("rope_theta").unwrap();
    folder.config["rope_scaling"] = rope;
    let saved = folder.write(1);
    assert!(worst_error(&Checkpoint::open(&saved).unwrap(), &CASES["llama3"]) < TOLERANCE);
}

#[test]
fn a_qwen3_with_dense_layers_or_unnormed_routes_is_refused() {
    let fields = [
        ("decoder_sparse_step", json!(2)),
        ("mlp_only_layers", json!([0])),
        ("norm_topk_prob", json!(false)),
    ];
    for (field, value) in fields {
        let mut config = CASES["qwen3_moe"].config.clone();
        config[field] = value;
        assert_names(Config::parse(&config.to_string()).unwrap_err(), &[field]);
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
