//! Checks that a device refuses steps whose states or coordinates would send a kernel astray.

use super::HybridShape;
use crate::conformance::allocations::failed;
use crate::conformance::case::{Case, SpanSpec};
use crate::conformance::harness::{Harness, STATES};
use crate::conformance::outcome::Verdict;
use crate::conformance::refusals::refused;
use crate::{CacheSize, Device, Op, Pages, Queue, Result};

/// Runs the first section with another `cache` than the case's own.
fn run_with<D: Device>(
    case: &mut Case<D>,
    spans: &[SpanSpec],
    cache: Option<&D::Cache>,
) -> Result<Vec<f32>> {
    case.in_step(spans, &[], |Case { loaded, queue, buffers, .. }| {
        queue.run(&loaded.program, 0..1, &loaded.weights, buffers, cache)
    })
}

pub fn states<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    let ([taps, dilation], width, past) = (shape.convolution, shape.width, STATES as u32);
    let ([x, out], (weights, _)) =
        ([(); 2].map(|()| harness.operand(0, width).0), harness.vector(taps * width, 1.0));
    let state = harness.builder.state_part((taps - 1) * dilation * width);
    harness.builder.section([Op::Convolve { x, weights, taps, dilation, state, out }]);
    let mut case = harness.load()?;

    // Each span has positions 4 and 5.
    let bare = SpanSpec { position: 4, ..harness.span(2) };
    let span =
        |from, to, snapshots: &[[u32; 2]]| bare.clone().with_states(Some(from), to, snapshots);
    for (what, spans) in [
        ("a step with no states", vec![bare.clone()]),
        ("reading a state past the pool", vec![span(past, 0, &[])]),
        ("writing a state past the pool", vec![span(0, past, &[])]),
        ("reading the last state of all", vec![span(u32::MAX, 0, &[])]),
        ("writing the last state of all", vec![span(0, u32::MAX, &[])]),
        ("a snapshot past the pool", vec![span(0, 0, &[[5, past]])]),
        ("two spans that write one state", vec![span(0, 2, &[]), span(1, 2, &[])]),
        ("two snapshots in one state", vec![span(0, 0, &[[5, 2]]), span(1, 1, &[[6, 2]])]),
        ("a snapshot in the span's own state", vec![span(0, 1, &[[5, 1]])]),
        ("a snapshot over the state that is read", vec![span(0, 1, &[[5, 0]])]),
        ("reading a state that another span writes", vec![span(0, 0, &[]), span(0, 1, &[])]),
        ("a snapshot at a span's start", vec![span(0, 0, &[[4, 1]])]),
        ("a snapshot past a span's end", vec![span(0, 0, &[[7, 1]])]),
        ("snapshots out of order", vec![span(0, 0, &[[6, 1], [5, 2]])]),
    ] {
        refused(what, case.step(&spans, 0))?;
    }

    let (sound, size) =
        ([span(0, 1, &[[5, 2], [6, 3]])], case.loaded.program.cache_size(Pages(0), STATES));
    let other =
        harness.device.cache(CacheSize { state_numbers: 2 * size.state_numbers, ..size })?;
    refused("states with no cache", run_with(&mut case, &sound, None))?;
    refused("states of another size", run_with(&mut case, &sound, Some(&other)))?;
    for states in [1 << 50, usize::MAX] {
        failed("a huge pool of states", harness.device.cache(CacheSize { states, ..size }))?;
    }
    Ok(case.step(&sound, 0).map(drop)?)
}

pub fn coordinates<D: Device>(harness: &mut Harness<D>, shape: &HybridShape) -> Verdict {
    let (heads, axes) = (shape.heads, HybridShape { has_axes: true, ..*shape }.axes());
    let (qkv, frequencies) =
        (harness.operand(0, heads.qkv_width()).0, harness.vector_of(shape.rope()));
    harness.builder.section([Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer: 0 }]);
    let (mut case, bare) = (harness.load()?, harness.span(2));
    let placed = [harness.placed(bare.clone(), axes)];
    case.step(&placed, 0)?;
    // The last step's coordinates must not stand in for the missing ones.
    refused("rope with axes and no coordinates", case.step(&[bare], 0))?;
    Ok(case.step(&placed, 0).map(drop)?)
}
