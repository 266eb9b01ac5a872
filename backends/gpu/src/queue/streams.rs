//! Launches the operations on residual streams, and the small ones that go with them.

use laneway_device::{Op, Program, Result};
use laneway_kernels::{
    AddRowsArgs, ELEMENTS, GateNgramsArgs, InjectAndNormArgs, MixStreamsArgs, RoundRowsArgs,
    SiluArgs, SpreadArgs,
};

use super::scope::Scope;

/// Why the kernels can't run the residual streams of `program`, if they can't.
pub fn refusal(program: &Program) -> Option<String> {
    let widths = program.widths();
    let mut all = program.all_ops().iter().filter_map(|op| match *op {
        Op::Spread { x, .. } | Op::InjectStreams { x, .. } => Some(widths[x]),
        Op::MixStreams { out, .. } => Some(widths[out]),
        Op::NormStreams { x: sum, streams, .. } | Op::GateNgrams { sum, streams, .. } => {
            Some(widths[sum] / streams)
        }
        _ => None,
    });
    let width = all.find(|width| !width.is_multiple_of(4))?;
    Some(format!("its residual streams are {width} wide, and a GPU needs a multiple of 4"))
}

/// How many blocks cover `rows` rows of `stride` numbers, for a kernel that works number by number.
pub fn element_blocks(rows: usize, stride: i32) -> usize {
    rows * (stride as usize).div_ceil(ELEMENTS)
}

/// Whether one launch can do an `InjectStreams` and the `NormStreams` after it.
pub fn fuses(program: &Program, first: &Op, second: &Op) -> bool {
    let (Op::InjectStreams { x: added, gates, sum }, Op::NormStreams { x, streams, out, .. }) =
        (*first, *second)
    else {
        return false;
    };
    // One stream's norm must not overwrite gates that another stream's block has yet to read.
    sum == x && program.widths()[added] * streams == program.widths()[sum] && gates.of != out
}

/// Starts `op`. The operation `before` it, if given, must be one that [`fuses`] with it, and is
/// done too.
///
/// # Safety
///
/// The step must have checked the operations against the scope's arguments, and their program must
/// have no [`refusal`].
pub unsafe fn launch(scope: Scope<'_>, before: Option<&Op>, op: &Op) -> Result<()> {
    let (Scope { launcher, buffers, .. }, gpu, rows) = (scope, scope.gpu(), scope.sizes.rows);
    // SAFETY: by the caller's promise.
    unsafe {
        match *op {
            Op::Silu { x, scale, out } => {
                let (x, _, x_stride) = buffers[x].layout(gpu)?;
                let (out, width, stride) = buffers[out].layout(gpu)?;
                let arguments = SiluArgs { x, scale, out, x_stride, width, stride };
                launcher.launch(element_blocks(rows, stride), arguments)
            }
            Op::Round { x, out } => {
                let ((x, _, stride), out) = (buffers[x].layout(gpu)?, buffers[out].on(gpu)?);
                launcher.launch(element_blocks(rows, stride), RoundRowsArgs { x, out, stride })
            }
            Op::Add { x, sum } => {
                let ((x, _, stride), sum) = (buffers[x].layout(gpu)?, buffers[sum].on(gpu)?);
                launcher.launch(element_blocks(rows, stride), AddRowsArgs { x, sum, stride })
            }
            Op::Spread { x, out } => {
                let (x, width, _) = buffers[x].layout(gpu)?;
                let (out, all, stride) = buffers[out].layout(gpu)?;
                let arguments = SpreadArgs { x, out, streams: all / width, width };
                launcher.launch(element_blocks(rows, stride), arguments)
            }
            Op::MixStreams { x, gates, out, cleared } => {
                let ((x, all, _), gates) = (buffers[x].layout(gpu)?, buffers[gates].on(gpu)?);
                let (out, width, stride) = buffers[out].layout(gpu)?;
                let (cleared, streams) = (buffers[cleared].on(gpu)?, all / width);
                let arguments = MixStreamsArgs { x, gates, out, cleared, streams, width };
                launcher.launch(element_blocks(rows, stride), arguments)
            }
            Op::InjectStreams { .. } | Op::NormStreams { .. } => {
                let arguments = inject_and_norm(scope, before.into_iter().chain([op]))?;
                launcher.launch(rows * arguments.streams as usize, arguments)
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
                let (sum, all, _) = buffers[sum].layout(gpu)?;
                let arguments = GateNgramsArgs {
                    keys_and_value: buffers[keys_and_value].on(gpu)?,
                    key_gains: scope.vector(key_gains)?,
                    query_gains: scope.vector(query_gains)?,
                    out_gains: scope.vector(out_gains)?,
                    epsilon,
                    sum,
                    out: buffers[out].on(gpu)?,
                    streams: streams as i32,
                    width: all / streams as i32,
                };
                launcher.launch(rows * streams, arguments)
            }
            _ => Err(op.unsupported()),
        }
    }
}

/// The arguments for an `InjectStreams`, a `NormStreams`, or one of each on the same streams.
fn inject_and_norm<'a>(
    scope: Scope<'_>,
    ops: impl Iterator<Item = &'a Op>,
) -> Result<InjectAndNormArgs> {
    let (buffers, gpu) = (scope.buffers, scope.gpu());
    let mut it = InjectAndNormArgs {
        sum: 0,
        streams: 0,
        width: 0,
        x: 0,
        gates: 0,
        gates_stride: 0,
        gains: 0,
        epsilon: 0.0,
        out: 0,
    };
    for op in ops {
        match *op {
            Op::InjectStreams { x, gates, sum } => {
                let (first, _, gates_stride) = buffers[gates.of].layout(gpu)?;
                let (x, width, _) = buffers[x].layout(gpu)?;
                let (sum, all, _) = buffers[sum].layout(gpu)?;
                let (gates, streams) = (first + 2 * gates.at as u64, all / width);
                it = InjectAndNormArgs { sum, streams, width, x, gates, gates_stride, ..it };
            }
            Op::NormStreams { x, streams, gains, epsilon, out } => {
                let ((sum, all, _), streams) = (buffers[x].layout(gpu)?, streams as i32);
                let (gains, out, width) =
                    (scope.vector(gains)?, buffers[out].on(gpu)?, all / streams);
                it = InjectAndNormArgs { sum, streams, width, gains, epsilon, out, ..it };
            }
            _ => return Err(op.unsupported()),
        }
    }
    Ok(it)
}

#[cfg(test)]
mod tests {
    use laneway_device::{Columns, ProgramBuilder};

    use super::*;

    #[test]
    fn only_a_norm_of_the_streams_that_were_injected_into_is_fused() {
        let mut it = ProgramBuilder::default();
        let (y, sum, other, gains) = (it.hidden(8), it.hidden(32), it.hidden(32), it.vector(32));
        let (of, out) = (it.operand(32), it.operand(32));
        let inject = Op::InjectStreams { x: y, gates: Columns { of, at: 0 }, sum };
        let norm = |x, streams, out| Op::NormStreams { x, streams, gains, epsilon: 0.0, out };
        let program = it.build().unwrap();
        assert!(fuses(&program, &inject, &norm(sum, 4, out)));
        for second in [norm(other, 4, out), norm(sum, 2, out), norm(sum, 4, of), inject] {
            assert!(!fuses(&program, &inject, &second), "{second:?}");
        }
    }
}
