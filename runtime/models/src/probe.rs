//! Runs a model without an engine or a scheduler, and returns its raw logits.

use laneway_core::{Pages, Refusal, Rows, StateAccess, StateId, TokenId, Tokens};
use laneway_device::{Batch, COORDINATE_WORDS, Device, Lane, PIECE_WORDS, STATE_WORDS, Workspace};

use crate::error::{ModelError, Result};
use crate::forward::Forward;
use crate::ngrams::Text;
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
#[derive(derive_more::Debug)]
#[debug("Probe {{ fed: {:?}, context: {context:?}, .. }}", Vec::from_iter(fed.iter().map(Vec::len)))]
pub struct Probe<D: Device> {
    read: Forward<D>,
    decode: Forward<D>,
    slot: D::Pinned,
    cache: D::Cache,
    /// Each sequence's pages, one list after another.
    pages: Vec<u32>,
    page_size: Tokens,
    context: Tokens,
    /// The height of the tallest step. An expert cache may have lowered it from what was asked for.
    pub(crate) chunk: Rows,
    /// The ids that each sequence has been fed so far.
    fed: Vec<Vec<TokenId>>,
    logits: Vec<f32>,
}

impl<D: Device> Model<D> {
    /// Allocates a `Probe`, which runs the model without an engine and returns its logits. It is
    /// for one sequence of at most `context` tokens, which it reads in steps of up to `chunk` rows.
    pub fn probe(&self, context: Tokens, chunk: Rows) -> Result<Probe<D>> {
        self.batch_probe(1, context, chunk)
    }

    /// Allocates a `Probe`, which runs the model without an engine, for several `sequences` that
    /// are batched in the same steps.
    pub fn batch_probe(&self, sequences: u32, context: Tokens, chunk: Rows) -> Result<Probe<D>> {
        ModelError::check_limit("context", context.0, self.config().context().0)?;
        ModelError::check_limit("sequences", sequences, (i32::MAX as u32 / context.0).min(4096))?;
        let chunk = Rows(ModelError::check_limit("chunk", chunk.0, u32::MAX)?);
        let chunk = chunk.min(Rows(sequences * context.0));
        let (device, page_size) = (self.device(), self.device().info().page_size);
        let (spans, pages) = (sequences as usize, sequences * context.0.div_ceil(page_size.0));
        let (program, tallest) = (self.placement().program(), chunk.max(Rows(sequences)));
        let states = if program.state_numbers() > 0 { spans } else { 0 };
        let placed = if self.config().spec.has_coordinates() { tallest.get() } else { 0 };
        let table_words =
            spans * PIECE_WORDS + states * STATE_WORDS + placed * COORDINATE_WORDS + pages as usize;
        let workspace = |rows| Workspace { rows, spans, context, table_words };
        // The pages are out of order, like an engine's, so a kernel that ignores the page list
        // gives wrong logits.
        let every_other = |first| (first..pages).step_by(2).rev();
        let read = Forward::new(self, Lane::Read, &workspace(chunk))?;
        let mut probe = Probe {
            decode: Forward::new(self, Lane::Decode, &workspace(Rows(sequences)))?,
            slot: read.slot(tallest, table_words)?,
            read,
            cache: device.cache(program.cache_size(Pages(pages), states))?,
            pages: every_other(1).chain(every_other(0)).collect(),
            page_size,
            context,
            chunk,
            fed: vec![Vec::new(); spans],
            logits: Vec::new(),
        };
        if let Some(cache) = ExpertCache::new(self, &Limits::default(), chunk)? {
            probe.chunk = chunk.min(cache.layout.lending.lendable_rows());
            probe.read.lane.attach(&cache)?;
            probe.decode.lane.attach(&cache)?;
        }
        Ok(probe)
    }
}

impl<D: Device> Probe<D> {
    /// Appends `ids` to the first sequence, and returns the logits of the token after them.
    ///
    /// A single id runs as a decode step, and several ids run as a read. If this fails, no id is
    /// appended. A recurrent state can't be taken back, so if the device fails on a model that has
    /// one, every sequence is emptied.
    pub fn feed(&mut self, ids: &[TokenId]) -> Result<&[f32], ModelError> {
        self.feed_each(&[ids])
    }

    /// Appends `ids[n]` to sequence `n`, in steps that the sequences share. Returns a row of logits
    /// for each that got any ids.
    pub fn feed_each(&mut self, ids: &[&[TokenId]]) -> Result<&[f32], ModelError> {
        self.check(ids)?;
        if let Err(error) = self.run(ids) {
            if self.read.model.placement().program().state_numbers() > 0 {
                self.reset();
            }
            return Err(error);
        }
        self.fed.iter_mut().zip(ids).for_each(|(fed, ids)| fed.extend(*ids));
        Ok(&self.logits)
    }

    /// Runs the steps that take `ids[n]` after what sequence `n` has been fed, and keeps their
    /// logits.
    fn run(&mut self, ids: &[&[TokenId]]) -> Result<()> {
        let decodes = ids.iter().all(|ids| ids.len() <= 1);
        let height = if decodes { ids.len() } else { self.chunk.get() };
        if decodes {
            self.read.lane.refill(&|| true)?;
        }
        let forward = if decodes { &mut self.decode } else { &mut self.read };
        // The steps are filled with one sequence's rows after another's. Each row is named by its
        // sequence's index and its own index in that sequence's `ids`.
        let rows_of = |sequence: usize| (0..ids[sequence].len()).map(move |at| (sequence, at));
        let rows: Vec<_> = (0..ids.len()).flat_map(rows_of).collect();
        let mut batch = Batch::default();
        self.logits.clear();
        for step in rows.chunks(height) {
            let spans = step.chunk_by(|a, b| a.0 == b.0);
            batch.reset(spans.clone().count());
            let (mut states, mut texts) = (Vec::new(), Vec::new());
            for span in spans {
                let (sequence, first) = span[0];
                let start = self.fed[sequence].len() + first;
                let pages = &self.pages[sequence * self.pages.len() / self.fed.len()..];
                let pages = &pages[..(start + span.len()).div_ceil(self.page_size.get())];
                let is_last = first + span.len() == ids[sequence].len();
                batch.push(start as u32, span.len() as u32, pages.iter().copied(), is_last);
                let state = StateId(sequence as u32);
                states.push(StateAccess::new((start > 0).then_some(state), state, Vec::new()));
                texts.push(Text {
                    prompt: &self.fed[sequence],
                    answer: ids[sequence],
                    pictures: &[],
                });
            }
            forward.complete(&mut batch, &states);
            let step_ids: Vec<_> = step.iter().map(|&(sequence, at)| ids[sequence][at]).collect();
            let logits =
                forward.run(&batch, &step_ids, &texts, false, &mut self.slot, &self.cache)?;
            self.logits.extend(logits);
        }
        Ok(())
    }

    /// Empties every sequence.
    pub fn reset(&mut self) {
        self.fed.iter_mut().for_each(Vec::clear);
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

    fn lane_for(&mut self, ids: &[TokenId]) -> &mut Forward<D> {
        if ids.len() == 1 { &mut self.decode } else { &mut self.read }
    }

    pub(crate) fn check(&self, ids: &[&[TokenId]]) -> Result<()> {
        if ids.iter().all(|ids| ids.is_empty()) {
            return Err(Refusal::EmptyPrompt.into());
        }
        ModelError::check_limit("sequences", Rows::of(ids.len()).0, self.fed.len() as u32)?;
        let (context, vocabulary) = (self.context, self.read.model.config().spec.vocabulary as u32);
        for (fed, ids) in self.fed.iter().map(|fed| Tokens::of(fed.len())).zip(ids) {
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
