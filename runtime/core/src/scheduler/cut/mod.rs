//! Cutting work into steps. These functions only plan: [`run`](super::run) launches what they
//! return.
//!
//! [`decode`] batches the streams. [`read`] plans a read (prefill) step, in this order:
//!
//! 1. [`primary`] chooses whose prompt is read, and [`follow`] may put a request that shares its
//!    prefix in its place.
//! 2. [`encode`] plans a step of the picture encoder instead, if a tile lies ahead.
//! 3. The policy cuts a chunk, which [`companions`] fills up with short prompts, or has the whole
//!    prompt go [`by_layers`].
//! 4. [`slice`](mod@slice) fits the chunk to the time limit, but not below the [`floor`].
//!
//! For a model with recurrent state, [`snapshots`] then says where either kind of step leaves them.

mod by_layers;
mod companions;
pub(super) mod decode;
mod encode;
mod floor;
mod follow;
pub(super) mod primary;
pub(super) mod read;
mod slice;
pub(super) mod snapshots;

use std::ops::Range;

use super::Context;
use super::state::IdleReason;
use crate::{Draft, Job, Lane, Pace, Phase, Piece, Rows, Step, Tokens, View, Work};

/// Asks the policy whether a finished draft runs now, and fails if it must wait. A step whose first
/// request is starved never waits.
fn keep_pace(
    Context { view, policy, queue, .. }: Context<'_>,
    draft: &Draft<'_>,
) -> Result<(), IdleReason> {
    let is_starved = draft.primary().is_some_and(|primary| queue.is_starved(primary.id));
    let Some(answer) = policy.pace(view, draft).filter(|_| !is_starved) else { return Ok(()) };
    match answer.advice {
        Pace::Until(time) if time > view.now => {
            // A rule that waits to fill a batch measures its wait from the oldest request's
            // arrival. So `time` is tied to that request, and no longer applies if the request
            // ends.
            let served = draft.jobs.iter().chain(&draft.followers);
            let oldest = served.min_by_key(|job| (job.arrived, job.id));
            Err(IdleReason::until(oldest.map(|job| (time, job.id)), answer.rule))
        }
        Pace::AfterDecode if draft.lane == Lane::Read && view.streams().len() > 0 => {
            Err(IdleReason::by(Some(answer.rule)))
        }
        _ => Ok(()),
    }
}

/// A step with no rows yet, which has the id of the next step to be launched.
fn empty_step(view: &View, lane: Lane, layers: Range<u32>) -> Step {
    Step {
        id: view.next_step,
        lane,
        work: Work::through(layers.end - layers.start),
        layers,
        pieces: Vec::new(),
        ids: Vec::new(),
        hidden_buffer: None,
        beside: false,
        loans: Vec::new(),
        staging: None,
        encoding: None,
        tiles: Vec::new(),
    }
}

/// Adds a running request's rows at `positions` to `step`. `offset` is where they start in the
/// step's hidden buffer.
fn add_piece(view: &View, step: &mut Step, job: &Job, positions: Range<Tokens>, offset: Rows) {
    let decodes = job.phase == Phase::Decoding;
    let reaches_end = step.layers.end == view.capabilities.layers();
    let samples = reaches_end && positions.end == job.length();
    let scored = if reaches_end { job.scored_among(&positions) } else { Range::default() };
    match decodes {
        true => step.ids.push(job.latest),
        false => job.ids(&positions).iter().for_each(|ids| step.ids.extend_from_slice(ids)),
    }
    if !decodes && step.layers.contains(&0) {
        let (piece, tiles) = (step.pieces.len(), job.tiles.among(&positions));
        step.tiles.extend(tiles.map(|(picture, rows)| ((piece, picture), rows)));
    }
    step.work = step.work.with(positions.clone(), samples);
    step.work.scored += (scored.end - scored.start).0;
    step.pieces.push(Piece {
        state: None,
        id: job.id,
        request: job.request.clone(),
        answer: job.answer.clone(),
        slot: job.slot.expect("only running requests are drafted"),
        positions,
        pages: job.sequence.pages().clone(),
        hidden_at: offset,
        decodes,
        samples,
        scored,
        guesses: Vec::new(),
    });
}
