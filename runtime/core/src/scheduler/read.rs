//! Putting the read lane's next step together.

use std::collections::BTreeSet;

use super::chunk::{Chunk, cut};
use super::slice::{Bounds, slice};
use super::{Excuse, Scheduler};
use crate::plan::lending::Lending;
use crate::policy::Said;
use crate::view::Attempt;
use crate::{
    Correction, Cut, Draft, Event, Invariant, Job, Lane, Limit, Purpose, RequestId, Rows, Share,
    Step, Tokens, Work,
};

/// A read step that could be launched. Making it has changed nothing.
pub(super) struct Plan {
    pub(super) share: Share,
    step: Step,
    limit: Rows,
    lead: RequestId,
    /// Whether the lead runs in the turn of another read, which waits for its pages or its carry.
    stands_in: bool,
    /// Whether streams that were to ride along have been barred, or have lost their room.
    crowds_out: bool,
    /// The chunk that its rows are of. An encoder step has none.
    chunk: Option<Chunk>,
    correction: Option<Correction>,
}

impl Scheduler {
    pub(super) fn plan_read(&self) -> Result<Plan, Excuse> {
        let lead = self.lead()?;
        let leader = self.leader_of(lead);
        let shared = leader.and_then(|(leader, end)| self.plan_step(leader, Some(end)).ok());
        shared.map_or_else(|| self.plan_step(lead, None), Ok)
    }

    /// What the next read step would compute, and what it would mean for the streams.
    pub(super) fn outline_read(&self) -> Option<impl PartialEq + use<>> {
        let Plan { share, step, .. } = self.plan_read().ok()?;
        let rows = step.pieces.iter().map(|it| (it.id, it.positions.start, it.positions.end));
        let share = (self.view.streams().len() > 0).then_some(share);
        let parts = step.encoding.map(|it| (it.picture, it.parts));
        Some((rows.collect::<BTreeSet<_>>(), step.layers, parts, step.staging, share))
    }

    /// The next step of `lead`, which has a follower's turn if there is a `shared_end`.
    fn plan_step(&self, lead: &Job, shared_end: Option<Tokens>) -> Result<Plan, Excuse> {
        let view = &self.view;
        let (begun, is_starved) = (self.chunks.of(lead.id), self.starved.contains(&lead.id));
        let share = match self.share_of(lead) {
            // Streams can't ride from the middle of the layers, nor crowd a starved read out.
            Share::Mixed if begun.is_some() || is_starved => Share::Beside,
            share => share,
        };
        let mut draft = self.draft_for(lead, share);
        let (riders, any_barred) = self.add_riders(&mut draft);

        let said = self.counsel.limit(view, &draft);
        let advice = said.as_ref().map_or(Limit::default(), |said| said.advice);
        let advised = advice.rows.filter(|&rows| rows > Rows::ZERO || !is_starved);
        let limit = advised.unwrap_or(Rows::MAX).min(view.capabilities.largest_chunk());
        let bounds = Bounds {
            rows: limit - Rows::of(riders.len()),
            time: advice.time,
            riders: riders
                .iter()
                .fold(Work::default(), |work, job| work.with(job.unwritten(), true)),
            by_layers: draft.by_layers,
            is_mixed: share == Share::Mixed,
            shared_end,
        };
        if bounds.rows == Rows::ZERO {
            return Err(Excuse::by(said.map(|said| said.rule)));
        }

        // This is asked once: a second answer could reach tiles that the first left unencoded.
        let is_between = begun.is_none() && lead.tiles.begun.is_none();
        let split = is_between.then(|| self.counsel.split(view, lead, bounds.rows)).flatten();
        if let Some(step) = self.encoder_step(lead, split.as_ref().map(|it| it.advice), bounds) {
            draft.work = step.work;
            self.keep_pace(&draft)?;
            let owner = step.pieces[0].id;
            return Ok(Plan {
                share,
                step,
                limit,
                lead: owner,
                stands_in: shared_end.is_some() || owner != lead.id,
                crowds_out: any_barred || !riders.is_empty(),
                chunk: None,
                correction: None,
            });
        }

        let (mut chunk, correction) = match begun {
            Some(chunk) => (chunk.clone(), None),
            None => self.new_chunk(lead, split, &mut draft, bounds),
        };
        let bounds = self.within_loan(&chunk, lead, bounds);
        let rows = slice(view, &mut chunk, lead, bounds);
        let mut step = self.empty_step(Lane::Read, chunk.band.clone());
        step.work.supply = bounds.riders.supply;
        for (job, positions, carry_at) in chunk.next(view, rows) {
            self.add_piece(&mut step, job, positions, carry_at);
        }
        step.staging = self.staging(&chunk, &step);
        // Only a picture that must be read whole can have taken the riders' room.
        let room = (limit - step.rows()).get();
        let crowds_out = any_barred || riders.len() > room;
        for job in riders.into_iter().take(room) {
            self.add_piece(&mut step, job, job.unwritten(), Rows::ZERO);
        }

        draft.work = step.work;
        self.keep_pace(&draft)?;
        let (lead, stands_in, chunk) = (lead.id, shared_end.is_some(), Some(chunk));
        Ok(Plan { share, step, limit, lead, stands_in, crowds_out, chunk, correction })
    }

    /// Launches a planned read, unless the ring must grow first. Returns whether it did.
    pub(super) fn launch_read(&mut self, plan: Plan) -> bool {
        let Plan { share, mut step, limit, lead, stands_in, crowds_out, chunk, correction } = plan;
        let has_streams = self.view.streams().len() > 0;
        if !self.fits_ring(&step, has_streams && share != Share::Blocking) {
            return false;
        }
        if let Some(correction) = correction {
            self.tell(Event::Corrected(&correction));
        }

        let capabilities = &self.view.capabilities;
        let lendings = capabilities.stages.iter().map(|stage| stage.lending);
        let loan = |lending: Lending| match chunk.as_ref().and_then(|chunk| chunk.slice) {
            Some(slice) => lending.loan_with_room(slice),
            None => lending.loan(step.rows()),
        };
        step.loans = lendings.map(|lending| lending.map_or(0, loan)).collect();
        self.staged = step.staging.map(|_| lead);
        step.beside = has_streams && share == Share::Beside;
        // Even a blocking read lets the streams take a step when it is done.
        let owes_turn = match share {
            Share::Blocking => step.sampled().next().is_some(),
            Share::Beside => true,
            Share::Mixed => crowds_out,
        };
        self.turns = if owes_turn { capabilities.batch_groups } else { 0 };

        let mut readers: Vec<_> = match chunk {
            Some(chunk) if step.layers != (0..capabilities.layers()) => {
                let members = chunk.members().collect();
                step.carry = self.chunks.keep(chunk, &mut self.view.carries);
                members
            }
            _ => step.pieces.iter().filter(|piece| !piece.decodes).map(|piece| piece.id).collect(),
        };
        if let Some(encoding) = &mut step.encoding {
            self.carry_tile(lead, encoding);
        }
        readers.sort_by_key(|&id| id != lead);
        let starts = |id: &RequestId| self.view.jobs[*id].attempt == Attempt::Unstarted;
        let newest = readers.iter().copied().filter(starts).max();
        match stands_in {
            true => self.run_reads(&readers),
            false => self.take_lane(&readers),
        }
        self.launch(step, limit, self.excludes_decoding(share));
        if let Some(newest) = newest {
            let earlier = self.view.jobs.running.range(..newest).copied();
            let left = earlier.filter(|id| self.could_run(&self.view.jobs[*id]));
            self.pass_over(left.filter(|id| !readers.contains(id)).collect::<Vec<_>>(), newest);
        }
        true
    }

    pub(super) fn share_of(&self, read: &Job) -> Share {
        self.counsel.share(&self.view, read).map_or(Share::Blocking, |said| said.advice)
    }

    pub(super) fn draft_for<'a>(&self, lead: &'a Job, share: Share) -> Draft<'a> {
        let mut draft = Draft::new(Lane::Read, self.view.capabilities.layers());
        draft.share = Some(share);
        draft.by_layers = self.chunks.of(lead.id).is_some()
            || (share != Share::Mixed && self.view.carries.has_plain());
        draft.add(lead);
        draft
    }

    /// Adds the streams to a mixed step, and returns them and whether a rule barred any.
    fn add_riders<'a>(&'a self, draft: &mut Draft<'a>) -> (Vec<&'a Job>, bool) {
        let (view, mut any_barred) = (&self.view, false);
        if draft.share == Some(Share::Mixed) {
            let ready = view.streams().filter(|job| self.is_ready(job));
            for job in self.counsel.rank(view, ready, Purpose::Serve).map(|id| &view.jobs[id]) {
                match self.counsel.bars(view, job, draft) {
                    Some(_) => any_barred = true,
                    None => draft.add(job),
                }
            }
        }
        (draft.jobs[1..].to_vec(), any_barred)
    }

    /// Cuts the lead's next chunk. If that is its last, other prompts may fill it up.
    fn new_chunk<'a>(
        &'a self,
        lead: &Job,
        said: Option<Said<'_, Cut>>,
        draft: &mut Draft<'a>,
        bounds: Bounds,
    ) -> (Chunk, Option<Correction>) {
        let view = &self.view;
        let advice = said.as_ref().map(|said| said.advice);
        if let Some(pass) = self.pass_for(lead, advice, bounds) {
            return (self.chunk_by_layers(lead, pass), None);
        }
        let Cut { rows, layers, .. } =
            advice.filter(|cut| !cut.by_layers).unwrap_or(Cut::rows(bounds.rows));
        let rows = rows.min(lead.remaining().rows());
        let correction = said.filter(|_| rows > bounds.rows).map(|said| Correction {
            invariant: match rows > view.capabilities.lendable_rows() {
                true => Invariant::BuffersFitLendCap,
                false => Invariant::ChunksCoverPrompt,
            },
            rule: said.rule.clone(),
            request: Some(lead.id),
            detail: format!("it cut a chunk of {rows} where the limit was {}", bounds.rows),
        });

        let wanted = lead.written..bounds.end_of(lead, rows.min(bounds.rows));
        let end = cut(view, lead, wanted, true);
        let mut chunk = Chunk::with_stride(layers.unwrap_or(u32::MAX));
        chunk.add(lead.id, lead.written..end);
        let none_starves = self.starved.is_disjoint(&view.jobs.running);
        if end == lead.length() && none_starves && bounds.shared_end.is_none() {
            self.add_companions(&mut chunk, lead, draft, bounds);
        }
        (chunk, correction)
    }
}
