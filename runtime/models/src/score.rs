//! Computes the log-probabilities of a text's own tokens, from the hidden states that a read step
//! has left. Both a back end and [`Model::logprobs`] score through [`Scorer`].

use std::ops::Range;

use laneway_core::{Bytes, Draw, TokenId, Tokens};
use laneway_device::{Batch, Device, DeviceError, PIECE_WORDS, Queue, Target, Workspace};
use laneway_engine::Sampled;

use crate::Model;
use crate::error::Result;
use crate::forward::Forward;
use crate::lane::worse;
use crate::ring::Ring;
use crate::samplers::{Choices, Samplers};

/// A read lane has room for the logits of at least this many rows, so that one pass over the output
/// head's weights serves many.
const GROUP: usize = 32;

/// The workspace of a read lane that can score: `workspace`, with enough spans for a [`Scorer`].
pub(crate) fn with_room(workspace: Workspace) -> Workspace {
    let spans = (workspace.spans.max(GROUP) + 1).min(workspace.rows.get()).max(workspace.spans);
    let table_words = workspace.table_words + (spans - workspace.spans) * PIECE_WORDS;
    Workspace { spans, table_words, ..workspace }
}

/// A row of a step, the token that follows it, and how many alternatives to report.
pub(crate) type Wanted = (usize, TokenId, u32);

/// Takes some rows of a finished step through the output head, a group at a time. It uses the
/// lane's own buffers, so the memory for logits doesn't grow with the step or the prompt.
#[derive(Default)]
pub(crate) struct Scorer {
    batch: Batch,
}

impl Scorer {
    /// Scores the `wanted` rows, which must be in order, of the step that `forward` has just run.
    pub(crate) fn score<D: Device>(
        &mut self,
        forward: &mut Forward<D>,
        ring: &mut Ring<D>,
        samplers: &mut Samplers,
        beside: bool,
        wanted: &[Wanted],
    ) -> Result<Vec<Sampled>, DeviceError> {
        let mut scores = Vec::with_capacity(wanted.len());
        for mut run in wanted.chunk_by(|row, next| row.0 + 1 == next.0) {
            while let [(first, ..), ..] = *run {
                self.fill_batch(forward, first..first + run.len());
                let group;
                (group, run) = run.split_at(self.batch.outputs());
                let draws = group.iter().map(|&(_, id, top)| Ok(Draw::for_score(id, top)));
                let mut choices = Choices::default();
                let queued = queue_head(forward, ring, &self.batch, beside).and_then(|()| {
                    choices = Choices::on_device::<D>(draws.collect(), &mut forward.lane.queue)?;
                    Ok(())
                });
                let logits = worse(queued, forward.lane.queue.finish())?;
                scores.extend(samplers.finish(choices, logits)?);
            }
        }
        Ok(scores)
    }

    /// Makes a batch that wants the logits of as many of `rows` as the lane has room for.
    ///
    /// A device gives logits only for a span's last row, so each of those rows is a span of its own.
    /// The rows before them are covered by spans that want nothing. The head reads no KV page, but
    /// every span must list enough of them, so all share one list that repeats page 0.
    fn fill_batch<D: Device>(&mut self, forward: &Forward<D>, rows: Range<usize>) {
        let Workspace { spans, context, .. } = forward.workspace;
        let skipped = (0..rows.start).step_by(context.get());
        let outputs = rows.len().min(spans - skipped.len());
        self.batch.reset(skipped.len() + outputs);
        for start in skipped {
            self.batch.push(0, context.get().min(rows.start - start) as u32, [], false);
        }
        (1..outputs).for_each(|_| self.batch.push(0, 1, [], true));
        let pages = rows.start.clamp(1, context.get()).div_ceil(forward.page_size.get());
        self.batch.push(0, 1, std::iter::repeat_n(0, pages), true);
    }
}

/// Queues the output head alone for `batch`. It has no experts, so the expert cache takes no part.
fn queue_head<D: Device>(
    forward: &mut Forward<D>,
    ring: &mut Ring<D>,
    batch: &Batch,
    beside: bool,
) -> Result<(), DeviceError> {
    let run = (ring.slot_size().get() / size_of::<u32>()).max(1);
    forward.lane.queue.begin(batch, beside)?;
    for (words, at) in batch.table().chunks(run).zip((0..).step_by(run)) {
        ring.words(&mut forward.lane.queue, words, Target::Table, at)?;
    }
    forward.logits(batch)
}

/// Takes a text through one stage without an engine, starting from the previous stage's hidden
/// states, `rows`. The last stage returns the log-probabilities of `ids[first..]`, with NaN where
/// the model's logits aren't numbers. The others return their hidden states.
pub(crate) fn pass<D: Device>(
    model: &Model<D>,
    ids: &[TokenId],
    first: usize,
    rows: &[f32],
) -> Result<Vec<f32>> {
    let (config, device) = (model.config(), model.device());
    let chunk = device.info().best_rows.min(device.most_rows(model.placement().program()));
    let mut probe = model.probe(Tokens::of(ids.len()).clamp(Tokens(1), config.context()), chunk)?;
    probe.check(&[ids])?;
    let (width, chunk) = (config.spec.hidden_width(), probe.chunk.get());
    let (mut scorer, mut ring) = (Scorer::default(), Ring::new());
    let mut samplers = Samplers::new(config.spec.vocabulary as u32, device.info().lanes);
    ring.resize(device, Bytes(4096))?;
    let (mut entering, mut results) = (rows.chunks(chunk * width), Vec::new());
    for (start, step) in (0..).step_by(chunk).zip(ids[..ids.len() - 1].chunks(chunk)) {
        let lane = probe.step(step, entering.next().unwrap_or_default())?;
        if model.placement().is_last() {
            // The logits of a row give the probability of the next token, so scoring `ids[first]`
            // starts one row before it.
            let rows = first.saturating_sub(start + 1)..step.len();
            let wanted: Vec<_> = rows.map(|row| (row, ids[start + row + 1], 0)).collect();
            let scores = scorer.score(lane, &mut ring, &mut samplers, false, &wanted)?;
            results.extend(scores.iter().map(|it| it.as_ref().map_or(f32::NAN, |it| it.logprob)));
        } else {
            results.resize((start + step.len()) * width, 0.0);
            lane.download_hidden(&mut results[start * width..])?;
        }
    }
    Ok(results)
}
