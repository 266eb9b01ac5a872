//! Planning a decode step: one row for each stream that is ready and that the policy lets in.

use std::ops::Range;
use std::sync::Arc;

use super::{Context, IdleReason, empty_step, keep_pace};
use crate::scheduler::state::Handles;
use crate::{Draft, Job, Lane, Limit, Piece, Purpose, Rows, Step, View};

/// The next decode step, without guesses, and the policy's limit on it.
pub(crate) fn plan(cx: Context<'_>) -> Result<(Step, Limit), IdleReason> {
    let (view, layers) = (cx.view, cx.view.capabilities.layers());
    let mut ready = Draft::new(Lane::Decode, layers);
    ready.jobs.reserve(view.streams().len());
    for job in view.streams() {
        if cx.is_ready(job) {
            ready.add(job);
        }
    }

    let answer = cx.policy.limit(view, &ready);
    let advised = answer.as_ref().map_or(Limit::default(), |answer| answer.advice);
    let limit = advised.min(Limit::rows(group_size(view)));

    // The order matters only if a stream is left out, so the streams are ranked only then.
    let (mut draft, mut barred_by) = fill(cx, ready.jobs.iter().copied(), limit);
    if draft.jobs.len() < ready.jobs.len() {
        let ranked = cx.policy.rank(view, ready.jobs.iter().copied(), Purpose::Serve);
        (draft, barred_by) = fill(cx, ranked.map(|id| &view.jobs[id]), limit);
    }
    if draft.jobs.is_empty() {
        return Err(IdleReason::by(barred_by.or(answer.map(|answer| answer.rule))));
    }
    keep_pace(cx, &draft)?;

    let mut step = empty_step(view, Lane::Decode, 0..layers);
    step.pieces = cx.decode_lane.empty_pieces();
    step.pieces.extend(draft.jobs.iter().map(|job| piece_of(job, cx.decode_lane.handles(job))));
    step.ids.extend(draft.jobs.iter().map(|job| job.latest));
    step.work = draft.work;
    Ok((step, advised))
}

/// A stream's one row, which samples its next token.
#[inline]
fn piece_of(job: &Job, Handles { request, pages }: Handles) -> Piece {
    Piece {
        id: job.id,
        request,
        answer: job.answer.clone(),
        slot: job.slot.expect("a stream has a slot"),
        positions: job.unwritten(),
        pages,
        state: None,
        hidden_at: Rows::ZERO,
        decodes: true,
        samples: true,
        scored: Range::default(),
        guesses: Vec::new(),
    }
}

/// The most streams in one decode step. The streams are divided into `batch_groups` equal groups,
/// to keep every stage of a layer split busy.
pub(crate) fn group_size(view: &View) -> Rows {
    Rows::of(view.streams().len().div_ceil(view.capabilities.batch_groups as usize))
}

/// Drafts the starved streams, and then as many of `streams` as may join. Also returns a rule that
/// kept a stream out, if any did.
fn fill<'a>(
    cx: Context<'a>,
    streams: impl Iterator<Item = &'a Job>,
    limit: Limit,
) -> (Draft<'a>, Option<&'a Arc<str>>) {
    let view = cx.view;
    let (mut draft, mut barred_by) = (Draft::new(Lane::Decode, view.capabilities.layers()), None);
    draft.jobs.reserve(view.streams().len());
    cx.starved_among(&view.jobs.streams).for_each(|job| draft.add(job));
    for job in streams.filter(|job| !cx.queue.is_starved(job.id)) {
        let too_slow = |time| {
            let work = draft.work.with(job.unwritten(), true);
            !draft.jobs.is_empty() && view.predict(Lane::Decode, &work) > time
        };
        if limit.rows.is_some_and(|rows| draft.rows() >= rows) || limit.time.is_some_and(too_slow) {
            break;
        }
        match cx.policy.bars(view, job, &draft) {
            Some(rule) => barred_by = Some(rule),
            None => draft.add(job),
        }
    }
    (draft, barred_by)
}
