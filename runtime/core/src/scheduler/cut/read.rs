//! Planning a read (prefill) step. In a mixed step the streams' rows *ride* along with the
//! prompt's.

use std::collections::BTreeSet;

use super::slice::{Bounds, slice};
use super::{Context, IdleReason, add_piece, empty_step, keep_pace};
use super::{by_layers, companions, encode, follow, primary};
use crate::policy::Answer;
use crate::scheduler::state::{Chunk, end_between_pictures};
use crate::{
    Correction, Cut, Draft, Invariant, Job, Lane, Limit, Purpose, RequestId, Rows, Share, Step,
    Tokens, Work,
};

/// A read step that could be launched.
pub(crate) struct Plan {
    pub(crate) share: Share,
    pub(crate) step: Step,
    pub(crate) limit: Rows,
    pub(crate) primary: RequestId,
    /// Whether `primary` runs in place of the read that was chosen, because that read waits for
    /// `primary`'s pages or its encoder's hidden buffer. The step then doesn't change which read
    /// has the lane.
    pub(crate) stands_in: bool,
    /// Whether this is a mixed step that leaves out a stream, because a rule held that stream back
    /// or the step reached its limit of rows.
    pub(crate) crowds_out: bool,
    /// The chunk that the step's rows belong to. An encoder step has none.
    pub(crate) chunk: Option<Chunk>,
    pub(crate) correction: Option<Correction>,
}

pub(crate) fn plan(cx: Context<'_>) -> Result<Plan, IdleReason> {
    let primary = primary::choose(cx)?;
    let leader = follow::leader_of(cx, primary);
    let shared = leader.and_then(|(leader, end)| plan_for(cx, leader, Some(end)).ok());
    shared.map_or_else(|| plan_for(cx, primary, None), Ok)
}

/// What the next read step would compute and how it would treat the streams, in a form that can be
/// compared to see whether a rule changed it.
pub(crate) fn outline(cx: Context<'_>) -> Option<impl PartialEq + use<>> {
    let Plan { share, step, .. } = plan(cx).ok()?;
    let rows = step.pieces.iter().map(|it| (it.id, it.positions.start, it.positions.end));
    let share = (cx.view.streams().len() > 0).then_some(share);
    let parts = step.encoding.map(|it| (it.picture, it.parts));
    Some((rows.collect::<BTreeSet<_>>(), step.layers, parts, step.staging, share))
}

/// Plans the next step of `read`. If `shared_end` is set, `read` is a leader that runs in its
/// follower's place, and a new chunk stops at that position.
fn plan_for(cx: Context<'_>, read: &Job, shared_end: Option<Tokens>) -> Result<Plan, IdleReason> {
    let Context { view, policy, .. } = cx;
    let (begun, is_starved) = (cx.read_lane.chunk_of(read.id), cx.queue.is_starved(read.id));
    let share = match share_of(cx, read) {
        // Streams can't ride in a chunk that is part of the way through the layers. Nor may their
        // rows crowd a starved read out of its step.
        Share::Mixed if begun.is_some() || is_starved => Share::Beside,
        share => share,
    };
    let mut draft = draft_for(cx, read, share);
    let (riders, any_barred) = add_riders(cx, &mut draft);

    let answer = policy.limit(view, &draft);
    let advice = answer.as_ref().map_or(Limit::default(), |answer| answer.advice);
    let advised = advice.rows.filter(|&rows| rows > Rows::ZERO || !is_starved);
    let limit = advised.unwrap_or(Rows::MAX).min(view.capabilities.largest_chunk());
    let bounds = Bounds {
        rows: limit - Rows::of(riders.len()),
        time: advice.time,
        riders: riders.iter().fold(Work::default(), |work, job| work.with(job.unwritten(), true)),
        by_layers: draft.by_layers,
        is_mixed: share == Share::Mixed,
        shared_end,
    };
    if bounds.rows == Rows::ZERO {
        return Err(IdleReason::by(answer.map(|answer| answer.rule)));
    }

    // The policy is asked where to `split` only before a chunk or a tile has begun. A second answer
    // could make the chunk reach tiles that the first answer left unencoded.
    let is_between = begun.is_none() && read.tiles.begun().is_none();
    let split = is_between.then(|| policy.split(view, read, bounds.rows)).flatten();
    let encoder_step = encode::plan(cx, read, split.as_ref().map(|it| it.advice), bounds);
    let (step, primary, rider_rows, chunk, correction) = match encoder_step {
        Some(step) => {
            let owner = step.pieces[0].id;
            (step, owner, 0, None, None)
        }
        None => {
            let (mut chunk, correction) = match begun {
                Some(chunk) => (chunk.clone(), None),
                None => new_chunk(cx, read, split, &mut draft, bounds),
            };
            let mut step = next_slice(cx, &mut chunk, read, bounds);
            // The streams that ride in the step get the rows that the slice leaves. Those are too
            // few only if a picture that must be read whole has made the slice taller than planned.
            let rider_rows = (limit - step.rows()).get();
            for job in riders.iter().take(rider_rows) {
                add_piece(view, &mut step, job, job.unwritten(), Rows::ZERO);
            }
            (step, read.id, rider_rows, Some(chunk), correction)
        }
    };
    draft.work = step.work;
    keep_pace(cx, &draft)?;
    let stands_in = shared_end.is_some() || primary != read.id;
    let crowds_out = any_barred || riders.len() > rider_rows;
    Ok(Plan { share, step, limit, primary, stands_in, crowds_out, chunk, correction })
}

pub(super) fn share_of(cx: Context<'_>, read: &Job) -> Share {
    cx.policy.share(cx.view, read).map_or(Share::Blocking, |answer| answer.advice)
}

pub(super) fn draft_for<'a>(cx: Context<'_>, read: &'a Job, share: Share) -> Draft<'a> {
    let mut draft = Draft::new(Lane::Read, cx.view.capabilities.layers());
    draft.share = Some(share);
    draft.by_layers = cx.read_lane.chunk_of(read.id).is_some()
        || (share != Share::Mixed && cx.read_lane.has_free_buffer());
    draft.add(read);
    draft
}

/// Adds the ready streams to the draft of a mixed step. Returns them, and whether a rule kept any
/// stream out.
fn add_riders<'a>(cx: Context<'a>, draft: &mut Draft<'a>) -> (Vec<&'a Job>, bool) {
    let (view, mut any_barred) = (cx.view, false);
    if draft.share == Some(Share::Mixed) {
        let ready = view.streams().filter(|job| cx.is_ready(job));
        for job in cx.policy.rank(view, ready, Purpose::Serve).map(|id| &view.jobs[id]) {
            match cx.policy.bars(view, job, draft) {
                Some(_) => any_barred = true,
                None => draft.add(job),
            }
        }
    }
    (draft.jobs[1..].to_vec(), any_barred)
}

/// Cuts `read`'s next chunk as the policy advised, corrected to `bounds`. If that is the read's
/// last chunk, other prompts may fill it up.
fn new_chunk<'a>(
    cx: Context<'a>,
    read: &Job,
    answer: Option<Answer<'_, Cut>>,
    draft: &mut Draft<'a>,
    bounds: Bounds,
) -> (Chunk, Option<Correction>) {
    let (view, advice) = (cx.view, answer.as_ref().map(|answer| answer.advice));
    if let Some(pass) = by_layers::pass(view, read, advice, bounds) {
        return (by_layers::chunk(view, read, pass), None);
    }
    let Cut { rows, layers, .. } =
        advice.filter(|cut| !cut.by_layers).unwrap_or(Cut::rows(bounds.rows));
    let rows = rows.min(read.remaining().rows());
    let correction = answer.filter(|_| rows > bounds.rows).map(|answer| Correction {
        invariant: match rows > view.capabilities.lendable_rows() {
            true => Invariant::BuffersFitLendCap,
            false => Invariant::ChunksCoverPrompt,
        },
        rule: answer.rule.clone(),
        request: Some(read.id),
        detail: format!("it cut a chunk of {rows} where the limit was {}", bounds.rows),
    });

    let wanted = read.written()..bounds.end_of(read, rows.min(bounds.rows));
    let end = end_between_pictures(view, read, wanted, true);
    let mut chunk = Chunk::new(read, end, layers.unwrap_or(u32::MAX));
    let none_starves = view.jobs.running.among(cx.queue.starved()).next().is_none();
    if end == read.length() && none_starves && bounds.shared_end.is_none() {
        companions::add(cx, &mut chunk, read, draft, bounds);
    }
    (chunk, correction)
}

/// Builds the step for the next slice of `chunk`, as large as `bounds` allow.
fn next_slice(cx: Context<'_>, chunk: &mut Chunk, read: &Job, bounds: Bounds) -> Step {
    let (view, bounds) = (cx.view, by_layers::within_loan(cx, chunk, read, bounds));
    let rows = slice(view, chunk, read, bounds);
    let mut step = empty_step(view, Lane::Read, chunk.layers.clone());
    step.work.supply = bounds.riders.supply;
    for (job, positions, offset) in chunk.next(view, rows) {
        add_piece(view, &mut step, job, positions, offset);
    }
    step.staging = by_layers::staging(view, chunk, &step);
    step
}
