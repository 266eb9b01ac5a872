//! Runs a model whose layers are split over two devices, and compares it with the same model on
//! one.

use std::sync::Arc;

use laneway_core::{Lane, Token};
use laneway_cpu::Cpu;
use laneway_cuda::{Cuda, CudaDriver};
use laneway_models::{Checkpoint, Model, Split, SplitModel};
use serde_json::{Value, json};

use crate::Result;
use crate::same_answer::scrambled;
use crate::served::{self, limits};

/// The longest prompt's length. Its hidden states need several copies to pass between stages, but
/// it is short enough for the CPU.
const LONG: usize = 3000;

/// How many tokens of a text are scored.
const SCORED: usize = 600;

/// Runs the same requests and scores the same text on each arrangement of devices, and prints the
/// results as a JSON object.
pub fn report(checkpoint: &Checkpoint) -> Result<()> {
    let shape = checkpoint.config().shape();
    let (text, few) =
        (scrambled(1, SCORED, shape.vocabulary), Some(shape.layers.div_ceil(6) as u32));
    let card = || -> Result<Cuda> { crate::open::<CudaDriver>() };
    let load = |split: Split| split.load(checkpoint, |_| {});

    let cpu = Model::load(Cpu::new(None)?, checkpoint, |_| {})?.logprobs(&text, 1)?;
    let whole = load(Split::default().stage(card()?, None))?;
    let on_card = served::alone(&whole, LONG)?;
    let mut report =
        json!({"cpu": {"logprobs": cpu}, "cuda": {"logprobs": whole.logprobs(&text, 1)?}});
    for (name, split, is_all_cuda) in [
        ("cuda, cuda", Split::default().stage(card()?, None).stage(card()?, None), true),
        ("cuda, cpu", Split::default().stage(card()?, None).stage(Cpu::new(None)?, few), false),
        ("cpu, cuda", Split::default().stage(Cpu::new(None)?, few).stage(card()?, None), false),
    ] {
        let model = load(split)?;
        let expected = if is_all_cuda { on_card.clone() } else { served::alone(&model, LONG)? };
        report[name] = in_groups(&model, &expected)?;
        report[name]["logprobs"] = model.logprobs(&text, 1)?.into();
    }
    println!("{report}");
    Ok(())
}

/// Serves the requests together, with up to two decode steps in the pipeline of stages at once, and
/// compares their tokens with those `expected`.
fn in_groups(model: &SplitModel, expected: &[Token]) -> Result<Value> {
    let backend = Arc::new(model.backend(limits().batch_groups(2))?);
    let tokens = served::together(backend.clone(), LONG)?;
    assert_eq!(tokens.len(), expected.len());
    let stages = backend.stage_counts(Lane::Decode);
    Ok(json!({
        "tokens": tokens.len(),
        "differences": tokens.iter().zip(expected).filter(|(a, b)| a != b).count(),
        "steps": stages.iter().map(|stage| stage.steps).collect::<Vec<_>>(),
        "overlaps": stages.iter().map(|stage| stage.overlaps).sum::<u64>(),
    }))
}
