//! The tests that every device must pass, and those that only a GPU can fail.

mod experts;

use laneway_device::{
    Bytes, Device, DeviceError, ExpertShape, Heads, Lanes, Pages, Rows, Shape, conformance,
};
use laneway_gpu::{Driver, Gpu};

use self::experts::*;

/// Makes a test of each function below, for one driver.
macro_rules! tests {
    ($driver:ty, $needs:literal) => {
        #[test]
        fn a_missing_gpu_is_an_error_that_names_the_interface() {
            super::a_missing_gpu_is_an_error_that_names_the_interface::<$driver>();
        }

        tests!($driver, $needs, conforms, every_tile_is_right);
        tests!($driver, $needs, every_tile_gives_the_same_answer, lanes_run_in_parallel);
        tests!($driver, $needs, running_out_of_memory_is_an_error_and_the_gpu_goes_on);
        tests!($driver, $needs, experts_of_every_dtype_give_the_bits_of_bf16);
        tests!($driver, $needs, experts_may_mix_dtypes, experts_take_no_more_room_than_their_file);
        tests!($driver, $needs, experts_run_in_each_way_when_they_should, conforms_in_sorted_groups);
    };
    ($driver:ty, $needs:literal, $($test:ident),+) => {$(
        #[test]
        #[ignore = $needs]
        fn $test() {
            super::$test::<$driver>();
        }
    )+};
}

mod cuda {
    tests!(laneway_cuda::CudaDriver, "needs an NVIDIA GPU, or a stand-in");
}

#[cfg(feature = "hip")]
mod hip {
    tests!(laneway_hip::HipDriver, "needs an AMD GPU, or a stand-in");
}

fn open<D: Driver>() -> Gpu<D> {
    Gpu::new(0).unwrap_or_else(|error| panic!("{error}"))
}

fn shape(width: usize, inner: usize, [query, kv, size]: [usize; 3], count: usize) -> Shape {
    let experts = Some(ExpertShape { count, per_row: 2 });
    Shape { layers: 1, width, inner, heads: Heads { query, kv, size }, experts, vocabulary: 301 }
}

fn a_missing_gpu_is_an_error_that_names_the_interface<D: Driver>() {
    let error = Gpu::<D>::new(usize::MAX).unwrap_err();
    let named =
        matches!(error, DeviceError::Unavailable { device, .. } if device == D::interface());
    assert!(named, "{error}");
}

fn conforms<D: Driver>() {
    assert!(open::<D>().info().same_answer);
    conformance::run(open::<D>);
}

/// Otherwise the suite would never have used a confined stream.
fn lanes_run_in_parallel<D: Driver>() {
    assert_eq!(open::<D>().info().lanes, Lanes::Parallel);
}

/// The suite's own shapes are too small for the larger tiles, and have few heads.
fn on_large_shapes<D: Driver>(test: impl Fn(&Gpu<D>, &Shape) + Sync) {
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
                let mut gpu = open();
                gpu.prepare(shape).unwrap();
                test(&gpu, shape);
            });
        }
    });
}

fn every_tile_is_right<D: Driver>() {
    on_large_shapes::<D>(conformance::operations);
}

fn every_tile_gives_the_same_answer<D: Driver>() {
    on_large_shapes::<D>(|gpu, shape| drop(conformance::same_answer(gpu, shape)));
}

fn running_out_of_memory_is_an_error_and_the_gpu_goes_on<D: Driver>() {
    let (mut gpu, shape) = (open::<D>(), shape(64, 64, [1, 1, 64], 2));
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
