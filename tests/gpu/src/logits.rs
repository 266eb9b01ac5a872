//! Reads prompts, decodes given tokens after them, and saves every row of logits.

use std::fs;

use laneway_cuda::CudaDriver;
use laneway_device::{Device, Tokens};
use laneway_models::{Checkpoint, Model};

use crate::faulty::{self, Fault};
use crate::{Result, open};

/// A prompt, and the tokens to decode after it.
type Case = (Vec<u32>, Vec<u32>);

/// Runs the JSON list of `cases`, and writes their logits to `out` as little-endian f32.
pub fn write(checkpoint: &Checkpoint, cases: &str, variant: &str, out: &str) -> Result<()> {
    let cases: Vec<Case> = serde_json::from_slice(&fs::read(cases)?)?;
    let fault = match variant {
        "cuda" => return run(open::<CudaDriver>()?, checkpoint, &cases, false, out),
        #[cfg(feature = "hip")]
        "hip" => return run(open::<laneway_hip::HipDriver>()?, checkpoint, &cases, false, out),
        "no-rope" => Fault::NoRope,
        "wrong-page" => Fault::WrongPage,
        "swapped-experts" => Fault::SwappedExperts,
        _ => return Err(format!("there is no variant called {variant}").into()),
    };
    let (gpu, frequencies) = (open()?, checkpoint.config().shape().heads.size / 2);
    let device = faulty::plant(gpu, fault, frequencies);
    run(device, checkpoint, &cases, fault == Fault::WrongPage, out)
}

fn run(
    device: impl Device,
    checkpoint: &Checkpoint,
    cases: &[Case],
    wrong_page: bool,
    out: &str,
) -> Result<()> {
    let info = device.info();
    let model = Model::load(device, checkpoint, |_| {})?;

    let mut rows: Vec<f32> = Vec::new();
    for (prompt, forced) in cases {
        let mut probe = model.probe(Tokens::of(prompt.len() + forced.len()), info.best_rows)?;
        if wrong_page {
            let middle = prompt.len() / 2 / info.page_size.get();
            probe.pages_mut().copy_within(middle + 1..middle + 2, middle);
        }
        let allocations = model.device().allocations();
        rows.extend(probe.feed(prompt)?);
        for &id in forced {
            rows.extend(probe.feed(&[id])?);
        }
        if model.device().allocations() != allocations {
            return Err("a step allocated memory".into());
        }
    }
    Ok(fs::write(out, rows.iter().flat_map(|logit| logit.to_le_bytes()).collect::<Vec<_>>())?)
}
