//! Checks how pictures' rows are uploaded through the ring, on any device that gives the same answer.

use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use laneway_core::plan::uploads::{self, RING_SLOTS, Upload};
use laneway_core::{Bytes, Event, Lane, Request, Rows, Step, Tokens, View};
use laneway_device::Device;
use laneway_engine::Backend;
use laneway_models::{Limits, Model};
use serde_json::json;

use crate::pictures::{self, answer, noise, request, serve, tile, unwatched};
use crate::tiny;

/// The model's width. A picture's row of this many f32s is 10,240 bytes.
const WIDTH: usize = 2560;

/// Enough rows for two full uploads and part of a third.
const ROWS: usize = 900;

/// Reads a prompt with pictures on `device`, alone and beside streams. One picture is given as
/// encoded rows, and two as tiles of pixels. Returns a summary to print.
///
/// # Panics
///
/// If the rows are split into more uploads than needed, any row is lost on its way, or the read
/// allocates device memory.
pub fn check<D: Device>(device: D) -> String {
    let model = model(device);
    let limits = Limits::default().slots(5).pool(Tokens(1 << 17)).max_rows(Rows(1024));
    let backend = || model.backend(limits).expect("a back end");
    let (first, allocations) = (backend(), || model.device().allocations());
    let capabilities = first.capabilities();
    let tiles = [tile(&first, 905, 1), tile(&first, 925, 2)];
    let prompt = |numbers: &[f32], hash| {
        request(950, [pictures::rows(3, numbers, WIDTH, hash)].into_iter().chain(tiles.clone()))
    };
    let numbers: Vec<_> =
        noise(0).take(ROWS * WIDTH).map(|it| f32::from(it) / 1e3 - 0.13).collect();
    let sent = |steps: &[Step]| -> Vec<Upload> {
        steps.iter().flat_map(|step| uploads::of(step, &capabilities, 0)).collect()
    };
    let runs = |steps: &[Step]| -> Vec<u32> {
        let runs = sent(steps).into_iter().filter_map(|upload| match upload {
            Upload::Picture { positions, .. } => Some((positions.end - positions.start).0),
            _ => None,
        });
        runs.collect()
    };

    let (slot, unreserved) = (Arc::new(Mutex::new(Bytes::ZERO)), allocations());
    let reserved = slot.clone();
    let watch = move |view: &View, event: &Event<'_>| {
        if matches!(event, Event::Reserved) {
            *reserved.lock().expect("no panic") = view.ring()[0];
        }
    };
    let whole = prompt(&numbers, 0);
    let (alone, steps) = serve(first, "strata", watch, async |it| answer(it, whole.clone()).await);
    let (full_runs, slot) = (runs(&steps), *slot.lock().expect("no panic"));
    assert_eq!(full_runs, [409, 409, 82, 16, 16], "the rows of each run");
    assert_eq!(slot, Bytes(409 * 10_240), "a slot of the ring");
    assert_eq!(allocations() - unreserved, 2 * RING_SLOTS as u64, "one ring for each lane");
    let pixels = sent(&steps).into_iter().filter(|upload| matches!(upload, Upload::Pixels(_)));
    let pixels: Bytes = pixels.map(|upload| upload.size(&capabilities)).sum();
    assert_eq!(pixels, Bytes(2 * 32 * 32 * 3), "the pixels that go up the ring");

    // Change only the picture's last row. The answer must change, or the last upload was lost.
    let mut changed = numbers.clone();
    changed[(ROWS - 1) * WIDTH..].iter_mut().for_each(|number| *number = -*number);
    let ((uncut, other), steps) = serve(backend(), "chunk_limit(300)", unwatched, async |engine| {
        (answer(engine, whole.clone()).await, answer(engine, prompt(&changed, 9)).await)
    });
    assert!(runs(&steps).iter().all(|&rows| rows <= 300));
    assert_eq!(uncut, alone, "cutting rows into runs changed the answer");
    assert_ne!(other, alone, "the answer doesn't depend on the rows");

    let ((beside, during), steps) = serve(backend(), "default", unwatched, async |engine| {
        let stream = |id| engine.submit(Request::new([id]).max_tokens(Tokens(30_000)));
        let streams = try_join_all((0..4).map(|id| stream(id).expect("it fits"))).await;
        let before = allocations();
        let answer = answer(engine, whole.clone()).await;
        drop(streams.expect("they are read"));
        (answer, allocations() - before)
    });
    let reads: Vec<_> = steps.iter().filter(|it| it.lane == Lane::Read).collect();
    let reads: Vec<_> = reads.into_iter().filter(|it| it.pieces[0].id.0 == 4).collect();
    let has_streams = |step: &&Step| step.beside || step.pieces.iter().any(|piece| piece.decodes);
    assert!(!reads.is_empty() && reads.iter().all(has_streams), "the streams had ended");
    assert_eq!(during, 0, "allocations during the first read of pictures beside streams");
    assert_eq!(beside, alone, "the streams changed the answer");

    let ring = Bytes(slot.0 * RING_SLOTS as u64);
    format!(
        "runs of {full_runs:?} rows, a ring of {ring}, {during} allocations in {} steps beside streams",
        reads.len()
    )
}

fn model<D: Device>(device: D) -> Model<D> {
    let config = json!({
        "model_type": "idefics3", "scale_factor": 2,
        "text_config": {
            "vocab_size": 200, "num_hidden_layers": 1, "hidden_size": WIDTH, "head_dim": 64,
            "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1,
            "max_position_embeddings": 32_768,
        },
        "vision_config": {
            "image_size": 32, "patch_size": 4, "num_hidden_layers": 2, "hidden_size": 64,
            "intermediate_size": 96, "num_attention_heads": 1,
        },
    });
    Model::load(device, &tiny::checkpoint(&config, 1), |_| {}).expect("a model")
}
