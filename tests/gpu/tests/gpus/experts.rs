//! Tests that quantised weights give the same bits as those weights widened to bf16, and that each
//! way to run the experts' matmuls is used when it should be.

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Counts, Device, DeviceError, Dtype, ExpertShape, Guards, Lane, Queue, conformance,
};
use laneway_gpu::{Driver, Gpu};
use laneway_suite::experts::{Layer, Loaded, Section, workspace};

use crate::open;

/// Takes the rows that have these `routes` through `layer`. For each row, it returns the sum of its
/// experts' results, and then the row's product with a dense matrix, which is made of one expert's
/// gate and up matrices.
fn run<D: Driver>(gpu: &mut Gpu<D>, lane: Lane, layer: &Layer, routes: &[u8]) -> Vec<f32> {
    let (shape, guards) = (&layer.shape, Guards::default());
    gpu.guard(guards.clone());
    let sums = (|| {
        let loaded = Loaded::new(gpu, layer, 1)?;
        let mut queue = gpu.queue(lane, &loaded.program, &workspace(routes.len()))?;
        let mut inputs = loaded.inputs(gpu, &mut queue, routes)?;
        let allocations = gpu.allocations();
        inputs.begin(&mut queue)?;
        loaded.run(&mut queue, Section::Experts, &mut inputs)?;
        loaded.run(&mut queue, Section::Dense, &mut inputs)?;
        Queue::<Gpu<D>>::finish(&mut queue)?;
        assert_eq!(gpu.allocations(), allocations);
        let sums = inputs.read(&mut queue, loaded.sum)?;
        let products = inputs.read(&mut queue, loaded.products)?;
        let rows = sums.chunks(shape.width).zip(products.chunks(2 * shape.inner));
        Ok::<_, DeviceError>(rows.flat_map(|(sum, products)| [sum, products].concat()).collect())
    })();
    assert_eq!(guards.take_fault(), None);
    sums.unwrap()
}

fn same_bits(found: &[f32], wanted: &[f32]) -> bool {
    found.iter().zip(wanted).all(|(a, b)| a.is_finite() && a.to_bits() == b.to_bits())
}

/// Checks that quantised experts give exactly the results of their bf16 equivalents. A tall read
/// first dequantises the weights into scratch memory, and shorter steps dequantise them inside the
/// matmul.
fn gives_the_bits_of_bf16<D: Driver>(dtypes: [Dtype; 3]) {
    // Dtypes with blocks of 32 allow widths that aren't multiples of 256, so these widths test a
    // row whose last stretch of 256 columns is incomplete.
    let (width, inner) =
        if dtypes.iter().all(|it| it.block() <= 32) { (288, 96) } else { (512, 256) };
    let layer = Layer::new(ExpertShape { count: 2, per_row: 1, width, inner }, dtypes);
    let (mut gpu, routes) = (open::<D>(), [1, 1, 0].repeat(86));
    let wanted = run(&mut gpu, Lane::Read, &layer.widened(), &routes);
    for (lane, rows) in [(Lane::Read, 258), (Lane::Read, 55), (Lane::Decode, 14)] {
        let found = run(&mut gpu, lane, &layer, &routes[..rows]);
        assert!(same_bits(&found, &wanted), "{dtypes:?}, {rows} rows");
    }

    let [gate, up, down] = dtypes.map(Dtype::is_quantised);
    let Counts { grouped, through_scratch, .. } = gpu.counts();
    assert_eq!((grouped, through_scratch), (8, u64::from(gate && up) + u64::from(down)));
}

pub fn experts_of_every_dtype_give_the_bits_of_bf16<D: Driver>() {
    let quantised: Vec<_> = Dtype::ALL.iter().copied().filter(|it| it.is_quantised()).collect();
    // The dtypes are spread over several threads, because each dtype's kernels must be compiled
    // first.
    std::thread::scope(|scope| {
        for some in quantised.chunks(5) {
            scope.spawn(move || some.iter().for_each(|&it| gives_the_bits_of_bf16::<D>([it; 3])));
        }
    });
}

pub fn experts_may_mix_dtypes<D: Driver>() {
    use Dtype::{Bf16, F16, Iq3S, Q4K, Q5_0, Q8_0};
    for dtypes in [[Iq3S, Q5_0, Q4K], [Q8_0, Q8_0, F16], [Q8_0, Bf16, Q8_0]] {
        gives_the_bits_of_bf16::<D>(dtypes);
    }
}

pub fn experts_take_no_more_room_than_their_file<D: Driver>() {
    let gpu = open::<D>();
    let shape = ExpertShape { count: 1, per_row: 1, width: 512, inner: 256 };
    for &dtype in Dtype::ALL {
        let size = gpu.slots().unwrap().slot_size(shape, [dtype; 3]);
        let kept = if dtype.is_quantised() { dtype } else { Dtype::Bf16 };
        assert_eq!(gpu.room_for(dtype, 3 * 512 * 256), size, "{dtype}");
        assert_eq!(Some(size.0), kept.size_of(3 * 512 * 256), "{dtype}");
    }
}

pub fn experts_run_in_each_way_when_they_should<D: Driver>() {
    use ExpertMatmul::{OneByOne, Sorted};
    const ROUTED: usize = 5040;
    // Expert `n` gets `8 * n` rows, so the groups are 16 experts of 280 rows, 16 of 152, and 3 of
    // 24.
    let routes: Vec<u8> = (1..36).flat_map(|first| first..36).cycle().take(ROUTED).collect();
    let (singles, padding) = (2 * 35, 16 * 280 + 16 * 152 + 3 * 24 - ROUTED as u64);
    let has_library = D::open(0).unwrap().0.blas().is_ok();
    let (batched, fallen) = ([6, 0, 0, 0, padding], [0, 6, singles, 0, padding]);

    for dtype in [Dtype::Bf16, Dtype::Q8_0] {
        let layer =
            Layer::new(ExpertShape { count: 36, per_row: 1, width: 64, inner: 32 }, [dtype; 3]);
        let wanted = run(&mut open::<D>(), Lane::Read, &layer.widened(), &routes);
        let mut gpu = open::<D>();
        assert!(same_bits(&run(&mut gpu, Lane::Read, &layer, &routes), &wanted));
        assert_eq!(gpu.counts().through_scratch, 2 * u64::from(dtype.is_quantised()));
        let largest = wanted.iter().copied().fold(0.0, f32::max);

        // Sorted groups need padding of 38.6% of the routed rows here, so a slack of 39% is enough
        // and 38% is not.
        for (mut gpu, way, slack, path) in [
            (open::<D>(), OneByOne, 0, [0, 0, singles, 0, 0]),
            (open(), Sorted, 39, if has_library { batched } else { fallen }),
            (open(), Sorted, 38, [0, 0, singles, 1, 0]),
            (open().failing_batches(), Sorted, 39, fallen),
        ] {
            gpu.group_experts(way, Slack(slack)).unwrap();
            assert!(!gpu.info().same_answer);
            let found = run(&mut gpu, Lane::Read, &layer, &routes);
            let it = gpu.counts();
            let counts = [it.batches, it.failed_batches, it.singles, it.no_room, it.padding_rows];
            assert_eq!(
                (counts, it.routed_rows, it.grouped),
                (path, ROUTED as u64, 0),
                "{way}, {slack}%"
            );
            // The vendor's BLAS library sums in another order, which can move a result to the next
            // bf16.
            let close = found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= largest / 256.0);
            assert!(close, "{dtype}, {way}, {slack}%");
        }
    }
}

/// Runs the conformance suite with experts in sorted groups. The suite includes the windows of an
/// expert cache, and reads on a GPU stream that is confined to part of the GPU.
pub fn conforms_in_sorted_groups<D: Driver>() {
    conformance::run(|| {
        let mut gpu = open::<D>();
        gpu.group_experts(ExpertMatmul::Sorted, Slack::default()).unwrap();
        gpu
    });
}
