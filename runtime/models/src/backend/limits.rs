//! How many requests, positions and rows a back end makes room for.

use std::ops::Range;

use laneway_core::{Bytes, Capabilities, Lanes, Lookup, Recurrence, Rows, Stage, Tokens};
use laneway_device::Info;

use super::pool::LEAST_POOL;
use super::states::LEAST_STATES;
use crate::error::{ModelError, Result};
use crate::spec::ModelSpec;
use crate::split::PlacedStage;

const MOST_SLOTS: u32 = 1 << 12;
const MOST_ROWS: u32 = 1 << 20;
const CARD_SLOTS: u32 = 64;

/// How many buffers hold the hidden states of reads that are paused between layers. With three, one
/// read can be paused while a second runs and a third overtakes both.
const HIDDEN_BUFFERS: u32 = 3;

/// The default height of a read step with an expert cache. Steps are tall because each one uploads
/// all uncached experts, and because their buffers are borrowed from the cache and so need no
/// memory of their own.
const STREAMED_ROWS: Rows = Rows(16 << 10);

const STREAM_ALL_FROM: Rows = Rows(1024);

/// A read that goes layer by layer keeps the whole prompt's hidden states in one long buffer. That
/// buffer takes at most a card's free memory divided by this.
const LONG_BUFFER_SHARE: u64 = 16;

/// A small [`Limits::job`] lowers the default step height, but not below this: such buffers are
/// cheap.
const LEAST_ROWS: Rows = Rows(512);

/// The default for [`Limits::picture_rows`], which lets a screen of 2,560 by 1,600 keep its size.
pub(crate) const PICTURE_ROWS: Rows = Rows(4096);
const MOST_PICTURE_ROWS: u32 = 1 << 16;

/// What a [`ModelBackend`](crate::ModelBackend) makes room for. A field that is not set gets a
/// default that suits the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(strip_option)]
pub struct Limits {
    /// How many requests can run at once. The default is 64 if every stage is a card, else 16.
    pub slots: Option<u32>,
    /// How many positions the KV pool holds, rounded up to whole pages.
    ///
    /// A pool that the memory can't hold is refused. The default is the size of the
    /// [`job`](Self::job), if that is set, and otherwise:
    ///
    /// - on the CPU, 4 GiB, or half of what the weights leave of the host's memory if that is less;
    /// - on a card, half of the free memory, or up to nine tenths if one context needs that;
    /// - on a card whose expert cache takes what is left, an eighth, or up to a quarter if 32,768
    ///   positions need that.
    ///
    /// The default is never more than one full context for each slot, nor more than any stage has
    /// memory for.
    pub pool: Option<Tokens>,
    /// For a model with recurrent state: the memory for states beyond one for each slot, over all
    /// stages. Those hold snapshots, and the states of parked requests.
    ///
    /// A size that the memory can't hold is refused. The default is an eighth of the memory that
    /// is free, or a sixteenth on a card with an expert cache, and at most four states for each
    /// slot. Other models ignore this.
    pub snapshot_memory: Option<Bytes>,
    /// A hint: the total positions, prompts and answers, that the requests which run together will
    /// need. The default pool and buffers are then no larger, which leaves more memory for any
    /// expert cache. A `job` that the memory can't hold is reduced to fit, whereas such a `pool` is
    /// refused. If `pool` is set, `job` is ignored.
    pub job: Option<Tokens>,
    /// The most rows in one read step. The default is 512 on the CPU, 8,192 on a card, and 16,384
    /// with an expert cache.
    pub max_rows: Option<Rows>,
    /// The most tokens in one request, prompt and answer together. The default is the model's own
    /// context length, which is also the most allowed.
    pub context: Option<Tokens>,
    /// For a model whose encoder takes pictures of any size: the most rows that one picture becomes.
    /// A larger picture is scaled down. The default is 4,096, or half of the context if that is less.
    /// The encoder's buffers grow in proportion.
    pub picture_rows: Option<Rows>,
    /// The number of groups that the streams are divided into in a layer split, so that one group's
    /// step can run on one stage while another's runs on the next. The default is 1, and the most
    /// is the number of stages.
    pub batch_groups: Option<u32>,
    /// The size of each expert cache, in place of the size that the model was loaded with. A model
    /// whose experts are all resident has no cache, and setting this is then an error.
    pub expert_memory: Option<Bytes>,
    /// A read step of this many rows or more uploads every expert that is not cached, without
    /// waiting to see which experts its rows are routed to. The default is 1,024.
    pub stream_all_from: Option<Rows>,
    /// Reads borrow their buffers from the expert cache. This limits the loan to what a read step
    /// of this many rows needs. The default is all that the lend cap allows.
    pub lendable_rows: Option<Rows>,
    /// The most guessed tokens that one request may add to a decode step, for speculative decoding.
    /// The decode lane's buffers grow to hold them. The default is 0. A model with recurrent state
    /// takes no guesses, whatever this says.
    #[setters(skip)]
    pub max_guesses: u32,
}

impl Limits {
    /// Sets `max_guesses`.
    #[must_use]
    pub fn max_guesses(self, max_guesses: u32) -> Self {
        Self { max_guesses, ..self }
    }

    /// The most rows in one picture, on a back end with this `context`.
    pub(super) fn largest_picture(&self, context: Tokens) -> Result<Rows> {
        let rows = self.picture_rows.map_or(PICTURE_ROWS.0.min(context.0.div_ceil(2)), |it| it.0);
        Ok(Rows(ModelError::check_limit("picture_rows", rows, MOST_PICTURE_ROWS)?.min(context.0)))
    }

    pub(crate) fn stream_all_threshold(&self) -> Rows {
        self.stream_all_from.unwrap_or(STREAM_ALL_FROM)
    }

    /// The capabilities of a back end with these limits on the devices of `stages`. The pool and the
    /// states in the result are the most that the limits allow. The caller must still fit them to
    /// the memory.
    pub(super) fn capabilities(self, stages: &[&dyn PlacedStage]) -> Result<Capabilities> {
        let (check, spec) = (ModelError::check_limit, &stages[0].placement().config.spec);
        let infos: Vec<_> = stages.iter().map(|stage| stage.info()).collect();
        let on_cards = infos.iter().all(|info| info.is_card());
        let slots = check(
            "slots",
            self.slots.unwrap_or(if on_cards { CARD_SLOTS } else { 16 }),
            MOST_SLOTS,
        )?;
        let context =
            Tokens(check("context", self.context.unwrap_or(spec.context).0, spec.context.0)?);
        let is_cached = stages.iter().any(|stage| stage.placement().budget.is_some());
        if self.expert_memory.is_some() && !is_cached {
            return Err(ModelError::NoExpertCache { cause: "all the weights are resident" });
        }
        check("stream_all_from", self.stream_all_threshold().0, u32::MAX)?;
        check("lendable_rows", self.lendable_rows.unwrap_or(Rows::MAX).0, u32::MAX)?;
        let best_rows = infos.iter().map(|info| default_rows(info, context, is_cached));
        let job = self.job.filter(|_| self.pool.is_none()).unwrap_or(Tokens::MAX);
        let pool = Tokens(check("pool", self.pool.unwrap_or(Tokens::MAX).0, u32::MAX)?);
        let pool = pool.min(Tokens(check("job", job.0, u32::MAX)?));
        let best_rows = best_rows.fold(Rows::ZERO, Rows::max).min(job.rows().max(LEAST_ROWS));
        let best_rows = stages.iter().map(|stage| stage.most_rows()).fold(best_rows, Rows::min);
        let max_rows = check("max_rows", self.max_rows.unwrap_or(best_rows).0, MOST_ROWS)?;
        let row = Bytes::of(spec.hidden_width() * size_of::<f32>());
        let spare = infos.iter().filter_map(|info| info.free_memory).min().unwrap_or(Bytes::MAX);
        let long_buffer = Rows::of(Bytes(spare.0 / LONG_BUFFER_SHARE / row.0).get())
            .min(context.min(pool).rows());
        let groups = check("batch_groups", self.batch_groups.unwrap_or(1), stages.len() as u32)?;
        let declared = stages.iter().map(|stage| Stage::new(stage.placement().layers.len() as u32));
        let alternate = infos.iter().any(|info| info.lanes == Lanes::Shared);
        let state = spec.state_bytes(&(0..spec.layers.len()));
        let recurrence = (state > Bytes::ZERO).then(|| Recurrence::new(u32::MAX, state));
        let lookups = spec.ngrams().map(|(layer, it)| Lookup::new(layer as u32, it.row()));
        let mut capabilities = Capabilities::new(spec.vocabulary as u32, context)
            .slots(slots)
            .page_size(infos[0].page_size)
            .max_rows(Rows(max_rows))
            .max_guesses(recurrence.map_or(self.max_guesses, |_| 0))
            .coordinates(spec.has_coordinates())
            .lookups(lookups.collect::<Vec<_>>())
            .stages(declared.collect::<Vec<_>>())
            .batch_groups(groups)
            .lanes(if alternate { Lanes::Shared } else { Lanes::Parallel })
            .hidden_buffers(HIDDEN_BUFFERS)
            .long_hidden_buffer(if is_cached { long_buffer } else { Rows::ZERO })
            .stream_all_from(self.stream_all_threshold())
            .shared_pages(true)
            .scores_prompts(true)
            .same_answer(infos.iter().all(|info| info.same_answer))
            .picture_row(Bytes::of(spec.width * size_of::<f32>()))
            .needs_content(true);
        capabilities.recurrence = recurrence;
        let pages = capabilities.pages_for(pool);
        Ok(capabilities.pages(pages))
    }
}

/// The card memory that a stage's weights and expert cache must leave free, so that a back end with
/// the default limits has room for its buffers and KV pool.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reserve {
    /// The part of the reserve that doesn't depend on the free memory: the ordinary hidden buffers,
    /// the encoder's buffers, each lane's logits, the smallest KV pool and the fewest states.
    fixed: Bytes,
    /// The part of `fixed` that is for the encoder's buffers and the fewest states. It can be
    /// gigabytes, however short the requests are.
    encoder_and_states: Bytes,
    /// The largest size of the long hidden buffer, which holds a whole prompt in a read by layers.
    long_buffer: Bytes,
}

impl Reserve {
    /// The memory that must stay free for a stage of these `layers`. A device that uses host memory
    /// needs none, because pages there cost nothing until they are written.
    pub(crate) fn new(
        info: &Info,
        spec: &ModelSpec,
        layers: &Range<usize>,
        encoder: Bytes,
    ) -> Self {
        let (context, width) = (spec.context, spec.hidden_width());
        let floats = |rows: u32, width: usize| Bytes(u64::from(rows) * width as u64 * 4);
        let encoder_and_states =
            encoder + Bytes(u64::from(LEAST_STATES) * spec.state_bytes(layers).0);
        let fixed = floats(HIDDEN_BUFFERS * default_rows(info, context, true).0, width)
            + floats(2 * CARD_SLOTS, spec.vocabulary)
            + Bytes(u64::from(LEAST_POOL.min(context).0) * spec.kv_bytes(layers).0)
            + encoder_and_states;
        let long_buffer = floats(context.0, width);
        info.free_memory
            .map(|_| Self { fixed, encoder_and_states, long_buffer })
            .unwrap_or_default()
    }

    /// Whether a card with `free` bytes can hold all these `weights`, and still has a tenth of its
    /// memory for the decoder's buffers and the KV pool.
    pub(crate) fn allows(self, weights: Bytes, free: Bytes) -> bool {
        (weights + self.encoder_and_states).0 <= free.0 / 10 * 9
    }

    /// The largest expert cache that fits in `free` bytes of card memory, after this `Reserve` is
    /// set aside for buffers and the KV pool.
    pub(crate) fn leaves(self, free: Bytes) -> Bytes {
        free - Bytes(free.0 / LONG_BUFFER_SHARE).min(self.long_buffer) - self.fixed
    }

    /// The inverse of [`leaves`](Self::leaves): the least free memory that holds an expert cache of
    /// size `cache` and this reserve for buffers and the KV pool.
    pub(crate) fn with(self, cache: Bytes) -> Bytes {
        let rest = cache + self.fixed;
        rest + Bytes((rest - Bytes(1)).0 / (LONG_BUFFER_SHARE - 1)).min(self.long_buffer)
    }
}

/// The default for [`Limits::max_rows`] on one device.
fn default_rows(info: &Info, context: Tokens, is_cached: bool) -> Rows {
    let streamed = if is_cached { STREAMED_ROWS.min(context.rows()) } else { Rows::ZERO };
    info.best_rows.max(streamed)
}

/// The longest sequence that both the context and the pool allow.
pub(super) fn longest(capabilities: &Capabilities) -> Tokens {
    capabilities.context.min(capabilities.pool())
}
