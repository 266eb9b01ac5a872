//! How many requests, positions and rows a back end makes room for.

use laneway_device::{Info, Shape};
use laneway_engine::{Bytes, Capabilities, Pages, Rows, Stage, Tokens};

use crate::Config;
use crate::error::{ModelError, Result};

const MOST_SLOTS: u32 = 1 << 12;
const MOST_ROWS: u32 = 1 << 20;

/// Enough for one read to rest between layers while a second runs and a third overtakes both.
const CARRIES: u32 = 3;

/// The default pool in host memory, of which only the pages that have been written are resident.
const HOST_POOL: Bytes = Bytes(4 << 30);

/// What a [`ModelBackend`](crate::ModelBackend) makes room for. What is unset suits the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How many requests can run at once. The default is 16 in host memory and 64 on a card.
    pub slots: Option<u32>,
    /// How many positions the KV pool holds, rounded up to whole pages.
    ///
    /// The default is 4 GiB of host memory, or half of a card's free memory: up to nine tenths if
    /// one context needs that. It is never more than a context for each slot.
    pub pool: Option<Tokens>,
    /// The tallest read step. The default is the device's [`Info::best_rows`].
    pub max_rows: Option<Rows>,
    /// The longest prompt and answer together. The default, and the most, is the model's.
    pub context: Option<Tokens>,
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

    /// What a back end within these limits can do, on a device in the state that `info` describes.
    pub(super) fn capabilities(self, config: &Config, info: &Info) -> Result<Capabilities> {
        let (check, shape, longest) = (ModelError::check_limit, config.shape(), config.context());
        let slots = self.slots.unwrap_or(if info.free_memory.is_some() { 64 } else { 16 });
        let slots = check("slots", slots, MOST_SLOTS)?;
        let max_rows = check("max_rows", self.max_rows.unwrap_or(info.best_rows).0, MOST_ROWS)?;
        let context = Tokens(check("context", self.context.unwrap_or(longest).0, longest.0)?);
        let capabilities = Capabilities::new(shape.vocabulary as u32, context)
            .slots(slots)
            .page_size(info.page_size)
            .max_rows(Rows(max_rows))
            .stages([Stage::new(shape.layers as u32)])
            .lanes(info.lanes)
            .carries(CARRIES)
            .shared_pages(true)
            .same_answer(info.same_answer)
            .picture_row(Bytes::of(shape.width * size_of::<f32>()))
            .needs_content(true);
        let pages = match self.pool {
            Some(pool) => capabilities.pages_for(Tokens(check("pool", pool.0, u32::MAX)?)),
            None => default_pool(&capabilities, &shape, info.free_memory),
        };
        Ok(capabilities.pages(pages))
    }
}

fn default_pool(capabilities: &Capabilities, shape: &Shape, free: Option<Bytes>) -> Pages {
    let page_size = u64::from(capabilities.page_size.0);
    // A key and a value in bf16, in each layer.
    let page = page_size * 2 * 2 * (shape.heads.kv_width() * shape.layers) as u64;
    let context = u64::from(capabilities.pages_for(capabilities.context).0);
    let affordable = match free.map(|free| free.0 / page) {
        Some(free) => context.clamp(free / 2, free * 9 / 10),
        None => HOST_POOL.0 / page,
    };
    let useful = (context * u64::from(capabilities.slots)).min(u64::from(u32::MAX) / page_size);
    Pages(affordable.clamp(1, useful) as u32)
}
