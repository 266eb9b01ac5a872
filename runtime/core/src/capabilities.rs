//! What a back end declares about itself. The scheduler never asks it for more.

use std::cmp::Ordering;

use crate::plan::lending::Lending;
use crate::setters::setters;
use crate::{Bytes, Encoder, Pages, Rows, Tokens};

/// Whether a read and a decode step can be in flight together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// They take turns on the same processors, as on a CPU.
    Shared,
    /// They run side by side, as on a GPU.
    Parallel,
}

/// The layers that one device holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// How many layers it holds.
    pub layers: u32,
    /// What a read must borrow from its expert cache, if it has one.
    pub lending: Option<Lending>,
}

impl Stage {
    /// A stage of `layers` layers whose reads borrow nothing.
    pub fn new(layers: u32) -> Self {
        Self { layers, lending: None }
    }

    setters! { lending: Lending }
}

/// A back end's sizes and abilities.
///
/// [`Capabilities::new`] declares the least: one step at a time, through all layers, with nothing
/// shared between requests. A back end then adds what it can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// How many token ids there are.
    pub vocabulary: u32,
    /// The longest prompt and answer together.
    pub context: Tokens,
    /// How many requests can run at once.
    pub slots: u32,
    /// The size of the KV pool.
    pub pages: Pages,
    /// How many positions a page holds.
    pub page_size: Tokens,
    /// The most rows in a read (prefill) step. For decode steps, see [`Self::decode_rows`].
    pub max_rows: Rows,
    /// The most [guesses](crate::Piece#structfield.guesses) that one stream may add to a decode
    /// step. With the default of 0, every piece samples at most one token.
    pub max_guesses: u32,
    /// The devices that the layers are spread over, in order.
    pub stages: Vec<Stage>,
    /// How many decode steps can be in the pipeline of stages at once.
    pub batch_groups: u32,
    /// Whether the lanes run side by side.
    pub lanes: Lanes,
    /// How many buffers of `max_rows` rows can keep hidden states between layers. With none,
    /// every step runs all layers.
    pub carries: u32,
    /// The height of one more carry, whose number follows the others', for a prompt that is read
    /// by layers. A longer prompt takes several passes. With no rows, there is no such carry.
    pub long_carry: Rows,
    /// Whether a page that one request wrote can be read by another, so that prefixes are cached.
    pub shared_pages: bool,
    /// Whether a request's tokens are independent of how it is batched and cut.
    pub same_answer: bool,
    /// The size of one row of a picture. Without it, pictures are refused.
    pub picture_row: Option<Bytes>,
    /// What turns tiles of pixels into rows. Without it, pictures must come as rows.
    pub encoder: Option<Encoder>,
    /// Whether a picture without content is refused, as by any back end that really computes.
    pub needs_content: bool,
    /// Whether all of a picture's rows must be in one step.
    pub whole_pictures: bool,
    /// The height from which a step streams every absent expert, not just those it routes to.
    pub stream_all_from: Rows,
}

impl Capabilities {
    /// A back end with one slot, and pages for one request as long as the context.
    pub fn new(vocabulary: u32, context: Tokens) -> Self {
        let page_size = Tokens(16);
        Self {
            vocabulary,
            context,
            slots: 1,
            pages: Pages(context.0.div_ceil(page_size.0)),
            page_size,
            max_rows: Rows(8192),
            max_guesses: 0,
            stages: vec![Stage::new(1)],
            batch_groups: 1,
            lanes: Lanes::Shared,
            carries: 0,
            long_carry: Rows::ZERO,
            shared_pages: false,
            same_answer: false,
            picture_row: None,
            encoder: None,
            needs_content: false,
            whole_pictures: false,
            stream_all_from: Rows(1024),
        }
    }

    setters! {
        slots: u32,
        pages: Pages,
        page_size: Tokens,
        max_rows: Rows,
        max_guesses: u32,
        stages: impl Into<Vec<Stage>>,
        batch_groups: u32,
        lanes: Lanes,
        carries: u32,
        long_carry: Rows,
        shared_pages: bool,
        same_answer: bool,
        picture_row: Bytes,
        encoder: Encoder,
        needs_content: bool,
        whole_pictures: bool,
        stream_all_from: Rows,
    }

    /// The model's depth.
    pub fn layers(&self) -> u32 {
        self.stages.iter().fold(0, |layers, stage| layers.saturating_add(stage.layers))
    }

    /// How many positions the whole pool holds.
    pub fn pool(&self) -> Tokens {
        Tokens(self.pages.0.saturating_mul(self.page_size.0))
    }

    /// The pages that `tokens` positions take.
    pub fn pages_for(&self, tokens: Tokens) -> Pages {
        Pages(tokens.0.div_ceil(self.page_size.0))
    }

    /// The host memory that this many rows of pictures take, once they have been encoded.
    pub fn picture_memory(&self, rows: Rows) -> Bytes {
        Bytes(self.picture_row.unwrap_or_default().0.saturating_mul(rows.0.into()))
    }

    /// The height of the carry with this number, or no rows if there is none.
    pub fn carry_rows(&self, carry: u32) -> Rows {
        match carry.cmp(&self.carries) {
            Ordering::Less => self.max_rows,
            Ordering::Equal => self.long_carry,
            Ordering::Greater => Rows::ZERO,
        }
    }

    /// The tallest chunk whose buffers fit the lend cap of every stage.
    pub fn lendable_rows(&self) -> Rows {
        let lendings = self.stages.iter().filter_map(|stage| stage.lending);
        lendings.map(|lending| lending.lendable_rows()).min().unwrap_or(Rows::MAX)
    }

    /// The tallest chunk that the back end can run.
    pub fn largest_chunk(&self) -> Rows {
        self.max_rows.min(self.lendable_rows())
    }

    /// The most rows in a decode step: one for each slot, and guesses up to the largest chunk.
    pub fn decode_rows(&self) -> Rows {
        let all = Rows(self.slots.saturating_mul(self.max_guesses.saturating_add(1)));
        all.min(self.largest_chunk()).max(Rows(self.slots))
    }

    /// The first size that leaves no room for any work.
    pub(crate) fn zero_size(&self) -> Option<&'static str> {
        let parts = self.encoder.iter().flat_map(|encoder| &encoder.parts);
        let sizes = [
            ("vocabulary", self.vocabulary.into()),
            ("context", self.context.0.into()),
            ("slots", self.slots.into()),
            ("pages", self.pages.0.into()),
            ("page_size", self.page_size.0.into()),
            ("max_rows", self.max_rows.0.into()),
            ("layers", self.stages.iter().map(|stage| stage.layers).min().unwrap_or(0).into()),
            ("batch_groups", self.batch_groups.into()),
            ("picture_row", self.picture_row.map_or(1, |row| row.0)),
            ("encoder.parts", self.encoder.as_ref().map_or(1, |it| it.whole().end.into())),
            ("encoder's cost", parts.map(|part| part.cost.into()).min().unwrap_or(1)),
            ("lendable_rows", self.lendable_rows().0.into()),
        ];
        sizes.into_iter().find(|&(_, size)| size == 0).map(|(name, _)| name)
    }
}
