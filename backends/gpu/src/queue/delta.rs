//! Launches the operations of a delta net, and the gates on a mixer's results.

use laneway_device::{
    Columns, DeltaHeads, DeviceError, Gate, Op, Program, Result, Sizes, StatePartId,
};
use laneway_kernels::delta::{self, LARGEST_HEAD, MOST_TAPS};
use laneway_kernels::{ConvolveArgs, DeltaArgs, GateEachArgs, GatedNormArgs, Kernel};

use super::scope::Scope;

/// Refuses, by name, a convolution, a delta rule or a gated norm whose sizes the kernels can't take.
pub fn check_delta_nets(program: &Program) -> Result<()> {
    let multiple = |what: &str, size: usize, step: usize| match size.is_multiple_of(step) {
        true => Ok(()),
        false => Err(format!("{what} is {size}, and a GPU needs a multiple of {step}")),
    };
    let at_most = |what: &str, size: usize, most: usize| match size <= most {
        true => Ok(()),
        false => Err(format!("{what} is {size}, and a GPU takes at most {most}")),
    };
    let head = |what, size, step| at_most(what, size, LARGEST_HEAD).and(multiple(what, size, step));
    let aligned = |state| {
        multiple("the start of a part of its state", program.state_part(state).start, 4)
            .and(multiple("the size of its state", program.state_numbers(), 4))
    };
    let sizes = |op: &Op| match *op {
        Op::Convolve { taps, out, .. } => {
            at_most("its convolution's number of taps", taps, MOST_TAPS)?;
            multiple("its convolution's number of channels", program.widths()[out], 4)
        }
        Op::DeltaRule { heads, .. } => {
            head("the size of its delta net's key heads", heads.key_size, 16)?;
            head("the size of its delta net's value heads", heads.value_size, 8)
        }
        Op::GatedNorm { gates, gains, .. } => {
            head("the size of its gated norm's heads", program.vector_size(gains), 8)?;
            multiple("the first column of its norm's gates", gates.at, 8)
        }
        _ => Ok(()),
    };
    let states = |op: &Op| match *op {
        Op::Convolve { state, .. } | Op::DeltaRule { state, .. } => aligned(state),
        _ => Ok(()),
    };
    let mut ops = program.all_ops().iter();
    let checked = ops.clone().try_for_each(sizes).and_then(|()| ops.try_for_each(states));
    checked.map_err(DeviceError::Unsupported)
}

/// Starts a convolution, a delta rule, a gated norm or a gate.
///
/// # Safety
///
/// As for [`GpuQueue::launch`](super::GpuQueue::launch), and [`check_delta_nets`] must have
/// accepted the program.
pub unsafe fn launch(scope: Scope<'_>, op: &Op) -> Result<()> {
    let Scope { launcher, sizes, table, buffers, .. } = scope;
    let (gpu, Sizes { rows, spans, .. }) = (launcher.context(), sizes);
    // SAFETY: by the caller's promise.
    unsafe {
        match *op {
            Op::Convolve { x, weights, taps, dilation, state, out } => {
                let (x, _, x_stride) = buffers[x].layout(gpu)?;
                let (out, channels, out_stride) = buffers[out].layout(gpu)?;
                let (states_at, states, state_numbers) = state_part(scope, state)?;
                let arguments = ConvolveArgs {
                    table,
                    spans: spans as i32,
                    states_at,
                    x,
                    weights: scope.vector(weights)?,
                    out,
                    states,
                    state_numbers,
                    taps: taps as i32,
                    dilation: dilation as i32,
                    channels,
                    x_stride,
                    out_stride,
                };
                let blocks = delta::convolve_blocks(sizes, channels as usize, dilation);
                launcher.launch(blocks, arguments)
            }
            Op::DeltaRule { heads, .. } => start_rule(scope, heads, rule_arguments(scope, op)?),
            Op::GatedNorm { x, gates, gate, gains, epsilon } => {
                let (x, width, x_stride) = buffers[x].layout(gpu)?;
                let (gates, gates_stride) = columns(scope, gates)?;
                let size = scope.program.vector_size(gains) as i32;
                let heads = width / size;
                let arguments = GatedNormArgs {
                    x,
                    gates,
                    gains: scope.vector(gains)?,
                    epsilon,
                    with_silu: (gate == Gate::Silu).into(),
                    rows: rows as i32,
                    heads,
                    size,
                    x_stride,
                    gates_stride,
                };
                launcher.launch(delta::norm_blocks(rows * heads as usize), arguments)
            }
            Op::GateEach { gates, out } => {
                let (gates, (out, _, stride)) =
                    (buffers[gates].on(gpu)?, buffers[out].layout(gpu)?);
                let eights = rows * stride as usize / 8;
                let arguments = GateEachArgs { gates, out, eights: eights as u64 };
                launcher.launch(delta::gate_blocks(eights), arguments)
            }
            _ => Err(op.unsupported()),
        }
    }
}

/// Starts a delta `rule` and the gated `norm` after it. A decode step does both in one kernel,
/// if the norm is of the rule's own heads.
///
/// # Safety
///
/// As for [`launch`].
pub unsafe fn launch_with_norm(scope: Scope<'_>, rule: &Op, norm: &Op) -> Result<()> {
    if let Op::DeltaRule { heads, out, .. } = *rule
        && let Op::GatedNorm { x, gates, gate, gains, epsilon } = *norm
        && (x, scope.program.vector_size(gains)) == (out, heads.value_size)
        && only_decodes(scope)
    {
        let (norm_gates, norm_gates_stride) = columns(scope, gates)?;
        let arguments = DeltaArgs {
            norm_gains: scope.vector(gains)?,
            norm_gates,
            norm_gates_stride,
            with_silu: (gate == Gate::Silu).into(),
            epsilon,
            ..rule_arguments(scope, rule)?
        };
        // SAFETY: by the caller's promise.
        return unsafe { start_rule(scope, heads, arguments) };
    }
    // SAFETY: by the caller's promise.
    unsafe { launch(scope, rule).and_then(|()| launch(scope, norm)) }
}

fn only_decodes(scope: Scope<'_>) -> bool {
    scope.sizes.decodes == scope.sizes.spans
}

/// # Safety
///
/// The arguments must be those of a checked operation with these heads.
unsafe fn start_rule(scope: Scope<'_>, heads: DeltaHeads, arguments: DeltaArgs) -> Result<()> {
    let (kernel, blocks) = match only_decodes(scope) {
        true => (Kernel::DeltaDecode, scope.sizes.spans * heads.values),
        false => (Kernel::DeltaRead, delta::read_blocks(scope.sizes.spans, heads)),
    };
    // SAFETY: by the caller's promise.
    unsafe { scope.launcher.launch_kernel(kernel, None, blocks, arguments) }
}

/// The arguments for a delta rule with no norm after it.
fn rule_arguments(scope: Scope<'_>, op: &Op) -> Result<DeltaArgs> {
    let Op::DeltaRule { qkv, gates, heads, decay, bias, state, out } = *op else {
        return Err(op.unsupported());
    };
    let (gpu, (gates, gates_stride)) = (scope.gpu(), columns(scope, gates)?);
    let (states_at, states, state_numbers) = state_part(scope, state)?;
    Ok(DeltaArgs {
        table: scope.table,
        states_at,
        qkv: scope.buffers[qkv].on(gpu)?,
        gates,
        decay: scope.vector(decay)?,
        bias: scope.vector(bias)?,
        out: scope.buffers[out].on(gpu)?,
        states,
        state_numbers,
        key_heads: heads.keys as i32,
        value_heads: heads.values as i32,
        key_size: heads.key_size as i32,
        value_size: heads.value_size as i32,
        rotates: heads.rotates.into(),
        gates_stride,
        norm_gains: 0,
        norm_gates: 0,
        norm_gates_stride: 0,
        with_silu: 0,
        epsilon: 0.0,
    })
}

/// The address of the columns in the first row, and how many numbers apart the rows lie.
fn columns(scope: Scope<'_>, Columns { of, at }: Columns) -> Result<(u64, i32)> {
    let (rows, _, stride) = scope.buffers[of].layout(scope.gpu())?;
    Ok((rows + 2 * at as u64, stride))
}

/// Where the table lists the spans' states, the address of `part` of the first state, and how
/// many numbers apart the states lie.
fn state_part(scope: Scope<'_>, part: StatePartId) -> Result<(i32, u64, u64)> {
    const CHECKED: &str = "the step has checked its states";
    let (listed_at, cache) = (scope.sizes.states_at.expect(CHECKED), scope.cache());
    let first = cache.states(scope.gpu(), scope.program.state_part(part).start)?;
    Ok((listed_at as i32, first, scope.program.state_numbers() as u64))
}
