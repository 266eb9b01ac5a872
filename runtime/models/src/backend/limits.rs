//! How many requests, positions and rows a back end makes room for.

use laneway_core::{Bytes, Capabilities, Lanes, Rows, Stage, Tokens};
use laneway_device::{Info, Shape};

use super::pool::{LEAST_POOL, position_size};
use crate::error::{ModelError, Result};
use crate::split::Part;

const MOST_SLOTS: u32 = 1 << 12;
const MOST_ROWS: u32 = 1 << 20;
const CARD_SLOTS: u32 = 64;

/// Enough for one read to rest between layers while a second runs and a third overtakes both.
const CARRIES: u32 = 3;

/// The default height of a step with an expert cache. Each costs a pass over the link, and its
/// buffers cost nothing until they are borrowed.
const STREAMED_ROWS: Rows = Rows(16 << 10);

const STREAM_ALL_FROM: Rows = Rows(1024);

/// A read by layers keeps its rows in at most one part in this many of a card's free memory.
const LONG_CARRY_SHARE: u64 = 16;

/// No job is given lower steps than these, whose buffers cost little.
const LEAST_ROWS: Rows = Rows(512);

/// What a [`ModelBackend`](crate::ModelBackend) makes room for. What is unset suits the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How many requests can run at once. The default is 64 on cards alone, and otherwise 16.
    pub slots: Option<u32>,
    /// How many positions the KV pool holds, rounded up to whole pages.
    ///
    /// One that the memory can't hold is refused. The default is the size of the [`job`](Self::job),
    /// if that is set, and otherwise:
    ///
    /// - on the CPU, 4 GiB, or half of what the weights leave of the host's memory if that is less;
    /// - on a card, half of the free memory, or up to nine tenths if one context needs that;
    /// - on a card whose expert cache takes what is left, an eighth, or up to a quarter if 32,768
    ///   positions need that.
    ///
    /// It is never more than a context for each slot, nor more than any stage can afford.
    pub pool: Option<Tokens>,
    /// How many positions the requests that run together will need, prompts and answers, if you
    /// know. The default pool and buffers are then no larger, which leaves the rest to any expert
    /// cache. Unlike a `pool`, which overrides it, it is cut down to what the memory can hold.
    pub job: Option<Tokens>,
    /// The tallest read step. The default is 512 on the CPU, 8,192 on a card, and 16,384 with an
    /// expert cache.
    pub max_rows: Option<Rows>,
    /// The longest prompt and answer together. The default, and the most, is the model's.
    pub context: Option<Tokens>,
    /// Into how many groups the streams are divided, so that one is on a stage while another is on
    /// the next. The default is 1, and the most is the number of stages.
    pub batch_groups: Option<u32>,
    /// The size of each expert cache, in place of the one that the model was loaded with. A model
    /// whose experts are all resident has none, and refuses this.
    pub expert_memory: Option<Bytes>,
    /// The height from which a read streams all absent experts, and not only those that it routes
    /// to. The default is 1,024.
    pub stream_all_from: Option<Rows>,
    /// Lends no more of an expert cache than a read of this height borrows. The default is all that
    /// the lend cap allows.
    pub lendable_rows: Option<Rows>,
}

impl Limits {
    /// Sets `slots`.
    #[must_use]
    pub fn slots(self, slots: u32) -> Self {
        Self { slots: Some(slots), ..self }
    }

    /// Sets `pool`.
    #[must_use]
    pub fn pool(self, pool: Tokens) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Sets `job`.
    #[must_use]
    pub fn job(self, job: Tokens) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Sets `max_rows`.
    #[must_use]
    pub fn max_rows(self, max_rows: Rows) -> Self {
        Self { max_rows: Some(max_rows), ..self }
    }

    /// Sets `context`.
    #[must_use]
    pub fn context(self, context: Tokens) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Sets `batch_groups`.
    #[must_use]
    pub fn batch_groups(self, batch_groups: u32) -> Self {
        Self { batch_groups: Some(batch_groups), ..self }
    }

    /// Sets `expert_memory`.
    #[must_use]
    pub fn expert_memory(self, expert_memory: Bytes) -> Self {
        Self { expert_memory: Some(expert_memory), ..self }
    }

    /// Sets `stream_all_from`.
    #[must_use]
    pub fn stream_all_from(self, stream_all_from: Rows) -> Self {
        Self { stream_all_from: Some(stream_all_from), ..self }
    }

    /// Sets `lendable_rows`.
    #[must_use]
    pub fn lendable_rows(self, lendable_rows: Rows) -> Self {
        Self { lendable_rows: Some(lendable_rows), ..self }
    }

    pub(crate) fn stream_all_threshold(&self) -> Rows {
        self.stream_all_from.unwrap_or(STREAM_ALL_FROM)
    }

    /// What a back end within these limits can do, on the devices of `parts` as they are now. Its
    /// pool is the largest that the limits allow, and has yet to be fitted to the memory.
    pub(super) fn capabilities(self, parts: &[Box<dyn Part>]) -> Result<Capabilities> {
        let (check, config) = (ModelError::check_limit, parts[0].config());
        let (shape, longest) = (config.shape(), config.context());
        let infos: Vec<_> = parts.iter().map(|part| part.info()).collect();
        let on_cards = infos.iter().all(|info| info.free_memory.is_some());
        let slots = check(
            "slots",
            self.slots.unwrap_or(if on_cards { CARD_SLOTS } else { 16 }),
            MOST_SLOTS,
        )?;
        let context = Tokens(check("context", self.context.unwrap_or(longest).0, longest.0)?);
        let is_cached = parts.iter().any(|part| part.budget().is_some());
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
        let best_rows = parts.iter().map(|part| part.most_rows()).fold(best_rows, Rows::min);
        let max_rows = check("max_rows", self.max_rows.unwrap_or(best_rows).0, MOST_ROWS)?;
        let row = Bytes::of(shape.width * size_of::<f32>());
        let spare = infos.iter().filter_map(|info| info.free_memory).min().unwrap_or(Bytes::MAX);
        let long_carry =
            Rows::of(Bytes(spare.0 / LONG_CARRY_SHARE / row.0).get()).min(context.min(pool).rows());
        let groups = check("batch_groups", self.batch_groups.unwrap_or(1), parts.len() as u32)?;
        let stages = parts.iter().map(|part| Stage::new(part.layers().len() as u32));
        let take_turns = infos.iter().any(|info| info.lanes == Lanes::Shared);
        let capabilities = Capabilities::new(shape.vocabulary as u32, context)
            .slots(slots)
            .page_size(infos[0].page_size)
            .max_rows(Rows(max_rows))
            .stages(stages.collect::<Vec<_>>())
            .batch_groups(groups)
            .lanes(if take_turns { Lanes::Shared } else { Lanes::Parallel })
            .carries(CARRIES)
            .long_carry(if is_cached { long_carry } else { Rows::ZERO })
            .stream_all_from(self.stream_all_threshold())
            .shared_pages(true)
            .same_answer(infos.iter().all(|info| info.same_answer))
            .picture_row(row)
            .needs_content(true);
        let pages = capabilities.pages_for(pool);
        Ok(capabilities.pages(pages))
    }
}

/// What the default limits need of a card beside a stage's weights and its expert cache.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reserve {
    /// The plain carries, each lane's logits and the least pool.
    fixed: Bytes,
    /// The most that the long carry takes.
    long_carry: Bytes,
}

impl Reserve {
    /// For a stage of this `shape`. It is nothing in host memory, which is taken as it is written.
    pub(crate) fn new(info: &Info, shape: &Shape, context: Tokens) -> Self {
        let floats = |rows: u32, width: usize| Bytes(u64::from(rows) * width as u64 * 4);
        let fixed = floats(CARRIES * default_rows(info, context, true).0, shape.width)
            + floats(2 * CARD_SLOTS, shape.vocabulary)
            + Bytes(u64::from(LEAST_POOL.min(context).0) * position_size(shape));
        let long_carry = floats(context.0, shape.width);
        info.free_memory.map(|_| Self { fixed, long_carry }).unwrap_or_default()
    }

    /// What it leaves of the memory that is `free` once the weights are loaded.
    pub(crate) fn leaves(self, free: Bytes) -> Bytes {
        free - Bytes(free.0 / LONG_CARRY_SHARE).min(self.long_carry) - self.fixed
    }

    /// The least free memory of which it leaves a `cache`.
    pub(crate) fn with(self, cache: Bytes) -> Bytes {
        let rest = cache + self.fixed;
        rest + Bytes((rest - Bytes(1)).0 / (LONG_CARRY_SHARE - 1)).min(self.long_carry)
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
