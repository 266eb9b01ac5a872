//! A small model, run alone in one step and then in any company, with every bit compared.

use super::model::{Buffers, Model, OPERATIONS};
use super::outcome::{Fault, Verdict, require};
use super::rig::{Part, ROWS, Rig};
use crate::{Device, Queue, Shape};

/// The lengths of the requests.
const LENGTHS: [usize; 4] = [ROWS, 1, 66, 131];

/// The bits of each position's last hidden state, and of the logits after the last position.
#[derive(Clone, Default)]
struct Answer {
    states: Vec<Vec<u32>>,
    logits: Vec<u32>,
}

struct Reader<D: Device> {
    model: Model<D>,
    buffers: Buffers<D>,
}

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    match rig.device.info().same_answer {
        true => bits(rig).map(drop),
        false => Err(Fault::Moot("the device doesn't promise it".into())),
    }
}

/// The bits of the answer, once it is known to be the same in any company.
pub fn bits<D: Device>(rig: &mut Rig<D>) -> Verdict<Vec<u32>> {
    let mut reader = Reader { model: Model::new(rig, LENGTHS.len())?, buffers: Buffers::new(rig)? };
    let ids = rig.shape.vocabulary;
    let prompts = LENGTHS.map(|len| (0..len).map(|_| rig.dice.below(ids) as u32).collect());
    let mut turn = (0..LENGTHS.len()).cycle();
    let alone = reader.run(rig, &prompts, |_| {
        let request = turn.next();
        std::array::from_fn(|other| if request == Some(other) { ROWS } else { 0 })
    })?;
    let bits: Vec<u32> = alone
        .iter()
        .flat_map(|answer| [answer.states.concat(), answer.logits.clone()])
        .flatten()
        .collect();
    let finite = bits.iter().all(|&bits| f32::from_bits(bits).is_finite());
    require(finite, || "the answer has numbers that are not finite".into())?;

    for most in [1, 4, 20, ROWS / LENGTHS.len()] {
        let together =
            reader.run(rig, &prompts, |rig| LENGTHS.map(|_| rig.dice.below(most + 1)))?;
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

impl<D: Device> Reader<D> {
    /// Reads the prompts over freshly dealt pages, on either lane. `chunks` gives the most rows of
    /// each in the next step.
    fn run(
        &mut self,
        rig: &mut Rig<D>,
        prompts: &[Vec<u32>; LENGTHS.len()],
        mut chunks: impl FnMut(&mut Rig<D>) -> [usize; LENGTHS.len()],
    ) -> Verdict<Vec<Answer>> {
        let (Shape { width, vocabulary, .. }, pages) = (rig.shape, rig.deal_pages(LENGTHS.len()));
        let mut answers = vec![Answer::default(); LENGTHS.len()];
        let bits = |numbers: &[f32]| numbers.iter().map(|number| number.to_bits()).collect();
        while answers.iter().any(|answer| answer.logits.is_empty()) {
            let (mut requests, mut parts, mut ids) = (Vec::new(), Vec::new(), Vec::new());
            for (request, most) in chunks(rig).into_iter().enumerate() {
                let position = answers[request].states.len();
                let rows = most.min(LENGTHS[request] - position);
                if rows > 0 {
                    let output = position + rows == LENGTHS[request];
                    requests.push(request);
                    parts.push(Part { position, rows, pages: pages[request].clone(), output });
                    ids.extend(&prompts[request][position..][..rows]);
                }
            }
            if parts.is_empty() {
                continue;
            }
            if rig.dice.below(2) == 0 {
                std::mem::swap(&mut rig.queue, &mut rig.other_queue);
            }
            let logits = self.step(rig, &parts, &ids)?;
            let states = rig.queue.read(&self.buffers.hidden)?;
            let (mut states, mut logits) = (states.chunks(width), logits.chunks(vocabulary));
            for (request, part) in requests.into_iter().zip(parts) {
                answers[request].states.extend(states.by_ref().take(part.rows).map(bits));
                if part.output {
                    answers[request].logits = bits(logits.next().expect("each output has logits"));
                }
            }
        }
        Ok(answers)
    }

    fn step(&mut self, rig: &mut Rig<D>, parts: &[Part], ids: &[u32]) -> Verdict<Vec<f32>> {
        let (Self { model, buffers }, allocations) = (self, rig.device.allocations());
        model.start((&mut rig.queue, buffers), parts, ids, false)?;
        for number in 0..rig.shape.layers * OPERATIONS {
            model.operate((&mut rig.queue, buffers), number)?;
        }
        let logits = model.finish((&mut rig.queue, buffers))?;
        require(rig.device.allocations() == allocations, || "a step allocated memory".into())?;
        Ok(logits)
    }
}
