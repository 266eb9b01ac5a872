//! Laneway's side of the checks in `check.py`, which is what runs it.

mod default_answer;
mod expert_cache;
mod experts;
mod faulty;
mod logits;
mod same_answer;
mod sampling;
mod scoring;
mod served;
mod split;
mod tickets;
mod vision;

use std::error::Error;

use laneway_gpu::{Driver, Gpu};
use laneway_models::Checkpoint;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: laneway-gpu-probe logits MODEL CASES VARIANT OUT
       laneway-gpu-probe same-answer MODEL
       laneway-gpu-probe split MODEL
       laneway-gpu-probe vision MODEL CASES PIXELS cuda|cpu OUT
       laneway-gpu-probe expert-cache CONFIG
       laneway-gpu-probe default-answer CONFIG bf16|Q4_K ANSWER STREAMS READ
       laneway-gpu-probe experts ROUTES DTYPES HEIGHTS
       laneway-gpu-probe sampling CONFIG VOCABULARY PROMPT ROUNDS
       laneway-gpu-probe scoring CONFIG PROMPT ROUNDS
       laneway-gpu-probe ring cuda|cpu";

/// The first GPU, with its kernels kept where the command keeps its own.
fn open<D: Driver>() -> Result<Gpu<D>> {
    Ok(Gpu::new(0)?.kernel_cache(dirs::cache_dir().map(|folder| folder.join("laneway/kernels"))))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["logits", model, cases, variant, out] => {
            logits::write(&Checkpoint::open(model)?, cases, variant, out)
        }
        ["same-answer", model] => same_answer::report(&Checkpoint::open(model)?),
        ["split", model] => split::report(&Checkpoint::open(model)?),
        ["vision", model, cases, pixels, device @ ("cuda" | "cpu"), out] => {
            vision::write(&Checkpoint::open(model)?, [cases, pixels, device, out])
        }
        ["expert-cache", config] => expert_cache::report(config),
        ["default-answer", config, dtype @ ("bf16" | "Q4_K"), answer, streams, read] => {
            default_answer::report(
                config,
                dtype,
                [answer.parse()?, streams.parse()?, read.parse()?],
            )
        }
        ["experts", routes, dtypes, heights] => experts::report(routes, dtypes, heights),
        ["sampling", config, vocabulary, prompt, rounds] => {
            sampling::report(config, vocabulary, [prompt.parse()?, rounds.parse()?])
        }
        ["scoring", config, prompt, rounds] => {
            scoring::report(config, [prompt.parse()?, rounds.parse()?])
        }
        ["ring", device @ ("cuda" | "cpu")] => vision::ring(device),
        _ => Err(USAGE.into()),
    }
}
