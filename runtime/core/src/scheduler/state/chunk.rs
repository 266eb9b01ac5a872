//! A chunk: prompt rows of one or more requests that go through the layers together.
//!
//! A chunk that is too slow for one step goes through a range of layers at a time. If one layer is
//! still too slow, the chunk goes through that layer in slices of rows. Layers are cut first
//! because each pass over a layer's weights should serve as many rows as it can.

use std::ops::Range;

use crate::{Job, RequestId, Rows, Step, Tokens, View};

#[derive(Clone, Debug, Default)]
pub(crate) struct Chunk {
    members: Vec<Member>,
    /// The range of layers that the rows are going through. It is empty once every row has been
    /// through one range, until the next is chosen.
    pub(crate) layers: Range<u32>,
    /// The most layers that one step may take the chunk through.
    pub(crate) stride: u32,
    /// If this is a read by layers, the tallest slice that its loan has buffers for.
    pub(crate) loan_rows: Option<Rows>,
    /// The hidden buffer that keeps the rows' hidden states between steps, once the chunk has
    /// begun.
    pub(super) buffer: Option<u32>,
}

/// One request's rows in a chunk.
#[derive(Clone, Debug)]
struct Member {
    id: RequestId,
    positions: Range<Tokens>,
    /// The first position that has not been through the current range of layers.
    front: Tokens,
    /// Where the first of `positions` lies in the hidden buffer.
    offset: Rows,
}

/// Some of one request's rows in a chunk: the request, the rows' positions, and where the rows lie
/// in the hidden buffer.
type Portion<'a> = (&'a Job, Range<Tokens>, Rows);

impl Chunk {
    /// A chunk of `job`'s unread rows up to `end`, which takes at most `stride` layers at a time.
    pub(crate) fn new(job: &Job, end: Tokens, stride: u32) -> Self {
        let mut chunk = Self { stride, ..Self::default() };
        chunk.add(job.id, job.written()..end);
        chunk
    }

    /// Adds a request's rows to a chunk that has not begun.
    pub(crate) fn add(&mut self, id: RequestId, positions: Range<Tokens>) {
        let (front, offset) = (positions.start, self.rows_left());
        self.members.push(Member { id, positions, front, offset });
    }

    pub(crate) fn members(&self) -> impl ExactSizeIterator<Item = RequestId> {
        self.members.iter().map(|member| member.id)
    }

    /// Each member, with the position at which its rows end.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (RequestId, Tokens)> {
        self.members.iter().map(|member| (member.id, member.positions.end))
    }

    /// How many of the chunk's rows have not yet been through `self.layers`, the range of layers
    /// that they are going through.
    pub(crate) fn rows_left(&self) -> Rows {
        self.members.iter().map(|member| (member.positions.end - member.front).rows()).sum()
    }

    /// The next `rows` rows for the current range of layers. A picture that must stay whole can
    /// make them more or fewer.
    pub(crate) fn next<'a>(&self, view: &'a View, rows: Rows) -> impl Iterator<Item = Portion<'a>> {
        let mut budget = rows.tokens();
        let left = self.members.iter().filter(|member| member.front < member.positions.end);
        left.enumerate().map_while(move |(index, &Member { id, ref positions, front, offset })| {
            let (job, wanted) = (&view.jobs[id], front..positions.end.min(front + budget));
            let end = end_between_pictures(view, job, wanted, index == 0);
            budget = if end == positions.end { budget - (end - front) } else { Tokens::ZERO };
            (end > front).then_some((job, front..end, offset + (front - positions.start).rows()))
        })
    }

    /// How many of a member's tokens count as read. A row counts in proportion to the layers that
    /// it has been through.
    pub(super) fn progress(&self, id: RequestId, all_layers: u32) -> Option<Tokens> {
        let Member { positions, front, .. } = self.members.iter().find(|member| member.id == id)?;
        let ahead = (*front - positions.start).get() * self.layers.end as usize;
        let behind = (positions.end - *front).get() * self.layers.start as usize;
        Some(positions.start + Tokens::of((ahead + behind) / all_layers as usize))
    }

    /// Records a step's progress. A member leaves once all its rows have been through the last
    /// layer.
    pub(super) fn advance(&mut self, step: &Step, all_layers: u32) {
        for member in &mut self.members {
            if let Some(piece) = step.pieces.iter().find(|piece| piece.id == member.id) {
                member.front = piece.positions.end;
            }
        }
        if self.layers.end == all_layers {
            self.members.retain(|member| member.front < member.positions.end);
        }
        self.finish_range();
    }

    pub(super) fn remove(&mut self, id: RequestId) {
        self.members.retain(|member| member.id != id);
        self.finish_range();
    }

    /// Ends the current range of layers if every row has been through it.
    fn finish_range(&mut self) {
        if self.rows_left() == Rows::ZERO {
            self.layers.start = self.layers.end;
            self.members.iter_mut().for_each(|member| member.front = member.positions.start);
        }
    }
}

/// Moves the end of `positions`, if necessary, so that it doesn't cut a picture that the model
/// needs whole. The end moves back to the picture's start. If that would leave no rows and
/// `must_advance` is set, it moves to the picture's end instead.
pub(crate) fn end_between_pictures(
    view: &View,
    job: &Job,
    positions: Range<Tokens>,
    must_advance: bool,
) -> Tokens {
    match job.picture_across(positions.end).filter(|_| view.capabilities.whole_pictures) {
        Some(picture) if must_advance && picture.start <= positions.start => picture.end,
        Some(picture) => picture.start,
        None => positions.end,
    }
}
