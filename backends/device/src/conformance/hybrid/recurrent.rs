//! Checks of the operations with recurrent state, over a pool of states that all start as NaN.
//!
//! A state's layout is the device's own, so a state is judged by the rows that later start from it.

use super::HybridShape;
use crate::conformance::case::SpanSpec;
use crate::conformance::harness::{Harness, STATES};
use crate::conformance::outcome::Verdict;
use crate::conformance::reference::{self, Table, sigmoid, silu};
use crate::{Columns, DeltaHeads, Device, Op, OperandId};

/// A span's position, rows, `from`, `to`, and the position and state of each of its snapshots.
type Access = (usize, usize, Option<u32>, u32, &'static [[u32; 2]]);

/// The steps take snapshots after a span's first row, at a page's end and after its last row. Two spans
/// start from one snapshot, which a third later takes over. The fourth step only decodes. The last
/// reads on from the pool's last state, and starts afresh in a state that has been used.
const STEPS: [&[Access]; 5] = [
    &[(0, 1, None, 0, &[]), (0, 70, None, 1, &[[1, 2], [64, 3], [70, 4]])],
    &[
        (1, 1, Some(0), 0, &[]),
        (64, 5, Some(3), 5, &[]),
        (64, 1, Some(3), 6, &[]),
        (70, 1, Some(1), 1, &[[71, 7]]),
    ],
    &[
        (1, 2, Some(2), 2, &[]),
        (70, 33, Some(4), 8, &[[72, 9]]),
        (71, 1, Some(7), 7, &[]),
        (64, 17, Some(3), 3, &[[66, 10]]),
        (2, 2, Some(0), 0, &[]),
    ],
    &[
        (3, 1, Some(2), 2, &[]),
        (103, 1, Some(8), 8, &[[104, STATES as u32 - 1]]),
        (72, 1, Some(9), 4, &[]),
        (65, 1, Some(6), 6, &[]),
        (69, 1, Some(5), 5, &[]),
        (81, 1, Some(3), 3, &[]),
        (0, 1, None, 7, &[]),
        (66, 1, Some(10), 10, &[]),
    ],
    &[
        (0, 3, None, 0, &[]),
        (104, 40, Some(STATES as u32 - 1), 2, &[]),
        (73, 2, Some(4), 4, &[]),
        (71, 1, Some(1), 1, &[]),
    ],
];

/// Two operations that differ only in their state part, as two layers would.
struct Recurrent {
    name: &'static str,
    inputs: Vec<OperandId>,
    out: OperandId,
    /// How many numbers the reference's state has.
    state_numbers: usize,
}

impl Recurrent {
    /// Runs [`STEPS`] through both sections of the harness's program. `vary` may change a step's random
    /// inputs, and `advance` takes one row of each input through a reference state.
    fn check<D: Device>(
        self,
        harness: &mut Harness<D>,
        vary: impl Fn(&mut [Table]),
        advance: impl Fn(&mut Vec<f64>, &[&[f64]]) -> Vec<f64>,
    ) -> Verdict {
        let mut case = harness.load()?;
        let widths = case.loaded.program.widths().clone();
        let spec = |harness: &Harness<D>, &(position, rows, from, to, snapshots): &Access| {
            SpanSpec { position, ..harness.span(rows) }.with_states(from, to, snapshots)
        };

        // A convolution's state is all NaN only after as many rows as it keeps.
        let rows = self.state_numbers.div_ceil(widths[self.out]).min(16);
        for &id in &self.inputs {
            harness
                .write_operand(&mut case.buffers[id], &vec![vec![f64::NAN; widths[id]]; rows])?;
        }
        for state in 0..STATES as u32 {
            case.in_step(&[spec(harness, &(0, rows, None, state, &[]))], &[], |it| it.run(0..2))?;
        }

        let mut pools = [(); 2].map(|()| vec![Vec::new(); STATES]);
        for step in STEPS {
            let spans: Vec<_> = step.iter().map(|access| spec(harness, access)).collect();
            for (section, pool) in pools.iter_mut().enumerate() {
                let mut inputs: Vec<_> =
                    self.inputs.iter().map(|&id| harness.operand_rows(widths[id])).collect();
                vary(&mut inputs);
                for (&id, numbers) in self.inputs.iter().zip(&inputs) {
                    harness.write_operand(&mut case.buffers[id], numbers)?;
                }
                let before = harness.reseed(&mut case, self.out)?;
                case.step(&spans, section)?;
                let found = harness.read_operand(&mut case.buffers[self.out])?;

                let mut wanted = Table::new();
                for &(position, rows, from, to, snapshots) in step {
                    let zeros = || vec![0.0; self.state_numbers];
                    let mut state = from.map_or_else(zeros, |from| pool[from as usize].clone());
                    for end in position + 1..=position + rows {
                        let row: Vec<_> =
                            inputs.iter().map(|input| &input[wanted.len()][..]).collect();
                        wanted.push(advance(&mut state, &row));
                        if let Some(&[_, id]) = snapshots.iter().find(|it| it[0] as usize == end) {
                            pool[id as usize].clone_from(&state);
                        }
                    }
                    pool[to as usize] = state;
                }
                harness.judge_step(self.name, [&before, &found, &wanted], 1.0)?;
            }
        }
        Ok(())
    }
}

pub fn convolve<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    let ([taps, dilation], channels) = (shape.convolution, shape.delta.qkv_width());
    let [x, out] = [channels + shape.offset, channels].map(|width| harness.operand(0, width).0);
    let ((weights, numbers), state_numbers) =
        (harness.vector(taps * channels, 1.0), (taps - 1) * dilation * channels);
    for _ in 0..2 {
        let state = harness.builder.state_part(state_numbers);
        harness.builder.section([Op::Convolve { x, weights, taps, dilation, state, out }]);
    }
    let advance = |past: &mut Vec<f64>, inputs: &[&[f64]]| {
        past.extend(&inputs[0][..channels]);
        let term = |tap: usize, at: usize| {
            f64::from(numbers[tap * channels + at]) * past[tap * dilation * channels + at]
        };
        let out = (0..channels).map(|at| silu((0..taps).map(|tap| term(tap, at)).sum())).collect();
        past.drain(..channels);
        out
    };
    Recurrent { name: "`convolve`", inputs: vec![x], out, state_numbers }.check(
        harness,
        |_| {},
        advance,
    )
}

pub fn delta_rule<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    let (heads @ DeltaHeads { values, key_size, value_size, .. }, at) = (shape.delta, shape.offset);
    let widths =
        [heads.qkv_width(), at + (2 * values).next_multiple_of(at.max(1)), heads.value_width()];
    let [qkv, of, out] = widths.map(|width| harness.operand(0, width).0);
    // The first head remembers hundreds of rows, and the third only a few.
    let decays: Vec<f32> = [-0.003, -0.05, -1.0].into_iter().cycle().take(values).collect();
    let (decay, (bias, biases)) = (harness.vector_of(decays.clone()), harness.vector(values, 1.0));
    for _ in 0..2 {
        let (state, gates) =
            (harness.builder.state_part(heads.state_numbers()), Columns { of, at });
        harness.builder.section([Op::DeltaRule { qkv, gates, heads, decay, bias, state, out }]);
    }

    // One row's query and key are zero, one's are small enough for the 1e-6 to matter, and one's gates
    // would overflow a naive softplus or sigmoid.
    let vary = |inputs: &mut [Table]| {
        for (row, scale) in [(5, 0.0), (9, 1.0 / 4096.0)] {
            inputs[0][row][..2 * heads.key_width()].iter_mut().for_each(|x| *x *= scale);
        }
        inputs[1][11] = reference::scaled(128.0, &inputs[1][11]);
    };
    let advance = |state: &mut Vec<f64>, inputs: &[&[f64]]| {
        let (qkv, gates, mut out) = (inputs[0], &inputs[1][at..], Vec::new());
        for (head, matrix) in state.chunks_mut(key_size * value_size).enumerate() {
            let [query, key] = [0, heads.key_width()].map(|skipped| {
                let x = &qkv[skipped + heads.key_head(head) * key_size..][..key_size];
                reference::scaled((reference::dot(x, x) + 1e-6).sqrt().recip(), x)
            });
            let softplus = (gates[values + head] + f64::from(biases[head])).exp().ln_1p();
            let kept = (f64::from(decays[head]) * softplus).exp();
            let value = &qkv[2 * heads.key_width() + head * value_size..];
            for (column, value) in matrix.chunks_mut(key_size).zip(value) {
                column.iter_mut().for_each(|number| *number *= kept);
                let change = sigmoid(gates[head]) * (value - reference::dot(&key, column));
                reference::add(column, change, &key);
                out.push(reference::dot(&query, column) / (key_size as f64).sqrt());
            }
        }
        out
    };
    let (inputs, state_numbers) = (vec![qkv, of], heads.state_numbers());
    Recurrent { name: "`delta_rule`", inputs, out, state_numbers }.check(harness, vary, advance)
}
