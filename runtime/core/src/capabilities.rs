//! What a back end declares about itself. The scheduler never asks it for more than it declares.

use std::cmp::Ordering;

use crate::plan::lending::Lending;
use crate::{Bytes, Encoder, Pages, Recurrence, Rows, Tokens};

/// Whether a read (prefill) step and a decode step can be in flight together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// Reads and decode steps alternate on the same processors, as on a CPU.
    Shared,
    /// Reads and decode steps run side by side, as on a GPU.
    Parallel,
}

/// The layers that one device holds.
#[derive(Clone, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(strip_option)]
pub struct Stage {
    /// How many layers the device holds.
    #[setters(skip)]
    pub layers: u32,
    /// What a read must borrow from the device's expert cache, if it has one.
    pub lending: Option<Lending>,
}

impl Stage {
    /// A stage of `layers` layers whose reads borrow nothing.
    pub fn new(layers: u32) -> Self {
        Self { layers, lending: None }
    }
}

/// A table that stays on the host, from which one layer takes a row for each of a step's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup {
    /// The layer that takes the rows.
    pub layer: u32,
    /// How much is uploaded for each of a step's rows.
    pub row: Bytes,
}

impl Lookup {
    /// A table of which `layer` takes `row` bytes for each of a step's rows.
    pub fn new(layer: u32, row: Bytes) -> Self {
        Self { layer, row }
    }
}

/// A back end's sizes and abilities.
///
/// [`Capabilities::new`] declares the simplest back end: it runs one step at a time, through all
/// layers, with nothing shared between requests. A back end then adds what it can do.
#[derive(Clone, Debug, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(strip_option)]
pub struct Capabilities {
    /// How many token ids there are.
    #[setters(skip)]
    pub vocabulary: u32,
    /// The most tokens that a prompt and its answer can have together.
    #[setters(skip)]
    pub context: Tokens,
    /// How many requests can run at once.
    pub slots: u32,
    /// How many pages the KV pool has.
    pub pages: Pages,
    /// How many positions a page holds.
    pub page_size: Tokens,
    /// The model's recurrent state, if some of its layers keep that instead of keys and values.
    pub recurrence: Option<Recurrence>,
    /// The most rows in a read (prefill) step. For decode steps, see [`Self::decode_rows`].
    pub max_rows: Rows,
    /// The most [guesses](crate::Piece#structfield.guesses) that one stream may add to a decode
    /// step. With the default of 0, every piece samples at most one token. The scheduler takes it
    /// as 0 for a model with `recurrence`, whose state can't take back a wrong guess.
    pub max_guesses: u32,
    /// The devices that the layers are spread over, in order.
    #[setters(into)]
    pub stages: Vec<Stage>,
    /// How many decode steps can be in the pipeline of stages at once.
    pub batch_groups: u32,
    /// Whether the lanes run side by side.
    pub lanes: Lanes,
    /// How many hidden buffers there are. Each keeps the hidden states of up to `max_rows` rows
    /// between two steps that run only some layers. With none, every step runs all layers.
    pub hidden_buffers: u32,
    /// How many rows fit in one extra hidden buffer, which is for a prompt that is read by layers.
    /// This buffer's number is `hidden_buffers`, the next after the ordinary buffers'. A longer
    /// prompt takes several passes, and with 0 rows there is no such buffer.
    pub long_hidden_buffer: Rows,
    /// Whether a page that one request wrote can be read by another, so that prefixes are cached.
    pub shared_pages: bool,
    /// Whether a request's tokens are independent of how it is batched and cut.
    pub same_answer: bool,
    /// Whether the back end returns a result for each [scored row](crate::Piece#structfield.scored).
    /// Without that, requests to score a prompt are refused.
    pub scores_prompts: bool,
    /// The size of one row of a picture. Without it, pictures are refused.
    pub picture_row: Option<Bytes>,
    /// What turns tiles of pixels into rows. Without it, pictures must come as rows.
    pub encoder: Option<Encoder>,
    /// Whether a picture without content is refused. Only a simulated back end can run a picture
    /// that has none.
    pub needs_content: bool,
    /// Whether all of a picture's rows must be in one step.
    pub whole_pictures: bool,
    /// Whether each row has [coordinates](crate::Request::coordinates) in its step's table, as
    /// multimodal rope needs.
    pub coordinates: bool,
    /// The tables whose rows go up through the ring with each step, such as one of n-grams.
    #[setters(into)]
    pub lookups: Vec<Lookup>,
    /// A step with at least this many rows uploads every expert that the device's cache lacks, and
    /// not just those that its rows are routed to.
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
            recurrence: None,
            max_rows: Rows(8192),
            max_guesses: 0,
            stages: vec![Stage::new(1)],
            batch_groups: 1,
            lanes: Lanes::Shared,
            hidden_buffers: 0,
            long_hidden_buffer: Rows::ZERO,
            shared_pages: false,
            same_answer: false,
            scores_prompts: false,
            picture_row: None,
            encoder: None,
            needs_content: false,
            whole_pictures: false,
            coordinates: false,
            lookups: Vec::new(),
            stream_all_from: Rows(1024),
        }
    }

    /// How many layers the model has.
    #[inline]
    pub fn layers(&self) -> u32 {
        self.stages.iter().fold(0, |layers, stage| layers.saturating_add(stage.layers))
    }

    /// The [`lookups`](Self#structfield.lookups) of the layers that `stage` holds, each with its
    /// index.
    pub fn lookups_of(&self, stage: usize) -> impl Iterator<Item = (usize, &Lookup)> {
        let before = |stage| self.stages.iter().take(stage).map(|it| it.layers).sum::<u32>();
        self.lookups
            .iter()
            .enumerate()
            .filter(move |(_, lookup)| (before(stage)..before(stage + 1)).contains(&lookup.layer))
    }

    /// How many positions the whole pool holds.
    pub fn pool(&self) -> Tokens {
        Tokens(self.pages.0.saturating_mul(self.page_size.0))
    }

    /// The pages that `tokens` positions take.
    #[inline]
    pub fn pages_for(&self, tokens: Tokens) -> Pages {
        tokens.pages(self.page_size)
    }

    /// The host memory that this many rows of pictures take, once they have been encoded.
    pub fn picture_memory(&self, rows: Rows) -> Bytes {
        Bytes(self.picture_row.unwrap_or_default().0.saturating_mul(rows.0.into()))
    }

    /// How many rows the hidden buffer with this number holds, or 0 if there is no such buffer.
    pub fn hidden_buffer_rows(&self, buffer: u32) -> Rows {
        match buffer.cmp(&self.hidden_buffers) {
            Ordering::Less => self.max_rows,
            Ordering::Equal => self.long_hidden_buffer,
            Ordering::Greater => Rows::ZERO,
        }
    }

    /// The most rows in a chunk whose buffers every stage's expert cache can lend.
    pub fn lendable_rows(&self) -> Rows {
        let lendings = self.stages.iter().filter_map(|stage| stage.lending);
        lendings.map(|lending| lending.lendable_rows()).min().unwrap_or(Rows::MAX)
    }

    /// The most rows in a chunk that the back end can run.
    pub fn largest_chunk(&self) -> Rows {
        self.max_rows.min(self.lendable_rows())
    }

    /// The most rows in a decode step: one for each slot, and guesses up to the largest chunk.
    pub fn decode_rows(&self) -> Rows {
        let all = Rows(self.slots.saturating_mul(self.max_guesses.saturating_add(1)));
        all.min(self.largest_chunk()).max(Rows(self.slots))
    }

    /// Names the first declared size that is zero, if any is. Nothing could run on such a back end.
    pub(crate) fn zero_size(&self) -> Option<&'static str> {
        let sizes = [
            ("vocabulary", self.vocabulary.into()),
            ("context", self.context.0.into()),
            ("slots", self.slots.into()),
            ("pages", self.pages.0.into()),
            ("page_size", self.page_size.0.into()),
            ("recurrence.states", self.recurrence.map_or(1, |it| it.states.into())),
            ("max_rows", self.max_rows.0.into()),
            ("layers", self.stages.iter().map(|stage| stage.layers).min().unwrap_or(0).into()),
            ("batch_groups", self.batch_groups.into()),
            ("picture_row", self.picture_row.map_or(1, |row| row.0)),
            ("lendable_rows", self.lendable_rows().0.into()),
        ];
        let own = sizes.into_iter().find(|&(_, size)| size == 0).map(|(name, _)| name);
        own.or_else(|| self.encoder.as_ref()?.zero_size())
    }
}
