//! Every architecture gives the CPU's logits on a GPU, and the same bits with an expert cache.

use laneway_cpu::Cpu;
use laneway_device::{Bytes, Device, Rows, Tokens};
use laneway_gpu::Driver;
use laneway_models::{Checkpoint, Model, ModelError};
use laneway_suite::cases::{CASES, Case};

use crate::open;

/// The error that rounding operands to bf16 may cause, as a share of the size of the logits.
const TOLERANCE: f32 = 0.03;

/// The logits after each of the case's lengths: two reads and a decode step.
fn logits(model: &Model<impl Device>, case: &Case) -> Vec<Vec<f32>> {
    let (mut probe, mut fed) = (model.probe(Tokens(64), Rows(25)).unwrap(), 0);
    let mut after =
        |len| probe.feed(&case.ids[std::mem::replace(&mut fed, len)..len]).unwrap().into();
    case.logits.iter().map(|&(len, _)| after(len)).collect()
}

pub fn error(found: &[f32], wanted: &[f32]) -> f32 {
    let apart: f32 = found.iter().zip(wanted).map(|(a, b)| (a - b).powi(2)).sum();
    (apart / wanted.iter().map(|logit| logit * logit).sum::<f32>()).sqrt()
}

pub fn every_architecture_agrees_with_the_cpu<D: Driver>() {
    let (mut resident, mut cached) = (Vec::new(), Vec::new());
    for (name, case) in &*CASES {
        let folder = tempfile::tempdir().unwrap();
        let checkpoint = Checkpoint::open(case.gguf.file().write(&folder)).unwrap();
        let shape = checkpoint.config().shape();
        // The GPU has no kernels for the smallest models' heads.
        if shape.heads.size < 64 {
            continue;
        }
        let cpu = Model::load(Cpu::new(None).unwrap(), &checkpoint, drop).unwrap();
        let found = logits(&Model::load(open::<D>(), &checkpoint, drop).unwrap(), case);
        for (found, wanted) in found.iter().zip(logits(&cpu, case)) {
            let error = error(found, &wanted);
            println!("{name} is off by {error}");
            assert!(error < TOLERANCE, "{name} is off by {error}");
        }
        resident.push(name.as_str());

        if shape.experts.is_some() {
            let load = |memory| Model::load_with(open::<D>(), &checkpoint, Some(memory), drop);
            let Err(ModelError::ExpertMemory { least, .. }) = load(Bytes::ZERO) else {
                panic!("{name} needs no memory for its experts")
            };
            assert!(logits(&load(least).unwrap(), case) == found, "{name} with an expert cache");
            cached.push(name.as_str());
        }
    }
    for name in ["mistral", "qwen2", "qwen3", "yarn"] {
        assert!(resident.contains(&name), "{name} is not among {resident:?}");
    }
    for name in ["granitemoeshared", "qwen2_moe", "qwen2_moe_mixed", "qwen3_moe_mixed"] {
        assert!(cached.contains(&name), "{name} is not among {cached:?}");
    }
}
