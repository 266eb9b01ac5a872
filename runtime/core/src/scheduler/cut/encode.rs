//! Planning a step of the picture encoder.
//!
//! A tile is encoded just before the first chunk that could reach it, in as many steps as the
//! policy's limits call for. Between two of those steps the read can give way or be parked.
//!
//! A tile that takes several steps needs one of the encoder's hidden buffers. While all are taken,
//! a read that needs one gives its steps to the running read whose tile is nearest to done. If no
//! request that holds a buffer can run, as when all are parked, one of them is preempted when the
//! step is launched.

use std::ops::Range;

use super::floor::{halvings, raise_to_floor};
use super::slice::{Bounds, largest};
use super::{Context, add_piece, by_layers, empty_step, primary};
use crate::encoder::TileRows;
use crate::{Cut, Encoder, Encoding, Job, Lane, Lanes, Rows, Step, View, Work};

/// The encoder step that must run before `job` can read the chunk that `cut` describes, if that
/// chunk needs a tile that is not yet encoded. If `job` needs one of the encoder's hidden buffers
/// and none is free, the step works on another request's tile, to free its buffer.
pub(super) fn plan(cx: Context<'_>, job: &Job, cut: Option<Cut>, bounds: Bounds) -> Option<Step> {
    let (view, encoder) = (cx.view, cx.view.capabilities.encoder.as_ref()?);
    let (picture, start) = match job.tiles.begun() {
        Some(begun) => (begun.picture, begun.parts),
        None if cx.read_lane.chunk_of(job.id).is_some() => return None,
        None => {
            let most =
                by_layers::pass(view, job, cut, bounds).map_or(bounds.rows, |pass| pass.rows);
            let next = job.tiles.lacking(job.written()).next();
            (next.filter(|tile| tile.positions.start < bounds.end_of(job, most))?.picture, 0)
        }
    };
    let parts = parts_from(view, encoder, start, bounds);
    let nearest_to_done = || {
        let holders = view.reading().filter_map(|job| Some((job, job.tiles.begun()?)));
        holders.filter(|(job, _)| primary::qualifies(cx, job)).max_by_key(|(_, begun)| begun.parts)
    };
    let (job, picture, parts) = match cx.tiles.lacks_buffer(job, &parts).then(nearest_to_done) {
        Some(Some((holder, it))) => {
            (holder, it.picture, parts_from(view, encoder, it.parts, bounds))
        }
        _ => (job, picture, parts),
    };
    let mut step = empty_step(view, Lane::Read, 0..0);
    add_piece(view, &mut step, job, job.written()..job.written(), Rows::ZERO);
    step.work = Work::encoding(encoder.cost(parts.clone()));
    step.encoding =
        Some(Encoding { picture, parts, hidden_buffer: None, rows: TileRows::default() });
    Some(step)
}

/// The encoder's parts from `start` on that fit in one step. A limit in rows allows as much work as
/// reading that many rows of text.
fn parts_from(view: &View, encoder: &Encoder, start: u32, bounds: Bounds) -> Range<u32> {
    let last = encoder.whole().end;
    if encoder.hidden_buffers == 0 {
        return start..last;
    }
    // Until the encoder has been timed its speed is unknown, so a step that keeps streams waiting
    // under a time limit runs only one part.
    let keeps_waiting = view.capabilities.lanes == Lanes::Shared && view.streams().len() > 0;
    if keeps_waiting && bounds.time.is_some() && !view.costs.has_timed_encoder() {
        return start..start + 1;
    }
    let most = u64::from(bounds.rows.0) * u64::from(view.capabilities.layers());
    let work = |end| Work::encoding(encoder.cost(start..end));
    let cuts = halvings(last - start).map(|parts| work(start + parts)).map(|it| (it.encoded, it));
    let time = bounds.time.map(|time| raise_to_floor(view, time, cuts));
    start..largest(start + 1..=last, |end| {
        let work = work(end);
        work.encoded <= most && time.is_none_or(|time| view.predict(Lane::Read, &work) <= time)
    })
}
