//! Finds each operation's buffers and weights, and calls its kernel.

use laneway_device::{
    Columns, DeviceError, KvCache, Op, Program, Result, RowBuffers, Weights, check,
};

use super::CpuQueue;
use crate::Cpu;
use crate::cache::Cache;
use crate::memory::Disjoint;
use crate::ops::{DeltaNet, Reach, Rope, States};

/// How many numbers of scratch memory a thread needs for `program`'s operations.
pub(super) fn scratch_numbers(program: &Program) -> usize {
    let widths = program.widths();
    let each = program.all_ops().iter().map(|op| match *op {
        Op::DeltaRule { heads, .. } => DeltaNet::scratch(heads),
        Op::GatedNorm { x, .. } => 2 * widths[x],
        Op::CacheIndex { indexer, .. } => 2 * indexer.size,
        Op::NormStreams { out, .. } | Op::MixStreams { out, .. } | Op::GateNgrams { out, .. } => {
            3 * widths[out]
        }
        _ => 0,
    });
    each.max().unwrap_or(0)
}

impl CpuQueue {
    /// Runs one operation, whose arguments [`Step::check`](laneway_device::Step::check) has accepted.
    pub(super) fn run_op(
        &mut self,
        op: Op,
        program: &Program,
        weights: &Weights<Cpu>,
        buffers: &mut RowBuffers<Cpu>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        let (machine, rows) = (&*self.machine, self.step.sizes()?.rows);
        let attending = || self.attending.as_ref().ok_or_else(|| lacks("attention heads"));
        let cache = || cache.ok_or_else(|| lacks("KV cache"));
        let index_keys = || cache()?.index_keys.as_ref().ok_or_else(|| lacks("indexer's keys"));
        let scratch = &self.scratch;
        let with_states = |part, run: &mut dyn FnMut(&States<'_>)| {
            let (cache, step) = (cache()?, &self.step);
            run(&States {
                all: Disjoint::new(&mut cache.states.lock(), cache.size().state_numbers),
                part_at: program.state_part(part).start,
                spans: step.spans(),
                table: step.table(),
                states_at: step.sizes()?.states_at.ok_or_else(|| lacks("states"))?,
            });
            Ok::<_, DeviceError>(())
        };
        match op {
            Op::Embed { table, scale, out } => {
                for (row, &id) in self.ids[..rows].iter().enumerate() {
                    let out = buffers[out].row_mut(row);
                    weights[table].read(id as usize, out);
                    out.iter_mut().for_each(|weight| *weight *= scale);
                }
            }
            Op::Norm { x, gains, epsilon, out } => {
                let (x, out) = (&buffers.hidden[x.index()], &mut buffers.operands[out.index()]);
                machine.norm(x, (rows, |row| row), &weights[gains], epsilon, out);
            }
            Op::LayerNorm { x, gains, bias, epsilon, out } => {
                let (x, out) = (&buffers.hidden[x.index()], &mut buffers.operands[out.index()]);
                machine.layer_norm((x, rows), [&weights[gains], &weights[bias]], epsilon, out);
            }
            Op::NormHeads { qkv, query_gains, key_gains, epsilon, .. } => {
                let gains = [&*weights[query_gains], &*weights[key_gains]];
                machine.norm_heads(&mut buffers[qkv], gains, epsilon, attending()?);
            }
            Op::Matmul { x, weights: matrix, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.matmul(x, rows, &weights[matrix], out);
            }
            Op::MatmulAdd { x, weights: matrix, scale, sum } => {
                let (x, sum) = (&buffers.operands[x.index()], &mut buffers.hidden[sum.index()]);
                machine.matmul_add(x, rows, &weights[matrix], scale, sum);
            }
            Op::Bias { x, bias, activation } => {
                machine.bias(&mut buffers[x], rows, &weights[bias], activation);
            }
            Op::BiasAdd { bias, sum } => machine.bias_add(&weights[bias], rows, &mut buffers[sum]),
            Op::Gated { x, weights: gated, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.matmul(x, rows, &weights[gated], out);
            }
            Op::SigmoidGate { x, weights: vector, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.sigmoid_gate(x, rows, &weights[vector], out);
            }
            Op::GateEach { gates, out } => {
                let (gates, out) = buffers.input_and_output(gates, out);
                machine.gate_each(gates, rows, out);
            }
            Op::Silu { x, scale, out } => {
                let (x, out) = buffers.input_and_output(x, out);
                machine.silu(x, rows, scale, out);
            }
            Op::Round { x, out } => {
                machine.round(&buffers.hidden[x.index()], rows, &mut buffers.operands[out.index()]);
            }
            Op::Add { x, sum } => {
                machine.add(&buffers.operands[x.index()], rows, &mut buffers.hidden[sum.index()]);
            }
            Op::RopeAndCache { qkv, frequencies, axes, kv_layer, .. } => {
                let rope = Rope { frequencies: &weights[frequencies], axes };
                machine.rope(&mut buffers[qkv], rope, attending()?);
                machine.write_kv(&buffers[qkv], cache()?, kv_layer, attending()?);
            }
            Op::Attention { qkv, kv_layer, scale, length, out, .. } => {
                let ((qkv, out), cache) =
                    (buffers.input_and_output(qkv, out), (cache()?, kv_layer));
                let reach =
                    length.map_or(Reach::CausalUpTo(usize::MAX), |it| Reach::Fixed(it.get()));
                machine.attention(qkv, cache, scale, reach, attending()?, out);
            }
            Op::CacheIndex {
                index,
                indexer,
                query_gains,
                key_gains,
                epsilon,
                frequencies,
                axes,
                kv_layer,
            } => {
                let (rope, step) =
                    (Rope { frequencies: &weights[frequencies], axes }, attending()?);
                let [queries, keys] = [query_gains, key_gains].map(|it| (&*weights[it], epsilon));
                machine.index_queries((&mut buffers[index], indexer), queries, rope, step, scratch);
                let (index, cache) =
                    ((&buffers[index], indexer), (&mut *index_keys()?.lock(), kv_layer));
                machine.index_keys(index, keys, rope, cache, step, &mut scratch.of(0));
            }
            Op::SparseAttention { qkv, index, kv_layer, scale, out, .. } => {
                let choosing = self.choosing.as_mut().ok_or_else(|| lacks("indexer"))?;
                let step = attending()?;
                machine.choose_groups(
                    &buffers[index],
                    (&index_keys()?.lock(), kv_layer),
                    step,
                    choosing,
                );
                let (qkv, out) = buffers.input_and_output(qkv, out);
                machine.sparse_attention(qkv, (cache()?, kv_layer), scale, (step, choosing), out);
            }
            Op::Convolve { x, weights: taps, dilation, state, out, .. } => {
                let ((x, out), taps) =
                    (buffers.input_and_output(x, out), (&*weights[taps], dilation));
                with_states(state, &mut |states| machine.convolve(x, taps, states, out))?;
            }
            Op::DeltaRule { qkv, gates: Columns { of, at }, heads, decay, bias, state, out } => {
                let ([qkv, gates], out) = inputs_and_output(
                    &mut buffers.operands,
                    [qkv.index(), of.index()],
                    out.index(),
                );
                let net = DeltaNet { heads, decay: &weights[decay], bias: &weights[bias] };
                with_states(state, &mut |states| {
                    machine.delta_rule(qkv, (gates, at), &net, states, scratch, out)
                })?;
            }
            Op::GatedNorm { x, gates: Columns { of, at }, gate, gains, epsilon } => {
                let (gates, x) = buffers.input_and_output(of, x);
                machine.gated_norm(
                    (x, rows),
                    (gates, at),
                    gate,
                    (&weights[gains], epsilon),
                    scratch,
                );
            }
            Op::Spread { x, out } => {
                let ([x], out) = inputs_and_output(&mut buffers.hidden, [x.index()], out.index());
                machine.spread(x, rows, out);
            }
            Op::NormStreams { x, streams, gains, epsilon, out } => {
                let (x, out) = (&buffers.hidden[x.index()], &mut buffers.operands[out.index()]);
                machine.norm_streams((x, rows, streams), &weights[gains], epsilon, scratch, out);
            }
            Op::MixStreams { x, gates, out, cleared } => {
                let (inputs, out) = inputs_and_output(
                    &mut buffers.operands,
                    [x.index(), gates.index()],
                    out.index(),
                );
                machine.mix_streams(
                    inputs,
                    rows,
                    scratch,
                    out,
                    &mut buffers.hidden[cleared.index()],
                );
            }
            Op::InjectStreams { x, gates: Columns { of, at }, sum } => {
                let ([x], sum) = inputs_and_output(&mut buffers.hidden, [x.index()], sum.index());
                machine.inject_streams((x, rows), (&buffers.operands[of.index()], at), sum);
            }
            Op::GateNgrams {
                keys_and_value,
                streams,
                key_gains,
                query_gains,
                out_gains,
                epsilon,
                sum,
                out,
            } => {
                let ([x], out) =
                    inputs_and_output(&mut buffers.operands, [keys_and_value.index()], out.index());
                let gains = [key_gains, query_gains, out_gains].map(|it| &*weights[it]);
                let sum = &mut buffers.hidden[sum.index()];
                machine.gate_ngrams((x, rows, streams), gains, epsilon, scratch, sum, out);
            }
            Op::Route { x, router, renormalise, .. } => {
                let routes = self.routes.as_mut().ok_or_else(no_routes)?;
                check::that(rows <= routes.rows, || {
                    format!("the step has {rows} rows; the queue borrowed for {}", routes.rows)
                })?;
                machine.route(&buffers[x], rows, &weights[router], renormalise, routes);
                self.expert_cache.iter_mut().for_each(|state| state.expect(routes, rows));
                self.step.routed = true;
            }
            Op::Experts { x, experts, scale, sum } => {
                let (x, sum) = (&buffers.operands[x.index()], &mut buffers.hidden[sum.index()]);
                let routes = self.routes.as_mut().ok_or_else(no_routes)?;
                machine.experts((x, rows), &weights[experts], routes, scale, sum);
                self.expert_cache.iter_mut().for_each(|state| state.expect(routes, rows));
            }
            Op::Logits { x, gains, epsilon, head, scale } => {
                let (outputs, normed) = (self.output_rows.len(), &mut self.normed_outputs);
                let sources = (outputs, |output| self.output_rows[output]);
                machine.norm(&buffers[x], sources, &weights[gains], epsilon, normed);
                machine.scores(normed, outputs, &weights[head], scale, &mut self.logits);
                self.step.logits = outputs * weights[head].size.0;
            }
            Op::BareLogits { x, head, scale } => {
                let (x, outputs) = (&buffers[x].0, self.output_rows.len());
                for (output, &row) in self.output_rows.iter().enumerate() {
                    self.normed_outputs.0.row_mut(output).copy_from_slice(&x.row(row)[..x.width()]);
                }
                machine.scores(
                    &self.normed_outputs,
                    outputs,
                    &weights[head],
                    scale,
                    &mut self.logits,
                );
                self.step.logits = outputs * weights[head].size.0;
            }
            _ => return Err(op.unsupported()),
        }
        Ok(())
    }
}

/// Borrows some `inputs` among `buffers`, and an `output` that a checked program keeps apart from
/// them.
fn inputs_and_output<T, const N: usize>(
    buffers: &mut [T],
    inputs: [usize; N],
    output: usize,
) -> ([&T; N], &mut T) {
    let (before, rest) = buffers.split_at_mut(output);
    let (out, after) = rest.split_at_mut(1);
    let (before, after) = (&*before, &*after);
    (inputs.map(|at| before.get(at).unwrap_or_else(|| &after[at - output - 1])), &mut out[0])
}

pub(super) fn lacks(what: &str) -> DeviceError {
    DeviceError::BadArguments(format!("the queue has no {what}"))
}

pub(super) fn no_routes() -> DeviceError {
    lacks("memory for routes: its program has no experts, or it has borrowed nothing")
}
