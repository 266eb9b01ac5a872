//! Computes the log-probability of each token of a text, in read steps rather than one token at a
//! time.

use std::ops::Range;

use laneway_core::{Bytes, Rows, TokenId, Tokens};
use laneway_device::{Batch, Device, Lane, PIECE_WORDS, Queue, Target, Workspace};

use crate::Model;
use crate::error::Result;
use crate::forward::Forward;

/// How many rows go through the output head at once.
const GROUP: usize = 64;

/// Takes a text through one stage, starting from the previous stage's hidden states, `rows`. The
/// last stage returns the log-probabilities of `ids[first..]`, and the others their hidden states.
pub(crate) fn pass<D: Device>(
    model: &Model<D>,
    ids: &[TokenId],
    first: usize,
    rows: &[f32],
) -> Result<Vec<f32>> {
    let (config, device) = (model.config(), model.device());
    let chunk = device.info().best_rows.min(device.most_rows(model.placement().program()));
    let (width, vocabulary) = (config.spec.width, config.spec.vocabulary);
    let mut probe = model.probe(Tokens::of(ids.len()).clamp(Tokens(1), config.context()), chunk)?;
    probe.check(&[ids])?;
    let chunk = probe.chunk;
    let mut head = model.placement().is_last().then(|| Head::new(model)).transpose()?;
    let (mut entering, mut results) = (rows.chunks(chunk.get() * width), Vec::new());
    let inputs = &ids[..ids.len() - 1];
    for (start, step) in (0..).step_by(chunk.get()).zip(inputs.chunks(chunk.get())) {
        let lane = probe.step(step, entering.next().unwrap_or_default())?;
        let Some(head) = &mut head else {
            results.resize((start + step.len()) * width, 0.0);
            lane.download_hidden(&mut results[start * width..])?;
            continue;
        };
        // The logits of a row give the probability of the next token, so scoring `ids[first]`
        // starts one row before it.
        for row in (first.saturating_sub(start + 1)..step.len()).step_by(GROUP) {
            let logits =
                head.logits(lane.queue_and_hidden()?.1, row..step.len().min(row + GROUP))?;
            let rows = logits.chunks(vocabulary).zip(&ids[start + row + 1..]);
            results.extend(rows.map(|(row, &id)| logprob(row, id)));
        }
    }
    Ok(results)
}

/// Runs the output head on every row. A device gives logits only for a span's last row, so each row
/// is made a span of its own.
struct Head<D: Device> {
    forward: Forward<D>,
    slot: D::Pinned,
    batch: Batch,
}

impl<D: Device> Head<D> {
    fn new(model: &Model<D>) -> Result<Self> {
        let (rows, table_words) = (Rows::of(GROUP), GROUP * (PIECE_WORDS + 1));
        let workspace = Workspace { rows, spans: GROUP, context: Tokens(1), table_words };
        // With an expert cache, only the decode lane has buffers of its own.
        let lane = if model.placement().budget.is_some() { Lane::Decode } else { Lane::Read };
        Ok(Self {
            forward: Forward::new(model, lane, &workspace)?,
            slot: model.device().pinned(Bytes::of(size_of::<u32>() * table_words))?,
            batch: Batch::default(),
        })
    }

    fn logits(&mut self, hidden: &D::Hidden, rows: Range<usize>) -> Result<&[f32]> {
        let Self { forward, slot, batch } = self;
        batch.reset(rows.len());
        rows.clone().for_each(|_| batch.push(0, 1, [0], true));
        let queued = forward.lane.queue.begin(batch, false).and_then(|()| {
            forward.lane.queue.upload(slot, batch.table(), Target::Table, 0)?;
            let (queue, own) = forward.queue_and_hidden()?;
            queue.copy(hidden, rows, own, 0)?;
            forward.logits(batch)
        });
        Ok(forward.lane.fence(queued)?)
    }
}

fn logprob(logits: &[f32], id: TokenId) -> f32 {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum();
    logits[id as usize] - highest - total.ln() as f32
}
