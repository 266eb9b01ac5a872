//! The tests that every device must pass, and those that only a GPU can fail.

mod architectures;
mod attention;
mod delta;
mod experts;
mod host;
mod hybrid_models;
mod sampling;
mod scoring;

use laneway_device::conformance::{self, Shape};
use laneway_device::{
    Batch, Bytes, Device, DeviceError, ExpertShape, Heads, Lane, Lanes, Op, Pages, ProgramBuilder,
    Queue, Rows, Tokens, Weights, Workspace,
};
use laneway_gpu::driver::Dialect;
use laneway_gpu::{Driver, Gpu};

use self::architectures::*;
use self::attention::*;
use self::delta::*;
use self::experts::*;
use self::host::*;
use self::hybrid_models::*;
use self::sampling::*;
use self::scoring::*;

/// Makes a test of each function below, for one driver.
macro_rules! tests {
    ($driver:ty, $needs:literal) => {
        #[test]
        fn a_missing_gpu_is_an_error_that_names_the_interface() {
            super::a_missing_gpu_is_an_error_that_names_the_interface::<$driver>();
        }

        tests!($driver, $needs, conforms, every_tile_is_right);
        tests!($driver, $needs, every_tile_gives_the_same_answer, lanes_run_in_parallel);
        tests!($driver, $needs, graphs_give_the_same_answer, graphs_run_each_launch_once);
        tests!($driver, $needs, every_architecture_agrees_with_the_cpu, real_heads_and_experts_are_right);
        tests!($driver, $needs, delta_heads_of_odd_sizes_are_right, real_delta_nets_are_right);
        tests!($driver, $needs, delta_nets_without_kernels_are_refused_by_name, hundreds_of_experts_are_right);
        tests!($driver, $needs, the_card_draws_the_samplers_tokens, the_card_draws_from_a_real_vocabulary);
        tests!($driver, $needs, attention_and_streams_take_every_realistic_shape);
        tests!($driver, $needs, long_attention_agrees_with_the_cpu);
        tests!($driver, $needs, real_long_attention_agrees_with_the_cpu_on_any_card);
        tests!($driver, $needs, hybrid_models_agree_with_transformers);
        tests!($driver, $needs, hybrid_models_see_pictures_as_transformers_does);
        tests!($driver, $needs, hybrid_answers_about_pictures_keep_their_bits);
        tests!($driver, $needs, qwen3_5_moe_keeps_its_bits, qwen4_exp_keeps_its_bits);
        tests!($driver, $needs, a_seeded_answer_is_the_same_whoever_draws_it);
        tests!($driver, $needs, a_prompts_scores_are_those_of_its_own_logits);
        tests!($driver, $needs, older_and_smaller_cards_are_right_and_give_the_same_bits);
        tests!($driver, $needs, running_out_of_memory_is_an_error_and_the_gpu_goes_on);
        tests!($driver, $needs, experts_of_every_dtype_give_the_bits_of_bf16);
        tests!($driver, $needs, the_hosts_cores_take_a_share_of_the_misses);
        tests!($driver, $needs, a_loader_keeps_the_same_answer_unless_told_not_to);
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
    let experts = Some(ExpertShape { count, per_row: 2, width, inner });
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
    for check in conformance::report(|| Ok(open::<D>())) {
        assert_eq!(check.outcome, conformance::Outcome::Passed, "{}", check.name);
    }
}

/// If the lanes were not parallel, the conformance suite would never have used a GPU stream that is
/// confined to part of the GPU.
fn lanes_run_in_parallel<D: Driver>() {
    assert_eq!(open::<D>().info().lanes, Lanes::Parallel);
}

/// The conformance suite's own model shapes have few heads, and are too small to use the kernels'
/// larger tiles.
fn on_large_shapes<D: Driver>(test: impl Fn(&mut Gpu<D>, &Shape) + Sync) {
    let shapes = [
        shape(130, 2900, [20, 1, 64], 3),
        shape(5700, 40, [2, 1, 64], 3),
        shape(70, 1000, [10, 2, 128], 9),
        shape(1800, 9, [1, 1, 64], 67),
    ];
    // Each shape gets its own thread, since computing the reference results takes seconds.
    std::thread::scope(|scope| {
        for shape in &shapes {
            scope.spawn(|| test(&mut open(), shape));
        }
    });
}

fn every_operation_is_right<D: Driver>(gpu: &mut Gpu<D>, shape: &Shape) {
    let skipped = conformance::operations(gpu, shape);
    assert!(skipped.is_empty(), "{skipped:?} were skipped on {shape:?}");
}

/// Qwen2 and Qwen2.5 have 7, 6 or 5 query heads for each KV head, and Qwen1.5-MoE has 60 experts.
fn real_heads_and_experts_are_right<D: Driver>() {
    for heads in [[14, 2, 64], [12, 2, 128], [10, 2, 128]] {
        let (mut gpu, shape) = (open::<D>(), shape(64, 40, heads, 60));
        let shape =
            Shape { experts: shape.experts.map(|it| ExpertShape { per_row: 4, ..it }), ..shape };
        every_operation_is_right(&mut gpu, &shape);
        conformance::same_answer(&mut gpu, &shape);
    }
}

/// Routing keeps more scores in each lane as the experts grow in number, and a thin matmul looks for
/// its tile among 256 experts at a time.
fn hundreds_of_experts_are_right<D: Driver>() {
    for (count, per_row) in [(256, 8), (512, 10), (700, 2)] {
        let shape = shape(64, 8, [1, 1, 64], count);
        let experts = shape.experts.map(|it| ExpertShape { per_row, ..it });
        every_operation_is_right(&mut open::<D>(), &Shape { experts, ..shape });
    }
}

fn every_tile_is_right<D: Driver>() {
    on_large_shapes::<D>(every_operation_is_right);
}

fn every_tile_gives_the_same_answer<D: Driver>() {
    on_large_shapes::<D>(|gpu, shape| drop(conformance::same_answer(gpu, shape)));
}

/// The conformance suite's own models have too few layers to make enough kernel launches for a CUDA
/// graph, so this test uses more layers.
fn graphs_give_the_same_answer<D: Driver>() {
    let (mut gpu, shape) = (open::<D>(), Shape { layers: 5, ..shape(64, 64, [1, 1, 64], 3) });
    conformance::same_answer(&mut gpu, &shape);
}

/// Successive steps repeat their kernel launches, change them, and launch more than the queue's
/// graphs hold. Each step also drops weights that a launch still needs while it waits for its graph
/// to fill.
fn graphs_run_each_launch_once<D: Driver>() {
    // Section 0 adds a bias. Section 1 never runs: its many operations are there only so that the
    // queue makes three CUDA graphs.
    let (mut gpu, mut it) = (open::<D>(), ProgramBuilder::default());
    let (sum, bias) = (it.hidden(64), it.vector(64));
    for ops in [1, 103] {
        (0..ops).for_each(|_| it.push(Op::BiasAdd { bias, sum }));
        it.end_section();
    }
    let program = it.build().unwrap();
    gpu.prepare(&program).unwrap();
    let weights = |number: f32| {
        let mut weights = Weights::<Gpu<D>>::new(&program);
        weights.load_vector(&gpu, bias, &[number; 64]).unwrap();
        weights
    };
    let workspace = Workspace { rows: Rows(2), spans: 1, context: Tokens(64), table_words: 16 };
    let queue: &mut dyn Queue<Gpu<D>> = &mut gpu.queue(Lane::Decode, &program, &workspace).unwrap();
    let (mut buffers, one) = (program.buffers(&gpu, Rows(2)).unwrap(), weights(1.0));
    let (mut batch, mut slot) = (Batch::default(), gpu.pinned(Bytes(4 * 128)).unwrap());
    let (mut found, mut wanted) = ([0.0; 128], [0.0; 128]);
    for (rows, launches) in [(1, 70), (1, 70), (2, 70), (2, 31), (1, 5), (1, 200), (2, 63)] {
        let last = weights(1000.0);
        batch.reset(1);
        batch.push(0, rows, [0], false);
        queue.begin(&batch, false).unwrap();
        for weights in std::iter::repeat_n(&one, launches).chain([&last]) {
            queue.run(&program, 0..1, weights, &mut buffers, None).unwrap();
        }
        drop(last);
        let _in_its_place = weights(f32::NAN);
        wanted[..64 * rows as usize].iter_mut().for_each(|sum| *sum += launches as f32 + 1000.0);
        queue.finish().unwrap();
        queue.download_rows(&mut slot, &buffers[sum], 0, &mut found).unwrap();
        assert_eq!(found, wanted, "{launches} launches");
    }
}

/// The GPU poses as one with few multiprocessors, so that even small shapes get the matmul's
/// largest tiles, and a thread block computes several tiles.
fn older_and_smaller_cards_are_right_and_give_the_same_bits<D: Driver>() {
    let bits = |shape: &Shape, multiprocessors: usize, older: bool| {
        let mut gpu = Gpu::<D>::posing(0, |card| {
            card.multiprocessors = multiprocessors;
            if older && card.dialect == Dialect::Hopper {
                card.dialect = Dialect::Nvidia;
            }
        })
        .unwrap();
        every_operation_is_right(&mut gpu, shape);
        conformance::same_answer(&mut gpu, shape)
    };
    for shape in [shape(450, 200, [3, 1, 64], 3), shape(130, 70, [2, 1, 128], 35)] {
        let cards = [(2, true), (2, false), (7, false)];
        let [older, others @ ..] = std::thread::scope(|scope| {
            let runs = cards.map(|(count, older)| scope.spawn(move || bits(&shape, count, older)));
            runs.map(|run| run.join().unwrap())
        });
        assert!(others.iter().all(|bits| *bits == older), "the bits differ on {shape:?}");
    }
}

fn running_out_of_memory_is_an_error_and_the_gpu_goes_on<D: Driver>() {
    let (mut gpu, shape) = (open::<D>(), shape(64, 64, [1, 1, 64], 2));
    let before = gpu.allocations();
    for error in [
        gpu.hidden(Rows(1 << 28), 1 << 10).unwrap_err(),
        gpu.operand(Rows::MAX, usize::MAX).unwrap_err(),
        gpu.cache(laneway_device::CacheSize::paged(shape.kv(), Pages::MAX)).unwrap_err(),
        gpu.pinned(Bytes::MAX).unwrap_err(),
    ] {
        assert!(matches!(error, DeviceError::OutOfMemory { .. }), "{error}");
    }
    assert_eq!(gpu.allocations(), before);
    every_operation_is_right(&mut gpu, &shape);
}
