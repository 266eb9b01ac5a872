//! Times one layer of experts of Qwen3-30B-A3B's shape, in each way and in some dtypes.

use std::sync::Arc;
use std::time::Instant;

use laneway_cuda::{Cuda, CudaDriver};
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::slots::{ExpertSource, Placed};
use laneway_device::{Device, Dtype, ExpertShape, Lane, Queue, Rows, Shape};
use laneway_gpu::Experts;
use laneway_suite::experts::{Inputs, Layer, workspace};
use serde_json::json;

use crate::Result;

const EXPERTS: ExpertShape = ExpertShape { count: 128, per_row: 8 };

/// The most rows that count as a decode step.
const DECODE_ROWS: usize = 64;

/// A decode step is timed on so many different rows in turn, lest its experts stay in the L2 cache.
const TURNS: usize = 16;

/// A read is timed on so many layers in a round.
const LAYERS: usize = 8;

/// Prints a line for each of the comma-separated `dtypes` and `heights`, and for each way. The file
/// of `routes` has a byte for each of each row's experts.
pub fn report(routes: &str, dtypes: &str, heights: &str) -> Result<()> {
    let (routes, mut gpu) = (std::fs::read(routes)?, crate::open::<CudaDriver>()?);
    for name in dtypes.split(',') {
        let dtype = Dtype::ALL.iter().find(|it| it.name() == name).ok_or("an unknown dtype")?;
        let layer = Arc::new(Layer::new(2048, 768, EXPERTS, [*dtype; 3]));
        gpu.prepare(&layer.shape)?;
        let experts = gpu.experts(&layer.tensors())?;
        for rows in heights.split(',') {
            let rows = rows.parse()?;
            for way in [ExpertMatmul::Auto, ExpertMatmul::Sorted, ExpertMatmul::OneByOne] {
                gpu.group_experts(way, Slack::default())?;
                // A library takes only the read lane's experts.
                let decodes = rows <= DECODE_ROWS && way == ExpertMatmul::Auto;
                let lane = if decodes { Lane::Decode } else { Lane::Read };
                let before = gpu.counts();
                let seconds = time(&gpu, lane, &layer.shape, &experts, &routes, rows)?;
                let after = gpu.counts();
                let is_peered = *dtype == Dtype::Bf16 && way == ExpertMatmul::Auto && !decodes;
                let unsummed = is_peered.then(|| time_unsummed(&gpu, &layer, &routes, rows));
                let line = json!({
                    "unsummed": unsummed.transpose()?,
                    "dtype": name,
                    "rows": rows,
                    "way": way.to_string(),
                    "seconds": seconds,
                    "through_ring": after.through_ring - before.through_ring,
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

/// The median time of a layer. For a decode step, that includes its routing.
fn time(
    gpu: &Cuda,
    lane: Lane,
    shape: &Shape,
    experts: &Experts,
    routes: &[u8],
    rows: usize,
) -> Result<f64> {
    let (turns, layers) = if rows <= DECODE_ROWS { (TURNS, 3 * TURNS) } else { (1, LAYERS) };
    let mut queue = Inputs::queue(gpu, lane, shape, rows)?;
    let steps = routes.chunks_exact(rows * EXPERTS.per_row).take(turns);
    let steps = steps.map(|routes| Inputs::new(gpu, &mut queue, shape, routes));
    let mut steps = steps.collect::<laneway_device::Result<Vec<_>>>()?;
    if steps.len() < turns {
        return Err(format!("there are too few routes for {rows} rows").into());
    }
    median(|| {
        steps[0].begin(&mut queue)?;
        if turns == 1 {
            steps[0].route(&mut queue)?;
        }
        let start = Instant::now();
        for layer in 0..layers {
            let step = &mut steps[layer % turns];
            if turns > 1 {
                step.route(&mut queue)?;
            }
            step.follow(&mut queue, experts)?;
        }
        Queue::<Cuda>::finish(&mut queue)?;
        Ok(start.elapsed().as_secs_f64() / layers as f64)
    })
}

/// That of a read's two matmuls with their gather and gate, but without the sum of each row's
/// results. Only an expert cache's queue runs the two apart.
fn time_unsummed(gpu: &Cuda, layer: &Arc<Layer>, routes: &[u8], rows: usize) -> Result<f64> {
    let (device, shape) = (gpu.slots().ok_or("no expert cache")?, &layer.shape);
    let (size, room) = (device.slot_size(shape, layer.dtypes(0)), device.row_room(shape));
    let count = EXPERTS.count as u32;
    let slots = count + (room.fixed.0 + room.per_row.0 * rows as u64).div_ceil(size.0) as u32;
    let (slab, stored) = (device.slab(slots, size)?, device.store(shape, layer.clone())?);
    let window: Vec<_> = (0..count).map(|expert| Placed { expert, slot: expert }).collect();

    let mut queue = device.slot_queue(Lane::Read, shape, &workspace(rows))?;
    let cache = Queue::<Cuda>::slots(&mut queue)?;
    let _buffers = cache.borrow(&slab, count..slots, Rows::of(rows))?;
    window.iter().try_for_each(|&placed| cache.fetch(&stored, &slab, placed))?;
    cache.settle()?;
    let step = Inputs::new(gpu, &mut queue, shape, &routes[..rows * EXPERTS.per_row])?;
    median(|| {
        step.begin(&mut queue)?;
        step.route(&mut queue)?;
        let (start, cache) = (Instant::now(), Queue::<Cuda>::slots(&mut queue)?);
        (0..LAYERS).try_for_each(|_| cache.run(&step.x, &stored, &slab, &window))?;
        Queue::<Cuda>::finish(&mut queue)?;
        Ok(start.elapsed().as_secs_f64() / LAYERS as f64)
    })
}

fn median(round: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut rounds = std::iter::repeat_with(round).take(7).collect::<Result<Vec<_>>>()?;
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[rounds.len() / 2])
}
