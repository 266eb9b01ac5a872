//! `--record`: writes the server's traffic to a file, as a trace that `simulate` replays.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use laneway_testkit::trace::Recorder;

use crate::bars;
use crate::output::unwritten;
use crate::spool::{Spool, Trouble};

/// How long a server that is stopping waits for the disk.
const PATIENCE: Duration = Duration::from_secs(10);

/// A file that no other server records in, and that holds nothing that could be lost.
pub struct Claimed {
    file: File,
    /// The start of any message about failing to write it.
    unwritten: String,
}

/// Opens the file to record in. It stays empty until [`Recording::start`], so a server that fails
/// to load its model can be started again with the same flags.
pub fn claim(path: &Path) -> Result<Claimed> {
    let open = || {
        // Only the owner may read it, because it names tenants and conversations.
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        if file.metadata()?.is_file() {
            // Go on if the file system has no locks.
            let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            ensure!(!is_taken, "another server is recording in it");
            let is_empty = file.metadata()?.len() == 0;
            ensure!(is_empty, "it already exists: move it, or give --record another name");
        }
        Ok(file)
    };
    Ok(Claimed { file: open().with_context(|| unwritten(path))?, unwritten: unwritten(path) })
}

pub struct Recording {
    recorder: Recorder,
    spool: Spool,
    unwritten: String,
}

impl Recording {
    /// Begins the recording. Trouble with the disk is a warning, and never stops a request.
    pub fn start(Claimed { file, unwritten }: Claimed) -> Result<Self> {
        let subject = unwritten.clone();
        let spool = Spool::new(file, move |trouble| {
            bars::note(match trouble {
                Trouble::Dropped(count) => {
                    format!("warning: {subject} fast enough, so it lacks {count} requests")
                }
                Trouble::Failed(error) => {
                    format!("warning: {subject}, so the recording ends here: {error}")
                }
            });
        })?;
        Ok(Self { recorder: Recorder::new(spool.clone()), spool, unwritten })
    }

    pub fn observer(&self) -> Recorder {
        self.recorder.clone()
    }

    /// Records the requests that are still live, and waits for the disk.
    pub fn finish(self) -> Result<()> {
        let is_whole = self.recorder.finish().is_ok() && self.spool.drain(PATIENCE);
        ensure!(is_whole, "{}: the recording is cut short", self.unwritten);
        Ok(())
    }
}
