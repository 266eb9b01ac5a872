//! Raw logits, without an engine.

use std::fmt;
use std::ops::Range;

use laneway_core::{Bytes, Pages, Refusal, Rows, TokenId, Tokens};
use laneway_device::{Batch, Device, Lane, PIECE_WORDS, Workspace};

use crate::error::{ModelError, Result};
use crate::forward::Forward;
use crate::model::kv_shape;
use crate::offload::ExpertCache;
use crate::{Limits, Model};

/// Feeds ids to a model and returns its logits: for scoring text, or for comparing a device with a
/// reference on the reference's own tokens. Its calls block.
///
/// ```
/// # use laneway_models::{Model, ModelError};
/// use laneway_core::{Rows, Tokens};
///
/// fn score(model: &Model<impl laneway_device::Device>) -> Result<f32, ModelError> {
///     let mut probe = model.probe(Tokens(64), Rows(16))?;
///     probe.feed(&[1, 15, 204])?;
///     Ok(probe.feed(&[7])?[9]) // the logit of token 9 after these four
/// }
/// ```
pub struct Probe<D: Device> {
    read: Forward<D>,
    decode: Forward<D>,
    slot: D::Pinned,
    cache: D::Cache,
    /// Each sequence's pages, one list after another.
    pages: Vec<u32>,
    page_size: Tokens,
    context: Tokens,
    chunk: Rows,
    /// Each sequence's length.
    fed: Vec<Tokens>,
    logits: Vec<f32>,
}

/// The ids of one sequence that go into one step.
struct Chunk {
    sequence: usize,
    ids: Range<usize>,
}

impl<D: Device> Probe<D> {
    pub(crate) fn new(
        model: &Model<D>,
        sequences: u32,
        context: Tokens,
        chunk: Rows,
    ) -> Result<Self> {
        ModelError::check_limit("context", context.0, model.config().context().0)?;
        ModelError::check_limit("sequences", sequences, (i32::MAX as u32 / context.0).min(4096))?;
        let chunk = Rows(ModelError::check_limit("chunk", chunk.0, u32::MAX)?);
        let chunk = chunk.min(Rows(sequences * context.0));
        let (device, page_size) = (model.device(), model.device().info().page_size);
        let (spans, pages) = (sequences as usize, sequences * context.0.div_ceil(page_size.0));
        let table_words = spans * PIECE_WORDS + pages as usize;
        let workspace = |rows| Workspace { rows, spans, context, table_words };
        // The pages are out of order, like an engine's, so a kernel that ignores the page list
        // gives wrong logits.
        let every_other = |first| (first..pages).step_by(2).rev();
        let mut probe = Self {
            read: Forward::new(model, Lane::Read, &workspace(chunk))?,
            decode: Forward::new(model, Lane::Decode, &workspace(Rows(sequences)))?,
            slot: device.pinned(Bytes::of(size_of::<u32>() * table_words.max(chunk.get())))?,
            cache: device.cache(kv_shape(model.placement().program())?, Pages(pages))?,
            pages: every_other(1).chain(every_other(0)).collect(),
            page_size,
            context,
            chunk,
            fed: vec![Tokens::ZERO; spans],
            logits: Vec::new(),
        };
        if let Some(cache) = ExpertCache::new(model, &Limits::default(), chunk)? {
            probe.chunk = chunk.min(cache.lending().lendable_rows());
            probe.read.lane.attach(&cache)?;
            probe.decode.lane.attach(&cache)?;
        }
        Ok(probe)
    }

    /// Appends `ids` to the first sequence, and returns the logits of the token after them.
    ///
    /// A single id runs as a decode step, and several ids run as a read. If this fails, no id is
    /// appended.
    pub fn feed(&mut self, ids: &[TokenId]) -> Result<&[f32], ModelError> {
        self.feed_each(&[ids])
    }

    /// Appends `ids[n]` to sequence `n`, in steps that the sequences share. Returns a row of logits
    /// for each that got any ids.
    pub fn feed_each(&mut self, ids: &[&[TokenId]]) -> Result<&[f32], ModelError> {
        self.check(ids)?;
        let decodes = ids.iter().all(|ids| ids.len() <= 1);
        let height = if decodes { ids.len() } else { self.chunk.get() };
        if decodes {
            self.read.lane.refill(&|| true)?;
        }
        let forward = if decodes { &mut self.decode } else { &mut self.read };
        let (mut batch, mut step_ids) = (Batch::default(), Vec::new());
        self.logits.clear();
        for chunks in cut(ids, height) {
            batch.reset(chunks.len());
            step_ids.clear();
            for Chunk { sequence, ids: chunk } in chunks {
                let (start, end) = (self.fed[sequence].get() + chunk.start, chunk.end);
                let pages = &self.pages[sequence * self.pages.len() / self.fed.len()..];
                let pages = &pages[..(start + chunk.len()).div_ceil(self.page_size.get())];
                let last = end == ids[sequence].len();
                batch.push(start as u32, chunk.len() as u32, pages.iter().copied(), last);
                step_ids.extend(&ids[sequence][chunk]);
            }
            self.logits.extend(forward.run(
                &batch,
                &step_ids,
                false,
                &mut self.slot,
                &self.cache,
            )?);
        }
        self.fed.iter_mut().zip(ids).for_each(|(fed, ids)| *fed += Tokens::of(ids.len()));
        Ok(&self.logits)
    }

    /// Empties every sequence.
    pub fn reset(&mut self) {
        self.fed.fill(Tokens::ZERO);
    }

    /// The KV pages of one sequence after another, each in order of position. A test can change an
    /// entry, to prove that it would notice a wrong page.
    pub fn pages_mut(&mut self) -> &mut [u32] {
        &mut self.pages
    }

    /// Feeds `ids`, which must fit one step, and returns the lane that holds their hidden states
    /// after the last layer. A stage other than the first starts from `rows`, the previous stage's.
    pub(crate) fn step(&mut self, ids: &[TokenId], rows: &[f32]) -> Result<&mut Forward<D>> {
        let forward = self.lane_for(ids);
        let step = forward.whole_step(Rows::of(ids.len()));
        let borrowed = forward.lane.with_cache(|cache, queue| cache.borrow(queue, &step));
        let uploaded = borrowed.and_then(|()| forward.upload_hidden(rows));
        forward.lane.fence(uploaded)?;
        self.feed(ids)?;
        Ok(self.lane_for(ids))
    }

    /// The height of the tallest step. An expert cache may have lowered it from what was asked for.
    pub(crate) fn chunk(&self) -> Rows {
        self.chunk
    }

    fn lane_for(&mut self, ids: &[TokenId]) -> &mut Forward<D> {
        if ids.len() == 1 { &mut self.decode } else { &mut self.read }
    }

    pub(crate) fn check(&self, ids: &[&[TokenId]]) -> Result<()> {
        if ids.iter().all(|ids| ids.is_empty()) {
            return Err(Refusal::EmptyPrompt.into());
        }
        ModelError::check_limit("sequences", Rows::of(ids.len()).0, self.fed.len() as u32)?;
        let (context, vocabulary) = (self.context, self.read.model.config().spec.vocabulary as u32);
        for (&fed, ids) in self.fed.iter().zip(ids) {
            let prompt = fed + Tokens::of(ids.len());
            if prompt > context {
                return Err(Refusal::PastContext { prompt, answer: Tokens::ZERO, context }.into());
            }
            if let Some(index) = ids.iter().position(|&id| id >= vocabulary) {
                let (id, position) = (ids[index], fed + Tokens::of(index));
                return Err(Refusal::UnknownToken { id, position, vocabulary }.into());
            }
        }
        Ok(())
    }
}

/// Fills steps of `height` rows with the ids of one sequence after another.
fn cut(ids: &[&[TokenId]], height: usize) -> Vec<Vec<Chunk>> {
    let (mut steps, mut rows) = (Vec::<Vec<Chunk>>::new(), 0);
    for (sequence, ids) in ids.iter().enumerate() {
        let mut start = 0;
        while start < ids.len() {
            let end = ids.len().min(start + height - rows % height);
            steps.resize_with(rows / height + 1, Vec::new);
            steps[rows / height].push(Chunk { sequence, ids: start..end });
            rows += end - start;
            start = end;
        }
    }
    steps
}

impl<D: Device> fmt::Debug for Probe<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe")
            .field("fed", &self.fed)
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}
