//! The tests that every device must pass, and those that only a GPU can fail.

use laneway_cuda::Cuda;
use laneway_device::{
    Bytes, Device, DeviceError, ExpertShape, Heads, Pages, Rows, Shape, conformance,
};

fn open(exact: bool) -> Cuda {
    Cuda::new(0, exact).unwrap_or_else(|error| panic!("{error}"))
}

fn shape(width: usize, inner: usize, [query, kv, size]: [usize; 3], count: usize) -> Shape {
    let experts = Some(ExpertShape { count, per_row: 2 });
    Shape { layers: 1, width, inner, heads: Heads { query, kv, size }, experts, vocabulary: 301 }
}

#[test]
fn a_missing_gpu_is_an_error_that_names_cuda() {
    let error = Cuda::new(usize::MAX, false).unwrap_err();
    assert!(matches!(error, DeviceError::Unavailable { device: "CUDA", .. }), "{error}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn conforms() {
    conformance::run(|| open(false));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn conforms_in_exact_mode() {
    assert!(open(true).info().same_answer);
    conformance::run(|| open(true));
}

/// The suite's own shapes are too small for the larger tiles, and have few heads.
fn on_large_shapes(test: impl Fn(&Cuda, &Shape) + Sync) {
    let shapes = [
        shape(130, 2900, [20, 1, 64], 3),
        shape(5700, 40, [2, 1, 64], 3),
        shape(70, 1000, [10, 2, 128], 9),
        shape(1800, 9, [1, 1, 64], 67),
    ];
    // Each has a thread, since the references take seconds.
    std::thread::scope(|scope| {
        for shape in &shapes {
            scope.spawn(|| {
                let mut gpu = open(true);
                gpu.prepare(shape).unwrap();
                test(&gpu, shape);
            });
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_tile_is_right() {
    on_large_shapes(conformance::operations);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_tile_gives_the_same_answer() {
    on_large_shapes(|gpu, shape| drop(conformance::same_answer(gpu, shape)));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn running_out_of_memory_is_an_error_and_the_gpu_goes_on() {
    let (mut gpu, shape) = (open(false), shape(64, 64, [1, 1, 64], 2));
    let before = gpu.allocations();
    for error in [
        gpu.hidden(Rows(1 << 28), 1 << 10).unwrap_err(),
        gpu.operand(Rows::MAX, usize::MAX).unwrap_err(),
        gpu.cache(&shape, Pages::MAX).unwrap_err(),
        gpu.pinned(Bytes::MAX).unwrap_err(),
    ] {
        assert!(matches!(error, DeviceError::OutOfMemory { .. }), "{error}");
    }
    assert_eq!(gpu.allocations(), before);
    gpu.prepare(&shape).unwrap();
    conformance::operations(&gpu, &shape);
}
