//! Checks of the hybrid models' operations that treat every row alike.

use super::{HybridShape, Named};
use crate::conformance::harness::{F32, Harness};
use crate::conformance::outcome::Verdict;
use crate::conformance::products;
use crate::conformance::reference::{self, Table, sigmoid, silu};
use crate::conformance::rows::EPSILON;
use crate::{Columns, Device, Gate, Op, OperandId};

pub fn checks<D: Device>() -> Vec<Named<D>> {
    vec![
        ("gate_each", |harness, shape| each_height(harness, shape, gate_each)),
        ("silu", |harness, shape| each_height(harness, shape, scaled_silu)),
        ("round", |harness, shape| each_height(harness, shape, round)),
        ("add", |harness, shape| each_height(harness, shape, add)),
        ("gated_norm", |harness, shape| each_height(harness, shape, gated_norm)),
        ("spread", |harness, shape| each_height(harness, shape, spread)),
        ("norm_streams", |harness, shape| each_height(harness, shape, norm_streams)),
        ("mix_streams", |harness, shape| each_height(harness, shape, mix_streams)),
        ("inject_streams", |harness, shape| each_height(harness, shape, inject_streams)),
        ("gate_ngrams", |harness, shape| each_height(harness, shape, gate_ngrams)),
        ("bare_logits", |harness, _| products::logits_with(harness, false)),
    ]
}

fn each_height<D: Device>(
    harness: &mut Harness<D>,
    shape: &HybridShape,
    check: fn(&mut Harness<D>, &HybridShape, usize) -> Verdict,
) -> Verdict {
    // For very negative inputs, the sigmoid underflows in f32.
    harness.negligible = 1e-5;
    [1, 6, 65].into_iter().try_for_each(|rows| check(harness, shape, rows))
}

/// Declares an operand of gates. Its second row would overflow the exponential in a naive sigmoid.
fn gates<D: Device>(harness: &mut Harness<D>, rows: usize, width: usize) -> (OperandId, Table) {
    let (id, _) = harness.operand(rows, width);
    let numbers = &mut harness.contents[id];
    numbers[1] = reference::scaled(512.0, &numbers[1]);
    (id, numbers[..rows].to_vec())
}

/// `gate(gates) * x`, number by number.
fn gated(gate: fn(f64) -> f64, gates: &[f64], x: &[f64]) -> Vec<f64> {
    gates.iter().zip(x).map(|(&of, x)| gate(of) * x).collect()
}

/// The norm of each `width` numbers of `x`, with their own gains.
fn normed_streams(x: &[f64], width: usize, gains: &[f32]) -> Table {
    let streams = x.chunks(width).zip(gains.chunks(width));
    streams.map(|(x, gains)| reference::norm(x, gains, EPSILON)).collect()
}

fn gate_each<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let width = shape.width * shape.streams;
    let ((gates, inputs), (out, before)) =
        (gates(harness, rows, width), harness.operand(rows, width));
    let case = harness.run(rows, Op::GateEach { gates, out })?;

    let wanted = inputs.iter().zip(&before).map(|(gates, x)| gated(sigmoid, gates, x));
    harness.judge_buffer("`gate_each`", (case, out), wanted, 1.0)
}

fn scaled_silu<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let width = shape.width;
    let ((x, inputs), (out, _)) =
        (gates(harness, rows, width + shape.offset), harness.operand(rows, width));
    let case = harness.run(rows, Op::Silu { x, scale: 0.75, out })?;

    let wanted = inputs.iter().map(|row| row[..width].iter().map(|x| silu(0.75 * x)).collect());
    harness.judge_rows_apart("`silu`", (case, out), wanted.collect(), 1.0)
}

fn round<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let ((x, inputs), (out, _)) = (harness.hidden(shape.width), harness.operand(rows, shape.width));
    let case = harness.run(rows, Op::Round { x, out })?;
    harness.judge_buffer("`round`", (case, out), inputs[..rows].to_vec(), 1.0)
}

fn add<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let width = shape.width * shape.streams;
    let ((x, inputs), (sum, mut wanted)) = (harness.operand(rows, width), harness.hidden(width));
    let case = harness.run(rows, Op::Add { x, sum })?;

    wanted.truncate(rows);
    wanted.iter_mut().zip(&inputs).for_each(|(sum, x)| reference::add(sum, 1.0, x));
    harness.judge_buffer("`add`", (case, sum), wanted, F32)
}

fn gated_norm<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let (size, width, at) = (shape.delta.value_size, shape.delta.value_width(), shape.offset);
    for (gate, function) in [(Gate::Silu, silu as fn(f64) -> f64), (Gate::Sigmoid, sigmoid)] {
        let ((x, inputs), (of, opened)) =
            (harness.operand(rows, width), gates(harness, rows, 2 * at + width));
        let (gains, numbers) = harness.vector(size, 2.0);
        let op = Op::GatedNorm { x, gates: Columns { of, at }, gate, gains, epsilon: EPSILON };
        let case = harness.run(rows, op)?;

        let numbers = numbers.repeat(shape.delta.values);
        let wanted = inputs.iter().zip(&opened).map(|(x, gates)| {
            gated(function, &gates[at..], &normed_streams(x, size, &numbers).concat())
        });
        let what = format!("`gated_norm` with {gate:?}");
        harness.judge_rows_apart(&what, (case, x), wanted.collect(), 1.0)?;
    }
    Ok(())
}

fn spread<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let HybridShape { width, streams, .. } = *shape;
    let ((x, inputs), (out, _)) = (harness.hidden(width), harness.hidden(streams * width));
    let case = harness.run(rows, Op::Spread { x, out })?;

    harness.negligible = 0.0;
    let wanted = inputs[..rows].iter().map(|row| row.repeat(streams));
    harness.judge_buffer("`spread`", (case, out), wanted, 0.0)
}

fn norm_streams<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let (HybridShape { width, streams, .. }, all) = (*shape, shape.streams * shape.width);
    let ((x, inputs), (out, _)) = (harness.hidden(all), harness.operand(rows, all));
    let (gains, numbers) = harness.vector(all, 2.0);
    let case = harness.run(rows, Op::NormStreams { x, streams, gains, epsilon: EPSILON, out })?;

    let wanted = inputs[..rows].iter().map(|row| normed_streams(row, width, &numbers).concat());
    harness.judge_buffer("`norm_streams`", (case, out), wanted, 1.0)
}

fn mix_streams<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let (HybridShape { width, streams, .. }, all) = (*shape, shape.streams * shape.width);
    let ((x, inputs), (gates, opened)) = (harness.operand(rows, all), gates(harness, rows, all));
    let ((out, _), (cleared, _)) = (harness.operand(rows, width), harness.hidden(width));
    // Multiplying by zero would not clear this.
    harness.contents[cleared][0].fill(f64::NAN);
    let mut case = harness.run(rows, Op::MixStreams { x, gates, out, cleared })?;

    let (found, zeros) = (case.read(cleared)?, vec![vec![0.0; width]; rows]);
    harness.judge_step("`mix_streams`", [&case.loaded.contents[cleared], &found, &zeros], 0.0)?;
    let wanted = inputs.iter().zip(&opened).map(|(x, gates)| {
        let mut mean = vec![0.0; width];
        for stream in gated(sigmoid, gates, x).chunks(width) {
            reference::add(&mut mean, (streams as f64).recip(), stream);
        }
        mean
    });
    harness.judge_buffer("`mix_streams`", (case, out), wanted, 1.0)
}

fn inject_streams<D: Device>(
    harness: &mut Harness<D>,
    shape: &HybridShape,
    rows: usize,
) -> Verdict {
    let HybridShape { width, streams, offset: at, .. } = *shape;
    let ((x, inputs), (sum, mut wanted)) = (harness.hidden(width), harness.hidden(streams * width));
    let (of, opened) = gates(harness, rows, (at + streams).next_multiple_of(at.max(1)));
    let case = harness.run(rows, Op::InjectStreams { x, gates: Columns { of, at }, sum })?;

    wanted.truncate(rows);
    for (row, sums) in wanted.iter_mut().enumerate() {
        for (sum, gate) in sums.chunks_mut(width).zip(&opened[row][at..]) {
            reference::add(sum, 2.0 * sigmoid(gate / streams as f64), &inputs[row]);
        }
    }
    harness.judge_buffer("`inject_streams`", (case, sum), wanted, F32)
}

fn gate_ngrams<D: Device>(harness: &mut Harness<D>, shape: &HybridShape, rows: usize) -> Verdict {
    let (HybridShape { width, streams, .. }, all) = (*shape, shape.streams * shape.width);
    let (keys_and_value, mut inputs) = harness.operand(rows, all + width);
    // This key has a score of exactly zero, whose sign is zero too.
    inputs[0][..width].fill(0.0);
    harness.contents[keys_and_value][0].clone_from(&inputs[0]);
    let ((sum, mut sums), (out, _)) = (harness.hidden(all), harness.operand(rows, all));
    let [(key_gains, of_key), (query_gains, of_query), (out_gains, of_out)] =
        [(); 3].map(|()| harness.vector(all, 1.5));
    let epsilon = EPSILON;
    let op = Op::GateNgrams {
        keys_and_value,
        streams,
        key_gains,
        query_gains,
        out_gains,
        epsilon,
        sum,
        out,
    };
    let mut case = harness.run(rows, op)?;

    sums.truncate(rows);
    let mut wanted = Table::new();
    for (input, sum) in inputs.iter().zip(&mut sums) {
        let (keys, queries) =
            (normed_streams(input, width, &of_key), normed_streams(sum, width, &of_query));
        let gated = keys.iter().zip(&queries).flat_map(|(key, query)| {
            let score = reference::dot(key, query) / (width as f64).sqrt();
            let sign = if score == 0.0 { 0.0 } else { score.signum() };
            reference::scaled(sigmoid(sign * score.abs().max(1e-6).sqrt()), &input[all..])
        });
        let gated: Vec<_> = gated.collect();
        reference::add(sum, 1.0, &gated);
        wanted.push(normed_streams(&gated, width, &of_out).concat());
    }
    // Near a score of zero, the square root magnifies f32's own rounding.
    let found = case.read(sum)?;
    harness.judge_step("`gate_ngrams`", [&case.loaded.contents[sum], &found, &sums], 10.0 * F32)?;
    harness.judge_buffer("`gate_ngrams`", (case, out), wanted, 1.0)
}
