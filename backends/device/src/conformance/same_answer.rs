//! Checks that batching changes no bit: a small decoder reads each prompt alone in one step, and
//! then in random chunks beside the other prompts.

use super::case::{Case, SpanSpec};
use super::harness::{Harness, ROWS};
use super::model::{self, HIDDEN};
use super::outcome::{Fault, Verdict, require};
use crate::{Device, Queue};

/// The lengths of the prompts.
const LENGTHS: [usize; 4] = [ROWS, 1, 66, 131];

/// The bits of each position's last hidden state, and of the logits after the last position.
#[derive(Clone, Default)]
struct Answer {
    states: Vec<Vec<u32>>,
    logits: Vec<u32>,
}

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    match harness.device.info().same_answer {
        true => bits(harness).map(drop),
        false => Err(Fault::Skipped("the device doesn't promise it".into())),
    }
}

/// Runs the check, and returns the bits of the answer.
pub fn bits<D: Device>(harness: &mut Harness<D>) -> Verdict<Vec<u32>> {
    let mut lanes = model::load(harness, LENGTHS.len())?;
    let prompts = LENGTHS.map(|length| harness.ids(length));

    let mut order = (0..LENGTHS.len()).cycle();
    let alone = read(harness, &mut lanes, &prompts, |_| {
        let request = order.next();
        std::array::from_fn(|other| if request == Some(other) { ROWS } else { 0 })
    })?;
    let numbers = alone.iter().flat_map(|it| it.states.iter().flatten().chain(&it.logits));
    let bits: Vec<u32> = numbers.copied().collect();
    let finite = bits.iter().all(|&bits| f32::from_bits(bits).is_finite());
    require(finite, || "the answer has numbers that are not finite".into())?;

    for most in [1, 4, 20, ROWS / LENGTHS.len()] {
        let chunks = |harness: &mut Harness<D>| LENGTHS.map(|_| harness.rng.below(most + 1));
        let together = read(harness, &mut lanes, &prompts, chunks)?;
        for (request, (alone, together)) in alone.iter().zip(together).enumerate() {
            let context = format!("request {request}, in chunks of up to {most}");
            if let Some(at) = alone.states.iter().zip(&together.states).position(|(a, b)| a != b) {
                return Err(Fault::Wrong(format!("position {at} differs for {context}")));
            }
            require(alone.logits == together.logits, || {
                format!("the logits differ for {context}")
            })?;
        }
    }
    Ok(bits)
}

/// Reads all the prompts, into a newly shuffled set of KV pages. `chunks` gives the most rows
/// that each prompt may have in the next step.
fn read<D: Device>(
    harness: &mut Harness<D>,
    lanes: &mut [Case<D>; 2],
    prompts: &[Vec<u32>; LENGTHS.len()],
    mut chunks: impl FnMut(&mut Harness<D>) -> [usize; LENGTHS.len()],
) -> Verdict<Vec<Answer>> {
    let (shape, pages) = (harness.shape, harness.deal_pages(LENGTHS.len()));
    let mut answers = vec![Answer::default(); LENGTHS.len()];
    let bits = |numbers: &[f32]| numbers.iter().map(|number| number.to_bits()).collect();
    while answers.iter().any(|answer| answer.logits.is_empty()) {
        let (mut requests, mut spans, mut ids) = (Vec::new(), Vec::new(), Vec::new());
        for (request, most) in chunks(harness).into_iter().enumerate() {
            let position = answers[request].states.len();
            let rows = most.min(LENGTHS[request] - position);
            if rows > 0 {
                let output = position + rows == LENGTHS[request];
                requests.push(request);
                spans.push(SpanSpec { position, rows, pages: pages[request].clone(), output });
                ids.extend(&prompts[request][position..][..rows]);
            }
        }
        if spans.is_empty() {
            continue;
        }
        let [states, logits] = step(harness, lanes, &spans, &ids)?;
        let mut states = states.chunks(shape.width);
        let mut logits = logits.chunks(shape.vocabulary);
        for (request, span) in requests.into_iter().zip(spans) {
            answers[request].states.extend(states.by_ref().take(span.rows).map(bits));
            if span.output {
                answers[request].logits = bits(logits.next().expect("each output has logits"));
            }
        }
    }
    Ok(answers)
}

/// Runs a step on a random lane, and returns its hidden states and its logits. The program is
/// split at a random section into two calls of `run`. That changes which operations a device
/// can fuse, which must not change the answer either.
fn step<D: Device>(
    harness: &mut Harness<D>,
    lanes: &mut [Case<D>; 2],
    spans: &[SpanSpec],
    ids: &[u32],
) -> Verdict<[Vec<f32>; 2]> {
    let (case, allocations) = (&mut lanes[harness.rng.below(2)], harness.device.allocations());
    let sections = case.loaded.program.sections();
    let cut = harness.rng.below(sections);
    let halves = |case: &mut Case<D>| case.run(0..cut).and_then(|()| case.run(cut..sections));
    let logits = case.in_step(spans, ids, halves)?;
    require(harness.device.allocations() == allocations, || "a step allocated memory".into())?;

    let mut states = vec![0.0; ids.len() * harness.shape.width];
    case.queue.download_rows(&mut case.rows_slot, &case.buffers[HIDDEN], 0, &mut states)?;
    Ok([states, logits])
}
