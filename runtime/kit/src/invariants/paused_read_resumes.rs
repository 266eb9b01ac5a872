//! A read that gave way goes on with nothing recomputed, unless it was preempted. Every preemption
//! is counted in its `Job`.

use std::collections::BTreeMap;

use laneway_core::{Event, Job, Piece, RequestId, Step, View};

use super::{Judge, Verdict, ensure};

#[derive(Default)]
pub(super) struct PausedReadResumes {
    requests: BTreeMap<RequestId, Request>,
}

#[derive(Default)]
struct Request {
    read: Option<Read>,
    preemptions: u32,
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
                let before = self.requests.entry(job.id).or_default().read.replace(read);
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
                let request = self.requests.entry(job.id).or_default();
                *request = Request { read: None, preemptions: request.preemptions + 1 };
                let (seen, counted) = (request.preemptions, job.preemptions);
                ensure!(seen == counted, "{} was preempted {seen} times, not {counted}", job.id);
            }
            Event::Ended { job, .. } => drop(self.requests.remove(&job.id)),
            _ => {}
        }
        Ok(())
    }

    fn drained(&self) -> Verdict {
        let mut reads = self.requests.iter().filter_map(|(id, it)| Some((id, it.read.as_ref()?)));
        let paused = reads.find(|(_, read)| read.is_paused);
        paused.map_or(Ok(()), |(id, _)| Err(format!("{id} paused, and never resumed")))
    }
}

impl PausedReadResumes {
    fn read(&mut self, job: &Job) -> Result<&mut Read, String> {
        let read = self.requests.get_mut(&job.id).and_then(|request| request.read.as_mut());
        read.ok_or_else(|| format!("{} paused or resumed, but has no read to go on with", job.id))
    }

    fn spend(&mut self, step: &Step, piece: &Piece) -> Verdict {
        let id = piece.id;
        let Some(request) = self.requests.get_mut(&id) else { return Ok(()) };
        let Some(read) = &mut request.read else { return Ok(()) };
        read.cells_left -= i64::from(piece.rows().0) * step.layers.len() as i64;
        let Read { cells_left, is_paused, has_paused } = *read;
        if piece.samples {
            request.read = None;
        }
        ensure!(!is_paused, "{id} ran while it was paused");
        ensure!(!has_paused || cells_left >= 0, "{id} paused, and rows of it were computed again");
        Ok(())
    }
}
