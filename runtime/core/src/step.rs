//! A step: the rectangle of rows and layers that a back end is asked to run.

use std::ops::Range;
use std::sync::Arc;

use crate::encoder::TileRows;
use crate::{
    Encoding, PageId, PictureContent, Request, RequestId, Rows, SlotId, StepId, TokenId, Tokens,
    Work,
};

/// One of the two queues of work on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Reads prompts. A mixed step, which also carries the streams' rows, runs here.
    Read,
    /// Advances each stream by one token.
    Decode,
}

/// Rows of one or more requests, to be run through a range of layers.
///
/// A back end that declares an [`Encoder`](crate::Encoder) also gets steps that are an `encoding`.
/// Such a step has no layers, and one piece of no rows to say whose tile it is.
///
/// Only the scheduler builds one, so a back end can rely on what its fields say.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// Its name in events.
    pub id: StepId,
    /// Where it runs.
    pub lane: Lane,
    /// The layers to run. From layer 0, rows start as embeddings; otherwise, from the carry.
    pub layers: Range<u32>,
    /// Its rows, request by request. There is at least one piece, and at most one per request.
    pub pieces: Vec<Piece>,
    /// The token id of every row, in the order of the pieces.
    pub ids: Vec<TokenId>,
    /// Which of the back end's carry buffers keeps the rows' hidden states between layers.
    /// Set exactly when `layers` is some of the model and not all.
    pub carry: Option<u32>,
    /// Whether streams decode beside this read, so that it must leave them room on the device.
    pub beside: bool,
    /// The expert-cache slots that it borrows for its buffers, by stage. Empty when decoding.
    /// Loans never add up: each read step's takes the place of any that was kept.
    pub loans: Vec<u32>,
    /// Set if it is a slice of a read by layers, which has one piece and one layer.
    pub staging: Option<Staging>,
    /// What it costs to run, in the cost model's terms.
    pub work: Work,
    /// What it does for the encoder, if it runs that in place of any layers.
    pub encoding: Option<Encoding>,
    /// The encoded tiles that it embeds, each with its piece and its place among the pictures.
    pub(crate) tiles: Vec<((usize, usize), TileRows)>,
}

impl Step {
    /// Its height.
    pub fn rows(&self) -> Rows {
        Rows::of(self.ids.len())
    }

    /// The numbers of an [`Upload::Picture`](crate::plan::uploads::Upload::Picture): those that the
    /// picture came with, or those that were [delivered](Encoding::deliver) for its tile.
    pub fn picture_rows(&self, piece: usize, positions: &Range<Tokens>) -> Option<&[f32]> {
        let pictures = &self.pieces.get(piece)?.request.pictures;
        let index = pictures.partition_point(|it| it.positions().end <= positions.start);
        let picture = pictures.get(index).filter(|picture| picture.at <= positions.start)?;
        let numbers = match &picture.content {
            Some(PictureContent::Rows(numbers)) => numbers,
            _ => self.tiles.iter().find(|tile| tile.0 == (piece, index))?.1.get()?,
        };
        let offset = |at: Tokens| (at - picture.at).get() * (numbers.len() / picture.rows.get());
        numbers.get(offset(positions.start)..offset(positions.end))
    }

    /// The pieces that sample, in the order of the step's results. Each has one result for each of
    /// its [`sampled_rows`](Piece::sampled_rows).
    pub fn sampled(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().filter(|piece| piece.samples)
    }
}

/// Where a slice stands in a read by layers.
///
/// All steps of such a read have the same loans, which include the
/// [room](crate::plan::lending::Lending::room) for two layers' absent experts. The back end sees
/// that this layer's are in one half, starts the next layer's into the other, and keeps the loan
/// past the fence. It is lost to any other read step, or when the request is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Staging {
    /// Whether it is the last slice of its layer, whose half of the room is then free.
    pub ends_layer: bool,
    /// Whether that is the last layer, so that the loan goes back at the fence.
    pub ends_loan: bool,
}

/// One request's consecutive rows in a [`Step`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// Whose rows they are.
    pub id: RequestId,
    /// What was submitted: the prompt, its pictures, the sampling settings and the variant.
    pub request: Arc<Request>,
    /// The tokens that the request has generated so far.
    pub answer: Arc<Vec<TokenId>>,
    /// The slot that the request holds now. It may hold another after it has been parked.
    pub slot: SlotId,
    /// The rows' positions in the prompt followed by the answer.
    pub positions: Range<Tokens>,
    /// The request's KV pages, in order of position. They reach at least to the last row.
    pub pages: Arc<Vec<PageId>>,
    /// Where its first row lies in the step's carry buffer, if the step has one.
    pub carry_at: Rows,
    /// Whether this is a stream's row, as opposed to part of a read.
    pub decodes: bool,
    /// Whether the step samples the request's next token from the last of these rows.
    pub samples: bool,
    /// Guesses at a stream's next tokens, which are the ids of all its rows after the first. Always
    /// empty unless the back end declares [`max_guesses`](crate::Capabilities#structfield.max_guesses).
    ///
    /// The back end samples every row, as if the guesses up to that row were already in the answer.
    /// The scheduler keeps the draws up to the first that differs from its guess. The keys and values
    /// of the other rows are never used, and a later step writes those positions again.
    pub guesses: Vec<TokenId>,
}

impl Piece {
    /// How many tokens the back end samples for this piece, one from each of its last rows.
    pub fn sampled_rows(&self) -> usize {
        usize::from(self.samples) + self.guesses.len()
    }

    /// Its height.
    pub fn rows(&self) -> Rows {
        (self.positions.end - self.positions.start).rows()
    }

    /// The pages that its rows attend to or write: the part of `pages` that a device needs.
    pub fn pages_in_use(&self, page_size: Tokens) -> &[PageId] {
        &self.pages[..self.positions.end.get().div_ceil(page_size.get())]
    }
}
