//! Computes one request's logits in several ways, and counts those that differ in any bit.

use laneway_cuda::Cuda;
use laneway_device::{Rows, Tokens};
use laneway_models::{Checkpoint, Model};

use crate::{Result, served};

/// The prompt's length: enough for two chunks. It is chosen so that the `TAIL` tokens that are
/// decoded after it cross the end of a page and of an attention segment (a run of pages with its
/// own softmax).
const PROMPT: usize = 8690;
const TAIL: usize = 24;
const CONTEXT: Tokens = Tokens((PROMPT + TAIL) as u32);

/// The prompt that is served beside streams.
const LONG: usize = 20_000;

/// Prints a JSON object. For each way of running the request, such as in small chunks or in a
/// batch, it gives how many logits or tokens differ from those of a plain run.
pub fn report(checkpoint: &Checkpoint) -> Result<()> {
    let model: Model<Cuda> = Model::load(crate::open()?, checkpoint, |_| {})?;
    let vocabulary = checkpoint.config().shape().vocabulary;
    let ids = scrambled(1, PROMPT + TAIL, vocabulary);
    let plain = decoded(&model, &ids, Rows(8192), 0)?;
    if !plain.iter().all(|logit| logit.is_finite()) {
        return Err("some logits are not finite".into());
    }
    let differences = |other: Vec<f32>| {
        assert_eq!(other.len(), plain.len());
        plain.iter().zip(other).filter(|(a, b)| a.to_bits() != b.to_bits()).count()
    };
    let alone = served::alone(&model.clone().into(), LONG)?;
    let together = served::together(model.backend(served::limits())?, LONG)?;
    assert_eq!(alone.len(), together.len());
    let mut other = ids.clone();
    other[0] ^= 1;
    let counts = serde_json::json!({
        "in chunks of 777 rows": differences(decoded(&model, &ids, Rows(777), 0)?),
        "in chunks of 37 rows": differences(decoded(&model, &ids, Rows(37), 0)?),
        "in a batch of 40": differences(decoded(&model, &ids, Rows(4096), 39)?),
        "read instead of decoded": differences(read(&model, &ids)?),
        "planted": differences(decoded(&model, &other, Rows(8192), 0)?),
        "served on both lanes": alone.iter().zip(&together).filter(|(a, b)| a != b).count(),
    });
    println!("{counts}");
    Ok(())
}

/// Token ids that look random.
pub fn scrambled(seed: usize, len: usize, vocabulary: usize) -> Vec<u32> {
    let id = |at: usize| ((seed + at * at) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (0..len).map(|at| (id(at) % vocabulary as u64) as u32).collect()
}

/// Reads the first `PROMPT` of `ids`, decodes the rest one at a time, and returns the logits. Every
/// step is shared with `mates` other requests.
fn decoded(model: &Model<Cuda>, ids: &[u32], chunk: Rows, mates: usize) -> Result<Vec<f32>> {
    let vocabulary = model.config().shape().vocabulary;
    let mut probe = model.batch_probe(mates as u32 + 1, CONTEXT, chunk)?;
    let mut logits = Vec::new();
    for (step, own) in [&ids[..PROMPT]].into_iter().chain(ids[PROMPT..].chunks(1)).enumerate() {
        // The other requests' prompts have 1, 9, 17 and so on tokens, up to 305 with 39 of them.
        // After that each adds one row a step, except that in odd steps one of them adds two.
        let len =
            |mate| if step == 0 { 1 + 8 * mate } else { 1 + step % 2 * usize::from(mate == 3) };
        let others: Vec<_> =
            (0..mates).map(|mate| scrambled(mate, len(mate), vocabulary)).collect();
        let all: Vec<_> = others.iter().map(Vec::as_slice).chain([own]).collect();
        logits.extend(&probe.feed_each(&all)?[mates * vocabulary..]);
    }
    Ok(logits)
}

/// Reads each prefix from the start, as after a preemption.
fn read(model: &Model<Cuda>, ids: &[u32]) -> Result<Vec<f32>> {
    let mut probe = model.probe(CONTEXT, Rows(CONTEXT.0))?;
    let mut logits = Vec::new();
    for end in PROMPT..=ids.len() {
        probe.reset();
        logits.extend(probe.feed(&ids[..end])?);
    }
    Ok(logits)
}
