//! Times one layer of experts of Qwen3-30B-A3B's shape, under each `ExpertMatmul` setting and in
//! the given dtypes.

use std::sync::Arc;
use std::time::Instant;

use laneway_cuda::{Cuda, CudaDriver};
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::slots::{ExpertSource, Placed};
use laneway_device::{Device, Dtype, ExpertShape, Lane, Queue, Rows};
use laneway_suite::experts::{Layer, Loaded, Section, workspace};
use serde_json::json;

use crate::Result;

const EXPERTS: ExpertShape = ExpertShape { count: 128, per_row: 8, width: 2048, inner: 768 };

/// The most rows that count as a decode step.
const DECODE_ROWS: usize = 64;

/// A decode step is timed on this many sets of rows in rotation, so that its experts don't stay in
/// the L2 cache.
const ROW_SETS: usize = 16;

/// Each timing of a read runs the layer's experts this many times.
const LAYERS: usize = 8;

/// Times a layer's experts, and prints a line for each of the comma-separated `dtypes` and
/// `heights`, and for each `ExpertMatmul`. The file of `routes` has a byte for each of each row's
/// experts.
pub fn report(routes: &str, dtypes: &str, heights: &str) -> Result<()> {
    let (routes, mut gpu) = (std::fs::read(routes)?, crate::open::<CudaDriver>()?);
    for name in dtypes.split(',') {
        let dtype = Dtype::ALL.iter().find(|it| it.name() == name).ok_or("an unknown dtype")?;
        let layer = Arc::new(Layer::new(EXPERTS, [*dtype; 3]));
        let once = Loaded::new(&mut gpu, &layer, 1)?;
        let repeated = Loaded::new(&mut gpu, &layer, LAYERS)?;
        for rows in heights.split(',') {
            let rows = rows.parse()?;
            for way in [ExpertMatmul::Auto, ExpertMatmul::Sorted, ExpertMatmul::OneByOne] {
                gpu.group_experts(way, Slack::default())?;
                // Only the read lane sends experts' matmuls to the vendor's library, so every
                // setting but `Auto` is timed on that lane.
                let decodes = rows <= DECODE_ROWS && way == ExpertMatmul::Auto;
                let lane = if decodes { Lane::Decode } else { Lane::Read };
                let before = gpu.counts();
                let seconds = time(
                    &gpu,
                    lane,
                    if rows <= DECODE_ROWS { &once } else { &repeated },
                    &routes,
                    rows,
                )?;
                let after = gpu.counts();
                let is_peered = *dtype == Dtype::Bf16 && way == ExpertMatmul::Auto && !decodes;
                let unsummed = is_peered.then(|| time_unsummed(&gpu, &layer, &once, &routes, rows));
                let line = json!({
                    "unsummed": unsummed.transpose()?,
                    "dtype": name,
                    "rows": rows,
                    "way": way.to_string(),
                    "seconds": seconds,
                    "through_scratch": after.through_scratch - before.through_scratch,
                    "batches": after.batches - before.batches,
                    "fallbacks": after.failed_batches - before.failed_batches + after.no_room - before.no_room,
                    "routed_rows": after.routed_rows - before.routed_rows,
                    "padding_rows": after.padding_rows - before.padding_rows,
                });
                println!("{line}");
            }
        }
    }
    Ok(())
}

/// The median time of one layer of experts. For a decode step, that includes its routing. For a
/// read, `layer` must run its experts [`LAYERS`] times, and the time of its one routing is left
/// out.
fn time(gpu: &Cuda, lane: Lane, layer: &Loaded<Cuda>, routes: &[u8], rows: usize) -> Result<f64> {
    let sets = if rows <= DECODE_ROWS { ROW_SETS } else { 1 };
    let mut queue = gpu.queue(lane, &layer.program, &workspace(rows))?;
    let steps = routes.chunks_exact(rows * EXPERTS.per_row).take(sets);
    let steps = steps.map(|routes| layer.inputs(gpu, &mut queue, routes));
    let mut steps = steps.collect::<laneway_device::Result<Vec<_>>>()?;
    if steps.len() < sets {
        return Err(format!("there are too few routes for {rows} rows").into());
    }
    let mut timed = |section, runs: usize| {
        median(|| {
            steps[0].begin(&mut queue)?;
            let start = Instant::now();
            (0..runs).try_for_each(|run| layer.run(&mut queue, section, &mut steps[run % sets]))?;
            Queue::<Cuda>::finish(&mut queue)?;
            Ok(start.elapsed().as_secs_f64() / runs as f64)
        })
    };
    if sets > 1 {
        return timed(Section::Experts, 3 * sets);
    }
    Ok((timed(Section::Experts, 1)? - timed(Section::Route, 1)?) / LAYERS as f64)
}

/// The median time of a read's two matmuls with their gather and gate, but without adding up each
/// row's results. Only an expert cache's queue can leave that sum out.
fn time_unsummed(
    gpu: &Cuda,
    layer: &Arc<Layer>,
    loaded: &Loaded<Cuda>,
    routes: &[u8],
    rows: usize,
) -> Result<f64> {
    let (device, shape) = (gpu.slots().ok_or("no expert cache")?, layer.shape);
    let (size, room) = (device.slot_size(shape, layer.dtypes(0)), device.row_room(&loaded.program));
    let count = EXPERTS.count as u32;
    let slots = count + (room.fixed.0 + room.per_row.0 * rows as u64).div_ceil(size.0) as u32;
    let (slab, stored) = (device.slab(slots, size)?, device.store(shape, layer.clone())?);
    let window: Vec<_> = (0..count).map(|expert| Placed { expert, slot: expert }).collect();

    let mut queue = device.slot_queue(Lane::Read, &loaded.program, &workspace(rows))?;
    let cache = Queue::<Cuda>::slots(&mut queue)?;
    let _buffers = cache.borrow(&slab, count..slots, Rows::of(rows))?;
    window.iter().try_for_each(|&placed| cache.fetch(&stored, &slab, placed))?;
    cache.settle()?;
    let mut step = loaded.inputs(gpu, &mut queue, &routes[..rows * EXPERTS.per_row])?;
    median(|| {
        step.begin(&mut queue)?;
        loaded.run(&mut queue, Section::Route, &mut step)?;
        let (start, cache) = (Instant::now(), Queue::<Cuda>::slots(&mut queue)?);
        (0..LAYERS)
            .try_for_each(|_| cache.run(&step.buffers[loaded.x], &stored, &slab, &window))?;
        Queue::<Cuda>::finish(&mut queue)?;
        Ok(start.elapsed().as_secs_f64() / LAYERS as f64)
    })
}

fn median(round: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut rounds = std::iter::repeat_with(round).take(7).collect::<Result<Vec<_>>>()?;
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[rounds.len() / 2])
}
