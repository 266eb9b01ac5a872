//! Hybrid models, whose layers keep recurrent state: against transformers, under the scheduler, and
//! with their own kinds of memory and files.

mod chat;
mod configs;
mod memory;
mod ngrams;
mod same_answer;
mod transformers;

use laneway_core::Rows;
use laneway_cpu::Cpu;
use laneway_models::{Checkpoint, Model};
use laneway_rigged::Rigged;
use laneway_suite::hybrids::Hybrid;
use tempfile::TempDir;

/// A CPU on which `Model::logprobs` cuts a text in the middle of pages.
fn cpu() -> Rigged<Cpu> {
    Rigged::new(Cpu::new(1.try_into().ok()).unwrap()).describe(|info| info.best_rows = Rows(70))
}

fn saved(case: &Hybrid) -> TempDir {
    let folder = TempDir::new().unwrap();
    case.save(folder.path());
    folder
}

fn load(device: Rigged<Cpu>, case: &Hybrid) -> Model<Rigged<Cpu>> {
    Model::load(device, &Checkpoint::open(saved(case)).unwrap(), drop).unwrap()
}

#[track_caller]
fn assert_names(error: impl ToString, causes: &[&str]) {
    let message = error.to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "no {causes:?} in: {message}");
}
