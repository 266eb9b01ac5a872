//! Checks that batching changes no bit: a small decoder reads each prompt alone in one step, and
//! then in random chunks beside the other prompts. If it has recurrent state, a chunk may move that
//! state, or go back to a snapshot that it took.

use super::case::{Case, SpanSpec};
use super::harness::{Harness, ROWS};
use super::model::{self, HIDDEN};
use super::outcome::{Fault, Verdict, require};
use crate::{Device, Op, Queue};

const REQUESTS: usize = 4;

/// What a decoder is given to read.
pub struct Prompts {
    pub lengths: [usize; REQUESTS],
    /// For each reading after the first, the most rows that a prompt has in a step.
    pub chunks: &'static [usize],
}

/// The bits of each position's last hidden state, and of the logits after the last position.
#[derive(Clone, Default)]
struct Answer {
    states: Vec<Vec<u32>>,
    logits: Vec<u32>,
    /// Which of the request's three recurrent states is current.
    current: usize,
}

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    is_promised(harness)?;
    bits(harness).map(drop)
}

/// Skips the check unless the device promises the same answer.
pub fn is_promised<D: Device>(harness: &Harness<D>) -> Verdict {
    match harness.device.info().same_answer {
        true => Ok(()),
        false => Err(Fault::Skipped("the device doesn't promise it".into())),
    }
}

/// Runs the check on the decoder of the harness's shape, and returns the bits of the answer.
pub fn bits<D: Device>(harness: &mut Harness<D>) -> Verdict<Vec<u32>> {
    let prompts = Prompts { lengths: [ROWS, 1, 66, 131], chunks: &[1, 4, 20, ROWS / REQUESTS] };
    let lanes = model::load(harness, REQUESTS)?;
    compare(harness, lanes, &prompts)
}

/// Runs the check on the decoder that both `lanes` have loaded, and returns the bits of the answer.
pub fn compare<D: Device>(
    harness: &mut Harness<D>,
    mut lanes: [Case<D>; 2],
    &Prompts { lengths, chunks }: &Prompts,
) -> Verdict<Vec<u32>> {
    let prompts = lengths.map(|length| harness.ids(length));

    let mut order = (0..REQUESTS).cycle();
    let alone = read(harness, &mut lanes, &prompts, |_| {
        let request = order.next();
        std::array::from_fn(|other| if request == Some(other) { ROWS } else { 0 })
    })?;
    let numbers = alone.iter().flat_map(|it| it.states.iter().flatten().chain(&it.logits));
    let bits: Vec<u32> = numbers.copied().collect();
    let finite = bits.iter().all(|&bits| f32::from_bits(bits).is_finite());
    require(finite, || "the answer has numbers that are not finite".into())?;

    for &most in chunks {
        let chunks = |harness: &mut Harness<D>| lengths.map(|_| harness.rng.below(most + 1));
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
    prompts: &[Vec<u32>; REQUESTS],
    mut chunks: impl FnMut(&mut Harness<D>) -> [usize; REQUESTS],
) -> Verdict<Vec<Answer>> {
    let (shape, pages) = (harness.shape, harness.deal_pages(REQUESTS));
    let program = &lanes[0].loaded.program;
    let has_axes =
        program.all_ops().iter().any(|op| matches!(op, Op::RopeAndCache { axes: Some(_), .. }));
    let has_state = program.state_numbers() > 0;
    let mut answers = vec![Answer::default(); REQUESTS];
    let bits = |numbers: &[f32]| numbers.iter().map(|number| number.to_bits()).collect();
    while answers.iter().any(|answer| answer.logits.is_empty()) {
        // Each of `requests` comes with the number of its span's rows that it keeps.
        let (mut requests, mut spans, mut ids) = (Vec::new(), Vec::new(), Vec::<u32>::new());
        for (request, most) in chunks(harness).into_iter().enumerate() {
            let (answer, prompt) = (&mut answers[request], &prompts[request]);
            let position = answer.states.len();
            let rows = most.min(prompt.len() - position);
            if rows == 0 {
                continue;
            }
            let (output, mut kept) = (position + rows == prompt.len(), rows);
            let mut span = SpanSpec { output, ..SpanSpec::new(position, rows, &pages[request]) };
            let place = |at: usize| [at, at / 3, at % 7].map(|coordinate| coordinate as u32);
            span.coordinates = has_axes.then(|| (position..position + rows).map(place).collect());
            if has_state {
                let id = |state: usize| (3 * request + state % 3) as u32;
                let from = (position > 0).then_some(id(answer.current));
                answer.current += harness.rng.below(2);
                let (to, mut snapshots) = (id(answer.current), Vec::new());
                if !output && harness.rng.below(3) == 0 {
                    (kept, answer.current) = (1 + harness.rng.below(rows), answer.current + 1);
                    snapshots.push([(position + kept) as u32, id(answer.current)]);
                }
                span = span.with_states(from, to, &snapshots);
            }
            requests.push((request, kept));
            spans.push(span);
            ids.extend(&prompt[position..][..rows]);
        }
        if spans.is_empty() {
            continue;
        }
        let [states, logits] = step(harness, lanes, &spans, &ids)?;
        let mut states = states.chunks(shape.width);
        let mut logits = logits.chunks(shape.vocabulary);
        for ((request, kept), span) in requests.into_iter().zip(spans) {
            answers[request].states.extend(states.by_ref().take(span.rows).map(bits));
            answers[request].states.truncate(span.position + kept);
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
