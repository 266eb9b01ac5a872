//! Rows on their way through the layers.
//!
//! A chunk that is too slow for one step is taken through a band of layers at a time, and if one
//! layer is still too slow, through that band in slices of rows. Layers come first because each
//! pass over a layer's weights should serve as many rows as it can.

use std::ops::Range;

use crate::plan::carries::Carries;
use crate::{Job, RequestId, Rows, Step, Tokens, View};

#[derive(Clone, Debug, Default)]
pub(super) struct Chunk {
    parts: Vec<Part>,
    /// The layers that its rows are going through. It is empty between two bands.
    pub(super) band: Range<u32>,
    /// The most layers in a band.
    pub(super) stride: u32,
    /// Where its hidden states are kept, once it has begun.
    pub(super) carry: Option<u32>,
    /// If it is a read by layers, the tallest slice that its loan has buffers for.
    pub(super) slice: Option<Rows>,
}

/// One request's rows in a chunk.
#[derive(Clone, Debug)]
struct Part {
    id: RequestId,
    positions: Range<Tokens>,
    /// The first of them that has not been through the band.
    front: Tokens,
    carry_at: Rows,
}

/// Some of one part's rows, and where they lie in the carry.
pub(super) type Portion<'a> = (&'a Job, Range<Tokens>, Rows);

impl Chunk {
    pub(super) fn with_stride(stride: u32) -> Self {
        Self { stride, ..Self::default() }
    }

    /// Adds a request's rows to a chunk that has not begun.
    pub(super) fn add(&mut self, id: RequestId, positions: Range<Tokens>) {
        let (front, carry_at) = (positions.start, self.rows_left());
        self.parts.push(Part { id, positions, front, carry_at });
    }

    pub(super) fn members(&self) -> impl Iterator<Item = RequestId> {
        self.parts.iter().map(|part| part.id)
    }

    /// Each member, with the position at which its rows end.
    pub(super) fn ends(&self) -> impl Iterator<Item = (RequestId, Tokens)> {
        self.parts.iter().map(|part| (part.id, part.positions.end))
    }

    /// The rows that have not been through the band.
    pub(super) fn rows_left(&self) -> Rows {
        self.parts.iter().map(|part| (part.positions.end - part.front).rows()).sum()
    }

    /// The next `rows` of those, give or take a picture that must stay whole.
    pub(super) fn next<'a>(&self, view: &'a View, rows: Rows) -> impl Iterator<Item = Portion<'a>> {
        let mut room = rows.tokens();
        let left = self.parts.iter().filter(|part| part.front < part.positions.end);
        left.enumerate().map_while(move |(index, part)| {
            let job = &view.jobs[part.id];
            let wanted = part.positions.end.min(part.front + room);
            let end = cut(view, job, part.front..wanted, index == 0);
            room = if end == part.positions.end { room - (end - part.front) } else { Tokens::ZERO };
            let carry_at = part.carry_at + (part.front - part.positions.start).rows();
            (end > part.front).then_some((job, part.front..end, carry_at))
        })
    }

    /// Ends the band if every row has been through it.
    fn settle(&mut self) {
        if self.rows_left() == Rows::ZERO {
            self.band.start = self.band.end;
            self.parts.iter_mut().for_each(|part| part.front = part.positions.start);
        }
    }
}

/// Where `positions` must end so as not to cut a picture that the model needs whole: before the
/// picture, or after it if nothing would be left and the rows `must_advance`.
pub(super) fn cut(view: &View, job: &Job, positions: Range<Tokens>, must_advance: bool) -> Tokens {
    match job.picture_across(positions.end).filter(|_| view.capabilities.whole_pictures) {
        Some(picture) if must_advance && picture.start <= positions.start => picture.end,
        Some(picture) => picture.start,
        None => positions.end,
    }
}

/// The chunks that have begun and hold a carry.
#[derive(Debug)]
pub(super) struct Chunks {
    chunks: Vec<Chunk>,
    layers: u32,
}

impl Chunks {
    pub(super) fn new(layers: u32) -> Self {
        Self { chunks: Vec::new(), layers }
    }

    pub(super) fn of(&self, id: RequestId) -> Option<&Chunk> {
        self.chunks.iter().find(|chunk| chunk.members().any(|member| member == id))
    }

    /// Whether a request is in the middle of a chunk with others.
    pub(super) fn is_shared(&self, id: RequestId) -> bool {
        self.of(id).is_some_and(|chunk| chunk.parts.len() > 1)
    }

    /// Keeps `chunk`, whose next step is being launched, and returns its carry.
    pub(super) fn keep(&mut self, mut chunk: Chunk, carries: &mut Carries) -> Option<u32> {
        self.chunks.retain(|kept| kept.carry != chunk.carry);
        let carry = chunk.carry.or_else(|| carries.take(chunk.rows_left()));
        chunk.carry = carry;
        self.chunks.push(chunk);
        carry
    }

    /// Records a step's progress.
    pub(super) fn advance(&mut self, step: &Step, carries: &mut Carries) {
        let Some(chunk) = self.chunks.iter_mut().find(|it| it.carry == step.carry) else { return };
        for part in &mut chunk.parts {
            if let Some(piece) = step.pieces.iter().find(|piece| piece.id == part.id) {
                part.front = piece.positions.end;
            }
        }
        if chunk.band.end == self.layers {
            chunk.parts.retain(|part| part.front < part.positions.end);
        }
        self.settle(carries);
    }

    /// How much of a request has been read, if it is in the middle of a chunk.
    pub(super) fn progress(&self, id: RequestId) -> Option<Tokens> {
        let chunk = self.of(id)?;
        let Part { positions, front, .. } = chunk.parts.iter().find(|part| part.id == id)?;
        let ahead = (*front - positions.start).get() * chunk.band.end as usize;
        let behind = (positions.end - *front).get() * chunk.band.start as usize;
        Some(positions.start + Tokens::of((ahead + behind) / self.layers as usize))
    }

    /// Takes a request's rows out of any chunk that they are in.
    pub(super) fn remove(&mut self, id: RequestId, carries: &mut Carries) {
        self.chunks.iter_mut().for_each(|chunk| chunk.parts.retain(|part| part.id != id));
        self.settle(carries);
    }

    fn settle(&mut self, carries: &mut Carries) {
        let done = self.chunks.extract_if(.., |chunk| chunk.parts.is_empty());
        done.filter_map(|chunk| chunk.carry).for_each(|carry| carries.put(carry));
        self.chunks.iter_mut().for_each(Chunk::settle);
    }
}
