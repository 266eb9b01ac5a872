//! A small model, run alone in one step and then in any company, with every bit compared.

use super::rig::{Part, ROWS, Rig};
use crate::{Device, Pages, Queue, Result, Shape, Target};

/// The lengths of the requests.
const LENGTHS: [usize; 4] = [ROWS, 1, 66, 131];

/// The bits of each position's last hidden state, and of the logits after the last position.
#[derive(Clone, Default)]
struct Answer {
    states: Vec<Vec<u32>>,
    logits: Vec<u32>,
}

/// Every layer has the same weights, a dense block and, if the shape has them, experts too.
struct Model<D: Device> {
    embedding: D::Matrix,
    gains: D::Vector,
    frequencies: D::Vector,
    qkv: D::Matrix,
    output: D::Matrix,
    gated: D::Gated,
    down: D::Matrix,
    experts: Option<(D::Matrix, D::Experts)>,
    cache: D::Cache,
    hidden: D::Hidden,
    /// For normed rows, queries with keys and values, attention's result, and gated rows.
    operands: [D::Operand; 4],
}

pub fn check<D: Device>(rig: &mut Rig<D>) -> Result<Vec<u32>> {
    let (shape, mut model) = (rig.shape, Model::new(rig)?);
    let prompts = LENGTHS.map(|len| (0..len).map(|_| rig.below(shape.vocabulary) as u32).collect());
    let mut turn = (0..LENGTHS.len()).cycle();
    let alone = model.run(rig, &prompts, |_| {
        let request = turn.next();
        std::array::from_fn(|other| if request == Some(other) { ROWS } else { 0 })
    })?;
    let bits: Vec<u32> = alone
        .iter()
        .flat_map(|answer| [answer.states.concat(), answer.logits.clone()])
        .flatten()
        .collect();
    assert!(bits.iter().all(|&bits| f32::from_bits(bits).is_finite()), "NaN on {shape:?}");

    for most in [1, 4, 20, ROWS / LENGTHS.len()] {
        let together = model.run(rig, &prompts, |rig| LENGTHS.map(|_| rig.below(most + 1)))?;
        for (request, (alone, together)) in alone.iter().zip(together).enumerate() {
            let context = format!("request {request}, in chunks of up to {most}, on {shape:?}");
            let differs = alone.states.iter().zip(&together.states).position(|(a, b)| a != b);
            assert_eq!(differs, None, "the first position that differs for {context}");
            assert!(alone.logits == together.logits, "the logits differ for {context}");
        }
    }
    Ok(bits)
}

impl<D: Device> Model<D> {
    fn new(rig: &mut Rig<D>) -> Result<Self> {
        let (device, Shape { width, inner, heads, vocabulary, experts, .. }) =
            (rig.device, rig.shape);
        let [gate, up] = [(); 2].map(|()| rig.weights(inner, width));
        Ok(Self {
            embedding: rig.matrix(vocabulary, width)?,
            gains: device.vector(&rig.numbers(width, 1.0))?,
            frequencies: device.vector(&rig.frequencies())?,
            qkv: rig.matrix(heads.qkv_width(), width)?,
            output: rig.matrix(width, heads.query_width())?,
            gated: device.gated(gate.tensor(), up.tensor())?,
            down: rig.matrix(width, inner)?,
            experts: match experts {
                Some(experts) => {
                    Some((rig.matrix(experts.count, width)?, rig.experts(experts.count)?.0))
                }
                None => None,
            },
            cache: device.cache(&rig.shape, Pages::of(LENGTHS.len() * rig.pages_each()))?,
            hidden: rig.hidden(width)?.0,
            operands: [
                rig.blank_operand(width)?,
                rig.blank_operand(heads.qkv_width())?,
                rig.blank_operand(heads.query_width())?,
                rig.blank_operand(inner)?,
            ],
        })
    }

    /// Reads the prompts over freshly dealt pages, on either lane. `chunks` gives the most rows of
    /// each in the next step.
    fn run(
        &mut self,
        rig: &mut Rig<D>,
        prompts: &[Vec<u32>; LENGTHS.len()],
        mut chunks: impl FnMut(&mut Rig<D>) -> [usize; LENGTHS.len()],
    ) -> Result<Vec<Answer>> {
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
            if rig.below(2) == 0 {
                std::mem::swap(&mut rig.queue, &mut rig.other_queue);
            }
            let logits = self.step(rig, &parts, &ids)?;
            let states = rig.queue.read(&self.hidden)?;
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

    fn step(&mut self, rig: &mut Rig<D>, parts: &[Part], ids: &[u32]) -> Result<Vec<f32>> {
        let allocations = rig.device.allocations();
        rig.begin(parts)?;
        rig.upload(ids, Target::Ids)?;
        let (queue, hidden) = (&mut rig.queue, &mut self.hidden);
        let [normed, qkv, attended, inner] = &mut self.operands;
        let scale = 2.0 / (rig.shape.heads.size as f32).sqrt();
        queue.embed(&self.embedding, 8.0, hidden)?;
        for layer in 0..rig.shape.layers {
            queue.norm(hidden, &self.gains, 1e-5, normed)?;
            queue.matmul(normed, &self.qkv, qkv)?;
            queue.rope_and_cache(qkv, &self.frequencies, &self.cache, layer)?;
            queue.attention(qkv, &self.cache, layer, scale, attended)?;
            queue.matmul_add(attended, &self.output, 0.7, hidden)?;
            queue.norm(hidden, &self.gains, 1e-5, normed)?;
            queue.gated(normed, &self.gated, inner)?;
            queue.matmul_add(inner, &self.down, 0.7, hidden)?;
            if let Some((router, experts)) = &self.experts {
                queue.route(normed, router)?;
                queue.experts(normed, experts, 0.7, hidden)?;
            }
        }
        queue.logits(hidden, &self.gains, 1e-5, &self.embedding, 0.3)?;
        let logits = queue.finish()?.to_vec();
        assert_eq!(rig.device.allocations(), allocations, "a step allocated memory");
        Ok(logits)
    }
}
