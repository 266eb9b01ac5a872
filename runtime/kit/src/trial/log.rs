//! Builds a [`Run`]'s records from the engine's events.

use std::collections::BTreeSet;

use laneway_core::{Event, Piece, RequestId, Step, View};

use crate::{Record, Run, StepRecord};

#[derive(Default)]
pub(super) struct Log {
    pub(super) run: Run,
    /// The index of each request's record, by request id.
    pub(super) indices: Vec<usize>,
    /// The indices of the records whose requests have progressed or ended since their callers last
    /// looked.
    pub(super) changed: BTreeSet<usize>,
}

impl Log {
    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) {
        let now = view.now();
        match *event {
            Event::Admitted(job) => _ = self.record(job.id).admitted.get_or_insert(now),
            Event::Started(job) => {
                let record = self.record(job.id);
                if record.started.is_none() {
                    (record.started, record.cached) = (Some(now), job.cached);
                }
            }
            Event::Launched { step, .. } => self.launch(view, step),
            Event::Stepped { step, .. } => {
                self.run.steps[step.id.0 as usize].fenced = Some(now);
                step.pieces.iter().for_each(|piece| self.land(view, piece));
            }
            Event::StepFailed { step, .. } => self.run.steps[step.id.0 as usize].fenced = Some(now),
            Event::GaveWay { job, .. } => self.record(job.id).gave_way += 1,
            Event::SnapshotTaken { job, snapshot, .. } => {
                self.record(job.id).snapshots.push(snapshot.at)
            }
            Event::Parked(job) => self.record(job.id).parkings += 1,
            Event::Preempted(job) => self.record(job.id).preemptions += 1,
            Event::Ended { job, ending, .. } => {
                let record = self.record(job.id);
                (record.ending, record.ended) = (Some(ending.clone()), Some(now));
                self.changed.insert(self.index(job.id));
            }
            Event::Corrected(correction) => self.run.corrections.push(correction.clone()),
            Event::Ejected(ejection) => self.run.ejection = Some(ejection.clone()),
            _ => {}
        }
    }

    fn launch(&mut self, view: &View, step: &Step) {
        let of = |decodes| step.pieces.iter().filter(move |piece| piece.decodes == decodes);
        self.run.steps.push(StepRecord {
            id: step.id,
            lane: step.lane,
            layers: step.layers.clone(),
            encodes: step.encoding.as_ref().map(|it| (it.picture, it.parts.clone())),
            rows: step.rows(),
            beside: step.beside,
            loans: step.loans.clone(),
            reads: of(false).map(|piece| (self.index(piece.id), piece.positions.clone())).collect(),
            streams: of(true).map(|piece| self.index(piece.id)).collect(),
            launched: view.now(),
            fenced: None,
        });
    }

    /// Records that `piece` has reached its fence, and any tokens that it gave.
    fn land(&mut self, view: &View, piece: &Piece) {
        let Some(job) = view.job(piece.id) else { return };
        self.changed.insert(self.index(job.id));
        let record = self.record(job.id);
        record.steps += 1;
        if piece.samples {
            record.first_token.get_or_insert(view.now());
            record.token_times.extend(std::iter::repeat_n(view.now(), job.run.get()));
            record.longest_pause = record.longest_pause.max(job.pause.unwrap_or_default());
            record.longest_gap = record.longest_gap.max(job.gap.unwrap_or_default());
        }
    }

    fn index(&self, id: RequestId) -> usize {
        self.indices[id.0 as usize]
    }

    fn record(&mut self, id: RequestId) -> &mut Record {
        let index = self.index(id);
        &mut self.run.records[index]
    }
}
