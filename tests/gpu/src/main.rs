//! Laneway's side of the checks in `check.py`, which is what runs it.

mod faulty;
mod logits;
mod same_answer;
mod served;
mod vision;

use std::error::Error;

use laneway_models::Checkpoint;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: laneway-gpu-probe logits MODEL CASES VARIANT OUT
       laneway-gpu-probe same-answer MODEL exact|fast
       laneway-gpu-probe vision MODEL CASES PIXELS exact|fast|cpu OUT
       laneway-gpu-probe ring exact|cpu";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["logits", model, cases, variant, out] => {
            logits::write(&Checkpoint::open(model)?, cases, variant, out)
        }
        ["same-answer", model, mode @ ("exact" | "fast")] => {
            same_answer::report(&Checkpoint::open(model)?, mode == "exact")
        }
        ["vision", model, cases, pixels, device @ ("exact" | "fast" | "cpu"), out] => {
            vision::write(&Checkpoint::open(model)?, [cases, pixels, device, out])
        }
        ["ring", device @ ("exact" | "cpu")] => vision::ring(device),
        _ => Err(USAGE.into()),
    }
}
