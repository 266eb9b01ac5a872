//! A step: the rectangle of rows and layers that a back end is asked to run.

use std::ops::Range;
use std::sync::Arc;

use crate::encoder::TileRows;
use crate::{
    Encoding, PageId, PictureContent, Request, RequestId, Rows, SlotId, StateAccess, StepId,
    TokenId, Tokens, Work,
};

/// One of the two queues of work on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Reads (prefills) prompts. A mixed step, which also has a row for each stream, runs here.
    Read,
    /// Advances each stream by one token, or by more if its guesses are right.
    Decode,
}

/// Rows of one or more requests, to be run through a range of layers.
///
/// A back end that declares an [`Encoder`](crate::Encoder) also gets steps with an `encoding`. Such
/// a step has no layers, and one piece without rows that says whose tile it is.
///
/// Only the scheduler builds a step, so a back end can rely on what its fields say.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The id by which events refer to the step.
    pub id: StepId,
    /// The lane that runs the step.
    pub lane: Lane,
    /// The layers to run. From layer 0, rows start as embeddings. Otherwise they start from the
    /// hidden buffer.
    pub layers: Range<u32>,
    /// The step's rows, request by request. There is at least one piece, and at most one per
    /// request.
    pub pieces: Vec<Piece>,
    /// The token id of every row, in the order of the pieces.
    pub ids: Vec<TokenId>,
    /// Which of the back end's hidden buffers keeps the rows' hidden states between steps. Set
    /// exactly when the step runs only some of the model's layers.
    pub hidden_buffer: Option<u32>,
    /// Whether streams decode beside this read step, so that the back end must leave them some of
    /// the device.
    pub beside: bool,
    /// How many expert slots the step borrows for its buffers, by stage. Empty for a decode step.
    /// Loans don't add up: each read step's loan replaces any that an earlier step kept.
    pub loans: Vec<u32>,
    /// Set if the step is a slice of a read by layers. It then has one piece and one layer.
    pub staging: Option<Staging>,
    /// The step's size, in the cost model's terms.
    pub work: Work,
    /// Set if the step runs the picture encoder instead of any layers.
    pub encoding: Option<Encoding>,
    /// The rows of the encoded tiles that the step embeds, by the indices of the piece and of the
    /// picture.
    pub(crate) tiles: Vec<((usize, usize), TileRows)>,
}

impl Step {
    /// How many rows the step has.
    pub fn rows(&self) -> Rows {
        Rows::of(self.ids.len())
    }

    /// The data for an [`Upload::Picture`](crate::plan::uploads::Upload::Picture): the rows that
    /// the picture came with, or those that were [delivered](Encoding::deliver) for its tile.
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

    /// The rows that the step scores, piece by piece. Their results come after all of the sampled
    /// rows', in this order.
    pub fn scored(&self) -> impl Iterator<Item = ScoredRow> {
        let mut next_row = 0;
        self.pieces.iter().flat_map(move |piece| {
            let first_row = next_row;
            next_row += piece.rows().get();
            piece.scored_rows(first_row)
        })
    }
}

/// A row whose logits give the log-probability of the prompt's next token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScoredRow {
    /// The row's index among all of the step's rows.
    pub row: usize,
    /// The token to score, which follows the row in its prompt.
    pub id: TokenId,
    /// How many of the likeliest tokens are reported with it.
    pub top_logprobs: u32,
}

/// Where a slice stands in a read by layers.
///
/// All steps of such a read have the same loans, which include [staging
/// slots](crate::plan::lending::Lending::staging_slots) for two layers' absent experts. The back
/// end makes sure that this layer's experts are in one half of those slots, starts uploading the
/// next layer's into the other, and keeps the loan past the fence. The loan also ends at any other
/// read step, or when the request is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Staging {
    /// Whether this is the last slice of its layer, after which that layer's half of the staging
    /// area is free.
    pub ends_layer: bool,
    /// Whether this is the last slice of the last layer, so that the borrowed expert slots go back
    /// to the cache at the fence.
    pub ends_loan: bool,
}

/// One request's consecutive rows in a [`Step`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// The request that the rows belong to.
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
    /// The recurrent states that the rows read and write. Set exactly when the back end declares a
    /// [`Recurrence`](crate::Recurrence) and the step runs some layers.
    pub state: Option<StateAccess>,
    /// Where the piece's first row lies in the step's hidden buffer, if the step has one.
    pub hidden_at: Rows,
    /// Whether these are a stream's rows, as opposed to part of a read.
    pub decodes: bool,
    /// Whether the step samples the request's next token from the last of these rows.
    pub samples: bool,
    /// The positions, among `positions`, of the rows that [score](Step::scored) the prompt. Always
    /// empty unless the step runs the last layer and the back end declares
    /// [`scores_prompts`](crate::Capabilities#structfield.scores_prompts).
    pub scored: Range<Tokens>,
    /// Guesses at a stream's next tokens, which are the ids of all its rows after the first. Always
    /// empty unless the back end declares
    /// [`max_guesses`](crate::Capabilities#structfield.max_guesses).
    ///
    /// The back end samples every row, as if the guesses up to that row were already in the answer.
    /// The scheduler keeps the draws up to and including the first that differs from the next
    /// guess. The keys and values of the other rows are never used, and a later step writes those
    /// positions again.
    pub guesses: Vec<TokenId>,
}

impl Piece {
    /// How many tokens the back end samples for this piece, one from each of its last rows.
    pub fn sampled_rows(&self) -> usize {
        usize::from(self.samples) + self.guesses.len()
    }

    /// The piece's share of [`Step::scored`], if its first row is the step's row `first_row`.
    pub fn scored_rows(&self, first_row: usize) -> impl ExactSizeIterator<Item = ScoredRow> {
        (self.scored.start.get()..self.scored.end.get()).map(move |position| ScoredRow {
            row: first_row + position - self.positions.start.get(),
            id: self.request.prompt[position + 1],
            top_logprobs: self.request.scoring.map_or(0, |scoring| scoring.top_logprobs),
        })
    }

    /// How many rows the piece has.
    pub fn rows(&self) -> Rows {
        (self.positions.end - self.positions.start).rows()
    }

    /// The first of `pages`, up to the one that holds the last row. The rows attend to or write
    /// only these.
    #[inline]
    pub fn pages_in_use(&self, page_size: Tokens) -> &[PageId] {
        &self.pages[..self.positions.end.pages(page_size).get()]
    }
}
