//! Allocates one stage in three phases: its buffers, its KV pool, and its expert cache. Every stage
//! finishes a phase before the next phase starts, so that the stages can agree on their sizes.

use std::sync::Arc;

use laneway_core::{Bytes, Capabilities, Lane, Pages, Rows};
use laneway_device::{
    COORDINATE_WORDS, Device, PIECE_WORDS, SNAPSHOT_WORDS, STATE_WORDS, Workspace,
};
use parking_lot::Mutex;

use super::limits::{Limits, longest};
use super::runner::{DeviceRunner, Runner, Shared};
use crate::error::Result;
use crate::forward::Forward;
use crate::offload::{ExpertCache, ExpertMeter};
use crate::{Model, vision};

/// A stage whose buffers are allocated, but not yet its KV pool.
pub(crate) trait Unpooled {
    /// Allocates the KV cache and the recurrent states for the stage's layers.
    fn with_pool(self: Box<Self>, pages: Pages, states: u32) -> Result<Box<dyn Pooled>>;
}

/// A stage whose buffers and KV pool are allocated, but not yet its expert cache.
pub(crate) trait Pooled {
    /// Allocates and fills an expert cache, if the stage needs one. Declares the cache in
    /// `capabilities`, adds its counters to `meter`, and returns its size or zero.
    fn add_expert_cache(
        &mut self,
        limits: &Limits,
        capabilities: &mut Capabilities,
        meter: &mut ExpertMeter,
    ) -> Result<Bytes>;

    /// The runners of the read lane and the decode lane. `capabilities` are the whole back end's.
    fn into_runners(self: Box<Self>, capabilities: &Capabilities) -> [Box<dyn Runner>; 2];
}

pub(crate) struct Buffers<D: Device> {
    index: usize,
    encoder: Option<vision::Forward<D>>,
    read: Forward<D>,
    decode: Forward<D>,
    hidden_buffers: Vec<Mutex<D::Hidden>>,
}

impl<D: Device> Buffers<D> {
    pub(crate) fn new(model: &Model<D>, index: usize, capabilities: &Capabilities) -> Result<Self> {
        let (device, max_rows) = (model.device(), capabilities.max_rows);
        let lane =
            |lane, rows, spans| Forward::new(model, lane, &workspace(capabilities, rows, spans));
        let (slots, decode_rows) = (Rows(capabilities.slots), capabilities.decode_rows());
        let heights =
            (0..=capabilities.hidden_buffers).map(|index| capabilities.hidden_buffer_rows(index));
        let heights = heights.filter(|&rows| rows > Rows::ZERO);
        let buffer = |rows| device.hidden(rows, model.config().spec.hidden_width()).map(Mutex::new);
        Ok(Self {
            index,
            encoder: vision::Forward::new(model, capabilities.encoder.as_ref())?,
            read: lane(Lane::Read, max_rows, max_rows.min(slots).get())?,
            decode: lane(Lane::Decode, decode_rows, decode_rows.get())?,
            hidden_buffers: heights.map(buffer).collect::<Result<_, _>>()?,
        })
    }
}

impl<D: Device> Unpooled for Buffers<D> {
    fn with_pool(self: Box<Self>, pages: Pages, states: u32) -> Result<Box<dyn Pooled>> {
        let model = &self.read.model;
        let size = model.placement().program().cache_size(pages, states as usize);
        let cache = model.device().cache(size)?;
        Ok(Box::new(WithPool { buffers: *self, cache }))
    }
}

struct WithPool<D: Device> {
    buffers: Buffers<D>,
    cache: D::Cache,
}

impl<D: Device> Pooled for WithPool<D> {
    fn add_expert_cache(
        &mut self,
        limits: &Limits,
        capabilities: &mut Capabilities,
        meter: &mut ExpertMeter,
    ) -> Result<Bytes> {
        let Buffers { index, read, decode, .. } = &mut self.buffers;
        let Some(cache) = ExpertCache::new(&read.model, limits, capabilities.max_rows)? else {
            return Ok(Bytes::ZERO);
        };
        read.lane.attach(&cache)?;
        decode.lane.attach(&cache)?;
        capabilities.stages[*index].lending = Some(cache.layout.lending);
        // Experts that run on the host's cores round differently from those on the card, so the
        // answer would depend on which experts are cached.
        capabilities.same_answer &= !cache.runs_on_host();
        meter.0.push(cache.state.clone());
        Ok(cache.size)
    }

    fn into_runners(self: Box<Self>, capabilities: &Capabilities) -> [Box<dyn Runner>; 2] {
        let Self { buffers, cache } = *self;
        let Buffers { index, encoder, read, decode, hidden_buffers } = buffers;
        let capabilities = capabilities.clone();
        let shared = Arc::new(Shared { stage: index, capabilities, cache, hidden_buffers });
        [
            DeviceRunner::boxed(read, encoder, shared.clone()),
            DeviceRunner::boxed(decode, None, shared),
        ]
    }
}

fn workspace(capabilities: &Capabilities, rows: Rows, spans: usize) -> Workspace {
    let (context, requests) = (longest(capabilities), spans.min(capabilities.slots as usize));
    // Requests share pages, so the page lists of one step can add up to more than the pool.
    let mut table_words = spans * PIECE_WORDS + requests * capabilities.pages_for(context).get();
    if capabilities.coordinates {
        table_words += rows.get() * COORDINATE_WORDS;
    }
    if capabilities.recurrence.is_some() {
        // A snapshot lies at the end of a page.
        let snapshots = spans + capabilities.pages_for(rows.tokens()).get();
        table_words += spans * STATE_WORDS + snapshots * SNAPSHOT_WORDS;
    }
    Workspace { rows, spans, context, table_words }
}
