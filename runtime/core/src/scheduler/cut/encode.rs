//! Planning a step of the picture encoder.
//!
//! A tile is encoded just before the first chunk that could reach it, in as many steps as the
//! policy's limits call for. Between two of those steps the read can give way or be parked.
//!
//! A tile that takes several steps needs some of the encoder's hidden buffers, and so does a large
//! one. While too few are free, a read that needs them gives its steps to the running read whose
//! tile is nearest to done. If no request that holds a buffer can run, as when all are parked, as
//! many as necessary are preempted when the step is launched.

use std::cmp::Reverse;
use std::ops::Range;

use super::floor::{halvings, raise_to_floor};
use super::slice::{Bounds, largest};
use super::{Context, add_piece, by_layers, empty_step, primary};
use crate::encoder::TileRows;
use crate::{Cut, Encoder, Encoding, Job, Lane, Lanes, Rows, Step, View, Work};

/// The encoder step that must run before `job` can read the chunk that `cut` describes, if that
/// chunk needs a tile that is not yet encoded. If `job` needs more of the encoder's hidden buffers
/// than are free, the step works on another request's tile, to free that tile's.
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
    let encoding = |job: &Job, picture: usize, start| {
        let rows = job.request.pictures[picture].rows;
        let parts = parts_from(view, encoder, rows, start, bounds);
        Encoding { picture, rows, parts, hidden_buffers: Vec::new(), encoded: TileRows::default() }
    };
    let nearest_to_done = || {
        let holders = view.reading().filter_map(|job| Some((job, job.tiles.begun()?)));
        let able = holders.filter(|(job, _)| primary::qualifies(cx, job));
        able.max_by_key(|(_, begun)| Reverse(begun.cost_left))
    };
    let own = encoding(job, picture, start);
    let (job, encoding) = match cx.tiles.lacks_buffers(job, &own).then(nearest_to_done) {
        Some(Some((holder, begun))) => (holder, encoding(holder, begun.picture, begun.parts)),
        _ => (job, own),
    };
    let mut step = empty_step(view, Lane::Read, 0..0);
    add_piece(view, &mut step, job, job.written()..job.written(), Rows::ZERO);
    step.work = Work::encoding(encoder.work(encoding.rows).cost(encoding.parts.clone()));
    step.encoding = Some(encoding);
    Some(step)
}

/// The parts from `start` on that fit in one step, for a tile of `rows` rows. A limit in rows
/// allows as much work as reading that many rows of text.
fn parts_from(
    view: &View,
    encoder: &Encoder,
    rows: Rows,
    start: u32,
    bounds: Bounds,
) -> Range<u32> {
    let tile = encoder.work(rows);
    let last = tile.whole().end;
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
    let work = |end| Work::encoding(tile.cost(start..end));
    let cuts = halvings(last - start).map(|parts| work(start + parts)).map(|it| (it.encoded, it));
    let time = bounds.time.map(|time| raise_to_floor(view, time, cuts));
    start..largest(start + 1..=last, |end| {
        let work = work(end);
        work.encoded <= most && time.is_none_or(|time| view.predict(Lane::Read, &work) <= time)
    })
}
