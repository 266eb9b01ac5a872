//! Checks that each way to run the experts' matmuls gives the right results, and that the device's
//! counters show which way ran.

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Counts, Device, DeviceError, Dtype, ExpertShape, Guards, Lane, Queue, conformance,
};
use laneway_suite::experts::{Layer, Loaded, Section, workspace};
use laneway_sycl::{Kind, Sycl, devices};

use crate::{grouping, open, sorted};

/// How many experts there are. Expert `n` gets `n + 1` rows. Each batch of experts is padded to its
/// tallest member, so the batches are 16 experts of 35 rows, 16 experts of 19 rows, and 3 experts
/// of 3 rows.
const EXPERTS: usize = 35;
const ROUTED: usize = EXPERTS * (EXPERTS + 1) / 2;
const PADDED: usize = 16 * 35 + 16 * 19 + 3 * 3;
const INNER: usize = 21;

/// Runs one layer of experts, and returns its results and the device's counts.
fn layer(mut device: Sycl) -> (Vec<f32>, Counts) {
    let shape = ExpertShape { count: EXPERTS, per_row: 1, width: EXPERTS, inner: INNER };
    let routes: Vec<_> = (0..EXPERTS as u8).flat_map(|first| first..EXPERTS as u8).collect();
    let guards = Guards::default();
    device.guard(guards.clone());
    let results: Result<_, DeviceError> = (|| {
        let loaded = Loaded::new(&mut device, &Layer::new(shape, [Dtype::F32; 3]), 1)?;
        let mut queue = device.queue(Lane::Read, &loaded.program, &workspace(ROUTED))?;
        let mut inputs = loaded.inputs(&device, &mut queue, &routes)?;
        inputs.begin(&mut queue)?;
        loaded.run(&mut queue, Section::Experts, &mut inputs)?;
        queue.finish()?;
        inputs.read(&mut queue, loaded.sum)
    })();
    assert_eq!(guards.take_fault(), None);
    (results.unwrap(), device.counts())
}

/// The counters that show how the experts ran: batched calls, failed batched calls, calls for a
/// single expert, layers with no room for batching, and rows of padding.
fn paths(counts: Counts) -> [u64; 5] {
    assert_eq!(counts.routed_rows, ROUTED as u64);
    [counts.batches, counts.failed_batches, counts.singles, counts.no_room, counts.padding_rows]
}

#[test]
fn every_path_runs_when_it_should_and_gives_the_same_result() {
    let (singles, padding) = (2 * EXPERTS as u64, (PADDED - ROUTED) as u64);
    let (batched, singly) = ([6, 0, 0, 0, padding], [0, 0, singles, 0, 0]);
    let (wanted, counts) = layer(grouping(ExpertMatmul::OneByOne, Slack::default()));
    assert_eq!(paths(counts), singly);
    let largest = wanted.iter().copied().fold(0.0, f32::max);

    let on_cpu = devices().unwrap()[0].kind == Kind::Cpu;
    for (name, device, path) in [
        ("auto", open(), if on_cpu { singly } else { batched }),
        ("sorted", sorted(), batched),
        // The padding is 38.6% of the routed rows.
        ("just enough slack", grouping(ExpertMatmul::Sorted, Slack(39)), batched),
        ("too little slack", grouping(ExpertMatmul::Sorted, Slack(38)), [0, 0, singles, 1, 0]),
        ("oneMKL throws", sorted().failing_batches(), [0, 6, singles, 0, padding]),
    ] {
        let (found, counts) = layer(device);
        assert_eq!(paths(counts), path, "{name}");
        // If no batched matmul ran, the calls were the same as when experts run one by one, so the
        // results must be equal. A batched matmul may sum in another order, which can round a value
        // between an expert's two matmuls to the next bf16.
        let allowed = if counts.batches == 0 { 0.0 } else { largest / 256.0 };
        assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= allowed), "{name}");
    }
}

#[test]
fn batches_and_their_fallback_match_the_reference() {
    let shape = conformance::shapes()[3];
    for (mut device, fails) in [(sorted(), false), (sorted().failing_batches(), true)] {
        assert_eq!(conformance::operations(&mut device, &shape), [""; 0]);
        let counts = device.counts();
        assert_eq!((counts.failed_batches > 0, counts.batches == 0), (fails, fails), "{counts:?}");
    }
}
