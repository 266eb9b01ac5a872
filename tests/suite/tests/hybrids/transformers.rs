//! Each hybrid architecture agrees with transformers, by a check that planted bugs fail.

use std::sync::Mutex;

use laneway_core::{Rows, Tokens};
use laneway_cpu::Cpu;
use laneway_device::{Gate, Op};
use laneway_models::{Checkpoint, Model};
use laneway_rigged::{Arguments, Rigged};
use laneway_suite::hybrids::{ALLOWED, HYBRIDS, Hybrid};
use laneway_suite::tiny;
use serde_json::json;
use tempfile::TempDir;

use crate::{cpu, load};

#[test]
fn reads_and_decode_steps_are_within_twice_the_error_of_bf16() {
    for (name, case) in &*HYBRIDS {
        let model = load(cpu(), case);
        let errors = [case.read_error(&model), case.decode_error(&model)];
        println!("{name}: {errors:.2?} times the error of bf16");
        assert!(errors.iter().all(|&error| error <= ALLOWED), "{name} is off by {errors:?}");
    }
}

#[test]
fn fused_experts_a_whole_table_either_stem_and_mtp_weights_change_nothing() {
    for (name, case) in &*HYBRIDS {
        let logprobs = |case: &Hybrid| load(cpu(), case).logprobs(&case.ids[..80], 0).unwrap();
        let mut other = Hybrid { saved: case.held.clone(), ..case.clone() };
        let stems = ["model.language_model.", "model."];
        for tensor in other.saved.iter_mut().filter(|it| !it.name.starts_with("model.visual")) {
            let stem = stems.iter().position(|stem| tensor.name.starts_with(stem));
            if let Some(stem) = stem.filter(|_| name != "qwen3_next") {
                tensor.name = tensor.name.replacen(stems[stem], stems[1 - stem], 1);
            }
        }
        let mut unused = other.saved[0].clone();
        unused.name = "mtp.fc.weight".into();
        other.saved.push(unused);
        assert!(logprobs(&other) == logprobs(case), "{name}");
    }
}

/// A CPU that runs what `change` makes of each operation, given the operation before it.
fn changing(change: fn(Op, Op) -> Op) -> Rigged<Cpu> {
    let previous = Mutex::new(None);
    cpu().tamper(move |arguments| {
        if let Arguments::Op { op, .. } = arguments
            && let Some(previous) = previous.lock().unwrap().replace(*op)
        {
            *op = change(previous, *op);
        }
        Ok(())
    })
}

#[test]
fn state_that_is_dropped_once_fails_that_check() {
    for (name, case) in &*HYBRIDS {
        let device = cpu().tamper(|arguments| {
            if let Arguments::State { position: 210, from, .. } = arguments {
                *from = None;
            }
            Ok(())
        });
        let model = load(device, case);
        let errors = [case.read_error(&model), case.decode_error(&model)];
        println!("{name} with dropped state: {errors:.1?}");
        assert!(errors.iter().all(|&error| error > ALLOWED), "{name} is off by only {errors:?}");
    }
}

#[test]
fn a_missing_or_wrong_gate_fails_that_check_and_so_does_dense_attention() {
    // An operation is left out by running the one before it again.
    type Bug = (&'static str, &'static [&'static str], fn(Op, Op) -> Op);
    let bugs: [Bug; 4] = [
        ("no gate on attention", &["qwen"], |previous, op| match op {
            Op::GateEach { .. } => previous,
            _ => op,
        }),
        ("no gate on the shared expert", &["moe", "next", "exp"], |previous, op| match op {
            Op::SigmoidGate { .. } => previous,
            _ => op,
        }),
        ("the other gate on delta nets", &["qwen"], |_, mut op| {
            if let Op::GatedNorm { gate, .. } = &mut op {
                *gate = if *gate == Gate::Silu { Gate::Sigmoid } else { Gate::Silu };
            }
            op
        }),
        ("attention past the budget", &["exp"], |_, op| match op {
            Op::SparseAttention { qkv, heads, kv_layer, scale, out, .. } => {
                Op::Attention { qkv, heads, kv_layer, scale, length: None, out }
            }
            _ => op,
        }),
    ];
    for (bug, families, change) in bugs {
        let applies = |name: &str| families.iter().any(|family| name.contains(family));
        for (name, case) in HYBRIDS.iter().filter(|(name, _)| applies(name)) {
            let error = case.read_error(&load(changing(change), case));
            println!("{name} with {bug}: {error:.1}");
            assert!(error > ALLOWED, "{name} with {bug} is off by only {error}");
        }
    }
}

#[test]
fn a_misread_field_fails_that_check() {
    let mistakes = [
        ("qwen3_5_text", "/rope_parameters/partial_rotary_factor", json!(0.25)),
        ("qwen3_5_text", "/rope_parameters/factor", json!(4.0)),
        ("qwen3_next", "/norm_topk_prob", json!(false)),
        ("qwen4_exp_text", "/eos_token_id", json!([1, 2])),
        ("qwen4_exp_text", "/indexer_budget", json!(64)),
    ];
    for (name, field, value) in mistakes {
        let mut case = HYBRIDS[name].clone();
        *case.config.pointer_mut(field).unwrap() = value;
        let error = case.read_error(&load(cpu(), &case));
        assert!(error > ALLOWED, "{name} with another {field} is off by only {error}");
    }
}

#[test]
fn random_weights_can_be_saved_and_remember_far_back() {
    for (name, case) in &*HYBRIDS {
        let folder = TempDir::new().unwrap();
        tiny::save(&case.config, 1, folder.path());
        let logits = |checkpoint: &Checkpoint, device| {
            let model = Model::load(device, checkpoint, drop).unwrap();
            model.probe(Tokens(100), Rows(50)).unwrap().feed(&case.ids[..100]).unwrap().to_vec()
        };
        let random = tiny::checkpoint(&case.config, 1);
        let wanted = logits(&random, cpu());
        assert!(logits(&Checkpoint::open(&folder).unwrap(), cpu()) == wanted, "{name}");
        let size = |all: &[f32]| (all.iter().map(|it| it * it).sum::<f32>() / 96.0).sqrt();
        assert!((1.0..4.0).contains(&size(&wanted)), "{name} has logits of {}", size(&wanted));

        // The change must be more than the 2% that other tests put down to rounding.
        let forgetful = cpu().tamper(|arguments| {
            if let Arguments::State { from, .. } = arguments {
                *from = None;
            }
            Ok(())
        });
        let moved = logits(&random, forgetful).into_iter().zip(&wanted).map(|(a, b)| a - b);
        let moved = size(&Vec::from_iter(moved)) / size(&wanted);
        assert!(moved > 0.02, "{name} is moved by {moved}, 50 tokens after its state was dropped");
    }
}
