//! GGUF files: each form gives the right logits and ids, and each flaw its own message.

mod flaws;
mod forms;
mod headers;
pub mod hybrids;
mod sampling;
mod vocabularies;

use laneway_models::{Checkpoint, ModelError};
use laneway_suite::cases::CASES;
use laneway_suite::gguf::File;
use tempfile::TempDir;

fn file(case: &str) -> File {
    CASES[case].gguf.file()
}

/// Opens `file`, and keeps it on disk while `then` runs.
fn opened<T>(file: &File, then: impl FnOnce(&Checkpoint) -> T) -> Result<T, ModelError> {
    let folder = TempDir::new().unwrap();
    Ok(then(&Checkpoint::open(file.write(&folder))?))
}

fn refusal(file: &File) -> ModelError {
    opened(file, |_| ()).unwrap_err()
}
