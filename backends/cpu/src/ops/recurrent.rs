//! The operations that carry a recurrent state along a request's positions: the convolution and the
//! delta rule.
//!
//! A task takes some channels or heads of one span through all of the span's rows, in order. So no two
//! tasks write the same numbers of a state, and where the rows were cut changes no bit.

use std::ops::Range;

use laneway_device::{DeltaHeads, Span, SpanStates};

use super::Machine;
use super::norm::sum_of;
use crate::grid::{Grid, Operand};
use crate::kernels::{DeltaRows, tiles};
use crate::memory::Disjoint;
use crate::scratch::{PerThread, parts};

/// How many channels one task of the convolution takes.
const CHANNELS: usize = 512;
/// The most rows that go through a head's matrix in one call of the kernel.
const DELTA_ROWS: usize = 32;

/// One operation's part of every state, and how a step's spans use the states.
///
/// [`Step`](laneway_device::Step) has checked that each state is written by at most one span, and
/// that no other span reads a state that is written.
pub struct States<'a> {
    /// The pool, with a row for each state.
    pub all: Disjoint<'a, f32>,
    /// Where the operation's part starts in a state.
    pub part_at: usize,
    pub spans: &'a [Span],
    pub table: &'a [u32],
    /// Where the spans' states start in the table.
    pub states_at: usize,
}

impl States<'_> {
    fn of_span(&self, index: usize) -> (Span, SpanStates<'_>) {
        (self.spans[index], SpanStates::read(self.table, self.states_at, index))
    }

    /// Where `len` numbers from `at` on in the operation's part lie in a state.
    fn numbers(&self, at: usize, len: usize) -> Range<usize> {
        self.part_at + at..self.part_at + at + len
    }
}

/// Each state that a span writes, with how many of the span's rows it sums up. The last is `to`.
fn stops(span: Span, access: SpanStates<'_>) -> impl Iterator<Item = (usize, usize)> {
    let snapshots = access.snapshots.iter().map(move |&[at, state]| (at - span.position, state));
    let all = snapshots.chain([(span.rows, access.to)]);
    all.map(|(rows, state)| (rows as usize, state as usize))
}

/// The weights of a [delta rule](laneway_device::Op::DeltaRule), and its heads.
pub struct DeltaNet<'a> {
    pub heads: DeltaHeads,
    pub decay: &'a [f32],
    pub bias: &'a [f32],
}

impl DeltaNet<'_> {
    /// How many numbers of scratch memory a thread needs for such heads.
    pub fn scratch(heads: DeltaHeads) -> usize {
        DELTA_ROWS * (2 * heads.key_size + heads.value_size + 2)
    }

    /// The share of `head`'s matrix that a row keeps, and the strength of the row's update.
    fn gates(&self, head: usize, b: f32, a: f32) -> [f32; 2] {
        let a = a + self.bias[head];
        let softplus = if a > 20.0 { a } else { a.exp().ln_1p() };
        // A share this small is lost in rounding, and its products could be slow subnormal numbers.
        let flushed = |share: f32| if share < 1e-12 { 0.0 } else { share };
        [(self.decay[head] * softplus).exp(), (1.0 + (-b).exp()).recip()].map(flushed)
    }
}

impl Machine {
    /// Runs [`Op::Convolve`](laneway_device::Op::Convolve). A state holds its rows from oldest to
    /// newest.
    pub fn convolve(
        &self,
        Operand(x, _): &Operand,
        (weights, dilation): (&[f32], usize),
        states: &States<'_>,
        Operand(out, _): &mut Operand,
    ) {
        let (width, out) = (out.width(), out.disjoint());
        let (kept, blocks) = ((weights.len() / width - 1) * dilation, width.div_ceil(CHANNELS));
        self.pool.run(states.spans.len() * blocks, |task, _| {
            let ((span, access), start) = (states.of_span(task / blocks), task % blocks * CHANNELS);
            let (first, len) = (span.first_row as usize, CHANNELS.min(width - start));
            let in_state = |row: usize| states.numbers(row * width + start, len);
            // The inputs are the state's rows followed by the span's.
            let read =
                |input: usize, numbers: &mut [f32]| match (input.checked_sub(kept), access.from) {
                    (Some(row), _) => self.kernels.read(x.row(first + row), start, numbers),
                    (None, None) => numbers.fill(0.0),
                    (None, Some(from)) => {
                        // SAFETY: only this task may write these channels of this state, and it holds no
                        // part of a state while it reads.
                        numbers.copy_from_slice(unsafe {
                            states.all.read(from as usize, in_state(input))
                        });
                    }
                };

            let (inputs, sums) = (&mut [0.0; CHANNELS][..len], &mut [0.0; CHANNELS][..len]);
            for row in 0..span.rows as usize {
                sums.fill(0.0);
                for (tap, weights) in weights.chunks_exact(width).enumerate() {
                    read(row + tap * dilation, inputs);
                    self.kernels.add_products(&weights[start..], inputs, sums);
                }
                self.kernels.silu(sums);
                // SAFETY: each task has its own channels of its own rows.
                let words =
                    unsafe { out.part(first + row, self.kernels.words(start..start + len)) };
                self.kernels.narrow(sums, words);
            }
            // `to` may be `from`. It is written last, and each of its rows moves towards the start, so
            // no row is overwritten before it is read.
            for (rows, state) in stops(span, access) {
                for row in 0..kept {
                    read(rows + row, inputs);
                    // SAFETY: only this span uses the state, and only this task has these channels.
                    unsafe { states.all.part(state, in_state(row)) }.copy_from_slice(inputs);
                }
            }
        });
    }

    /// Runs [`Op::DeltaRule`](laneway_device::Op::DeltaRule), with the gates from column `gates.1` on.
    /// A state holds one head's matrix after another.
    pub fn delta_rule(
        &self,
        Operand(qkv, _): &Operand,
        gates: (&Operand, usize),
        net: &DeltaNet<'_>,
        states: &States<'_>,
        scratch: &PerThread<f32>,
        Operand(out, _): &mut Operand,
    ) {
        let (DeltaHeads { values, key_size, value_size, .. }, out) = (net.heads, out.disjoint());
        // Two heads of an odd size may share a word of `out`, so one task takes both.
        let together = 1 + value_size % 2;
        let (each, size) = (values.div_ceil(together), key_size * value_size);
        self.pool.run(states.spans.len() * each, |task, thread| {
            let ((span, access), scratch) = (states.of_span(task / each), &mut scratch.of(thread));
            let (first, first_head) = (span.first_row as usize, task % each * together);
            let heads = first_head..values.min(first_head + together);
            let words = self.kernels.words(heads.start * value_size..heads.end * value_size);
            for head in heads {
                let numbers = || states.numbers(head * size, size);
                // SAFETY: only this span uses the state, and only this task has this head.
                let matrix = unsafe { states.all.part(access.to as usize, numbers()) };
                match access.from {
                    None => matrix.fill(0.0),
                    Some(from) if from == access.to => {}
                    Some(from) => {
                        // SAFETY: no span writes a state that is read, unless it is the reader's `to`.
                        matrix.copy_from_slice(unsafe { states.all.read(from as usize, numbers()) })
                    }
                }
                let mut done = 0;
                for (stop, state) in stops(span, access) {
                    for rows in tiles(first + done..first + stop, DELTA_ROWS) {
                        let mut inputs =
                            self.delta_rows(qkv, gates, net, head, rows.clone(), scratch);
                        self.kernels.delta_rule(matrix, &mut inputs);
                        for (row, result) in rows.zip(inputs.values.chunks(value_size)) {
                            // SAFETY: each task has its own heads of its own rows, in whole words.
                            let words = unsafe { out.part(row, words.clone()) };
                            self.kernels.write(result, words, (head - first_head) * value_size);
                        }
                    }
                    if state != access.to as usize {
                        // SAFETY: only this span uses the state, and only this task has this head.
                        unsafe { states.all.part(state, numbers()) }.copy_from_slice(matrix);
                    }
                    done = stop;
                }
            }
        });
    }

    /// Lays out in `scratch` what the kernel needs of some `rows`, for one value head.
    fn delta_rows<'a>(
        &self,
        qkv: &Grid,
        (Operand(gates, _), gates_at): (&Operand, usize),
        net: &DeltaNet<'_>,
        head: usize,
        rows: Range<usize>,
        scratch: &'a mut [f32],
    ) -> DeltaRows<'a> {
        let heads @ DeltaHeads { key_size, value_size, .. } = net.heads;
        let [queries, keys, values, pairs] =
            parts(scratch, [key_size, key_size, value_size, 2].map(|size| size * rows.len()));
        let (pairs, query_at) = (pairs.as_chunks_mut().0, heads.key_head(head) * key_size);
        for (index, row) in rows.enumerate() {
            let normalise = |all: &mut [f32], at: usize, scale: f32| {
                let numbers = &mut all[index * key_size..][..key_size];
                self.kernels.read(qkv.row(row), at, numbers);
                let scale = scale / (sum_of(numbers, |x| x * x) + 1e-6).sqrt();
                numbers.iter_mut().for_each(|number| *number *= scale);
            };
            normalise(queries, query_at, (key_size as f32).sqrt().recip());
            normalise(keys, heads.key_width() + query_at, 1.0);
            let value = &mut values[index * value_size..][..value_size];
            self.kernels.read(qkv.row(row), 2 * heads.key_width() + head * value_size, value);
            let gate = |at: usize| self.kernels.number(gates.row(row), gates_at + at);
            pairs[index] = net.gates(head, gate(head), gate(heads.values + head));
        }
        DeltaRows { gates: pairs, queries, keys, values }
    }
}
