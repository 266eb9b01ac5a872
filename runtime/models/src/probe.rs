//! Raw logits, without an engine.

use std::fmt;
use std::ops::Range;

use laneway_core::{Bytes, Pages, Refusal, Rows, TokenId, Tokens};
use laneway_device::{Batch, Device, Lane, PIECE_WORDS, Workspace};

use crate::error::{ModelError, Result};
use crate::experts::{ExpertCache, Pass};
use crate::forward::Forward;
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

/// Which of the ids being fed to one sequence are in a step.
struct Part {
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
        // Out of order, as an engine's are, so that a kernel that ignores the list goes wrong.
        let every_other = |first| (first..pages).step_by(2).rev();
        let mut probe = Self {
            read: Forward::new(model, Lane::Read, &workspace(chunk))?,
            decode: Forward::new(model, Lane::Decode, &workspace(Rows(sequences)))?,
            slot: device.pinned(Bytes::of(size_of::<u32>() * table_words.max(chunk.get())))?,
            cache: device.cache(&model.shape(), Pages(pages))?,
            pages: every_other(1).chain(every_other(0)).collect(),
            page_size,
            context,
            chunk,
            fed: vec![Tokens::ZERO; spans],
            logits: Vec::new(),
        };
        if let Some(cache) = ExpertCache::new(model, &Limits::default(), chunk)? {
            probe.chunk = chunk.min(cache.lending().lendable_rows());
            probe.read.attach(&cache)?;
            probe.decode.attach(&cache)?;
        }
        Ok(probe)
    }

    /// Appends `ids` to the first sequence, and returns the logits of the token after them.
    ///
    /// One id alone runs as a decode step, and more as a read. After an error, none is appended.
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
            self.read.refill()?;
        }
        let forward = if decodes { &mut self.decode } else { &mut self.read };
        let (mut batch, mut step_ids) = (Batch::default(), Vec::new());
        self.logits.clear();
        for parts in cut(ids, height) {
            batch.reset(parts.len());
            step_ids.clear();
            for Part { sequence, ids: part } in parts {
                let (start, end) = (self.fed[sequence].get() + part.start, part.end);
                let pages = &self.pages[sequence * self.pages.len() / self.fed.len()..];
                let pages = &pages[..(start + part.len()).div_ceil(self.page_size.get())];
                let last = end == ids[sequence].len();
                batch.push(start as u32, part.len() as u32, pages.iter().copied(), last);
                step_ids.extend(&ids[sequence][part]);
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

    /// The KV pages of each sequence in turn, in order of position. A check can change one to see
    /// itself fail.
    pub fn pages_mut(&mut self) -> &mut [u32] {
        &mut self.pages
    }

    /// Feeds `ids`, which must fit one step, and returns the lane that holds their rows after the
    /// last layer. A later stage is also given their `rows` from the stage before.
    pub(crate) fn step(&mut self, ids: &[TokenId], rows: &[f32]) -> Result<&mut Forward<D>> {
        let lane = self.lane_for(ids);
        let pass = Pass::whole(Rows::of(ids.len()), lane.model.shape().layers);
        let entered = lane.borrow(&pass).and_then(|()| lane.enter(rows));
        lane.fence(entered)?;
        self.feed(ids)?;
        Ok(self.lane_for(ids))
    }

    /// The rows in its tallest step, which an expert cache may have made fewer than were asked for.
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
        let (context, vocabulary) =
            (self.context, self.read.model.config().shape().vocabulary as u32);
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
fn cut(ids: &[&[TokenId]], height: usize) -> Vec<Vec<Part>> {
    let (mut steps, mut rows) = (Vec::<Vec<Part>>::new(), 0);
    for (sequence, ids) in ids.iter().enumerate() {
        let mut start = 0;
        while start < ids.len() {
            let end = ids.len().min(start + height - rows % height);
            steps.resize_with(rows / height + 1, Vec::new);
            steps[rows / height].push(Part { sequence, ids: start..end });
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
