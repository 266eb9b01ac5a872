//! Checks that a read that gave way goes on with nothing recomputed, unless it was preempted, and
//! that every preemption is counted in the request's `Job`.

use std::collections::BTreeMap;

use laneway_core::{Event, Job, Piece, RequestId, Step, View};

use super::{Judge, Verdict, ensure};

#[derive(Default)]
pub(super) struct PausedReadResumes {
    /// The reads that have begun, and have neither finished nor been preempted.
    reads: BTreeMap<RequestId, Read>,
    preemptions: BTreeMap<RequestId, u32>,
}

/// One attempt at reading a prompt.
struct Read {
    /// The work that the read has yet to launch, in rows times layers.
    cells_left: i64,
    is_paused: bool,
    has_paused: bool,
}

impl Judge for PausedReadResumes {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Started(job) => {
                let cells_left =
                    i64::from(job.uncached().0) * i64::from(view.capabilities().layers());
                let read = Read { cells_left, is_paused: false, has_paused: false };
                let before = self.reads.insert(job.id, read);
                ensure!(before.is_none(), "{} began again, but had not been preempted", job.id);
            }
            Event::GaveWay { job, .. } => {
                let read = self.read(job)?;
                (read.is_paused, read.has_paused) = (true, true);
            }
            Event::Resumed(job) => {
                let was_paused = std::mem::take(&mut self.read(job)?.is_paused);
                ensure!(was_paused, "{} resumed, but had not paused", job.id);
            }
            Event::Launched { step, .. } => {
                for piece in step.pieces.iter().filter(|piece| !piece.decodes) {
                    self.spend(step, piece)?;
                }
            }
            Event::Preempted(job) => {
                self.reads.remove(&job.id);
                let (seen, counted) =
                    (self.preemptions.entry(job.id).or_default(), job.preemptions);
                *seen += 1;
                ensure!(*seen == counted, "{} was preempted {seen} times, not {counted}", job.id);
            }
            Event::Ended { job, .. } => {
                self.reads.remove(&job.id);
                self.preemptions.remove(&job.id);
            }
            _ => {}
        }
        Ok(())
    }

    fn drained(&self) -> Verdict {
        let paused = self.reads.iter().find(|(_, read)| read.is_paused);
        paused.map_or(Ok(()), |(id, _)| Err(format!("{id} paused, and never resumed")))
    }
}

impl PausedReadResumes {
    fn read(&mut self, job: &Job) -> Result<&mut Read, String> {
        let read = self.reads.get_mut(&job.id);
        read.ok_or_else(|| format!("{} paused or resumed, but has no read to go on with", job.id))
    }

    /// Subtracts `piece` from the work that its read has left. If a read gave way, and has more
    /// work launched than its prompt needs, it must have computed some rows twice.
    fn spend(&mut self, step: &Step, piece: &Piece) -> Verdict {
        let id = piece.id;
        let Some(read) = self.reads.get_mut(&id) else { return Ok(()) };
        read.cells_left -= i64::from(piece.rows().0) * step.layers.len() as i64;
        let Read { cells_left, is_paused, has_paused } = *read;
        if piece.samples {
            self.reads.remove(&id);
        }
        ensure!(!is_paused, "{id} ran while it was paused");
        ensure!(!has_paused || cells_left >= 0, "{id} paused, and rows of it were computed again");
        Ok(())
    }
}
