//! Checks that every request ends exactly once, and nothing is done for it afterwards.

use laneway_core::{Ending, Event, Failure, IdMap, View};

use super::{Judge, Verdict, ensure};

#[derive(Default)]
pub(super) struct OneEnding {
    /// Each live request, and whether it has been in a step.
    live: IdMap<bool>,
}

impl Judge for OneEnding {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Arrived(job) => {
                ensure!(self.live.insert(job.id, false).is_none(), "{} arrived twice", job.id);
            }
            Event::Admitted(job) => {
                ensure!(self.live.get(job.id).is_some(), "{} took a slot after its end", job.id);
            }
            Event::Launched { step, .. } => {
                for piece in &step.pieces {
                    let has_run = self.live.get_mut(piece.id);
                    *has_run.ok_or_else(|| format!("{} ran after its end", piece.id))? = true;
                }
            }
            Event::Ended { job, ending, .. } => {
                let has_run = self.live.remove(job.id);
                let has_run = has_run.ok_or_else(|| format!("{} ended twice", job.id))?;
                let is_refused = matches!(ending, Ending::Refused(_));
                ensure!(!(has_run && is_refused), "{} was refused after it had run", job.id);
                if let Ending::Failed(failure @ Failure::Internal(_)) = ending {
                    return Err(format!("{} failed: {failure}", job.id));
                }
            }
            Event::Decided { .. } => {
                let (owed, known) = (self.live.len(), view.jobs().len());
                ensure!(owed == known, "{owed} requests are owed an ending, but {known} are live");
            }
            _ => {}
        }
        Ok(())
    }

    fn drained(&self) -> Verdict {
        self.live.ids().min().map_or(Ok(()), |id| Err(format!("{id} never ended")))
    }
}
