//! Each way to run the experts' matmuls is right, and the counts show which one ran.

use laneway_device::Counts;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Batch, Device, Dtype, ExpertShape, Guards, Lane, Queue, Rows, Shape, Tensor, Tokens, Workspace,
    conformance,
};
use laneway_sycl::{Kind, Sycl, devices};

use crate::{open, sorted};

/// Expert `n` gets `n + 1` rows, so the groups are 16 experts of 35 rows, 16 of 19, and 3 of 3.
const EXPERTS: usize = 35;
const ROUTED: usize = EXPERTS * (EXPERTS + 1) / 2;
const PADDED: usize = 16 * 35 + 16 * 19 + 3 * 3;
const INNER: usize = 21;

/// Runs one layer of experts, and returns its results and the device's counts.
fn layer(mut device: Sycl) -> (Vec<f32>, Counts) {
    let experts = Some(ExpertShape { count: EXPERTS, per_row: 1 });
    let shape = Shape { width: EXPERTS, inner: INNER, experts, ..conformance::shapes()[0] };
    let (rows, guards) = (Rows::of(ROUTED), Guards::default());
    device.guard(guards.clone());
    device.prepare(&shape).unwrap();

    let noise = |index: usize| ((index * index) % 1009) as f32 / 2018.0 - 0.25;
    let bytes = |count, number: &dyn Fn(usize) -> f32| -> Vec<u8> {
        (0..count).flat_map(|index| number(index).to_le_bytes()).collect()
    };
    let identity = bytes(EXPERTS * EXPERTS, &|index| f32::from(index % (EXPERTS + 1) == 0));
    let weights = bytes(EXPERTS * 3 * INNER * EXPERTS, &noise);
    let tensor = |rows, columns, bytes| Tensor::new(Dtype::F32, rows, columns, bytes).unwrap();
    let mut matrices = weights.chunks(4 * INNER * EXPERTS);
    let sizes = [(INNER, EXPERTS), (INNER, EXPERTS), (EXPERTS, INNER)];
    let expert = |_| sizes.map(|(rows, columns)| tensor(rows, columns, matrices.next().unwrap()));
    let experts: Vec<_> = (0..EXPERTS).map(expert).collect();

    // A row's largest number names its expert, and the experts take turns.
    let chosen = (0..EXPERTS).flat_map(|first| first..EXPERTS);
    let peaks = chosen.flat_map(|expert| (0..EXPERTS).map(move |at| f32::from(at == expert)));
    let states: Vec<_> = peaks.enumerate().map(|(index, peak)| peak + noise(index)).collect();

    let results = (|| {
        let workspace = Workspace { rows, spans: 1, context: Tokens::of(ROUTED), table_words: 99 };
        let mut queue = device.queue(Lane::Read, &shape, &workspace)?;
        let (mut sum, mut x) = (device.hidden(rows, EXPERTS)?, device.operand(rows, EXPERTS)?);
        let mut batch = Batch::default();
        batch.reset(1);
        batch.push(0, rows.0, 0..10, false);
        queue.write(&mut sum, &states)?;
        queue.begin(&batch, false)?;
        queue.norm(&sum, &device.vector(&[1.0; EXPERTS])?, 1e-5, &mut x)?;
        queue.route(&x, &device.matrix(&[tensor(EXPERTS, EXPERTS, &identity)])?)?;
        queue.experts(&x, &device.experts(&experts)?, 16.0, &mut sum)?;
        queue.read(&sum)
    })();
    assert_eq!(guards.take_fault(), None);
    (results.unwrap(), device.counts())
}

/// Batches, failed batches, singles, layers with no room, and rows of padding.
fn paths(counts: Counts) -> [u64; 5] {
    assert_eq!(counts.routed_rows, ROUTED as u64);
    [counts.batches, counts.failed_batches, counts.singles, counts.no_room, counts.padding_rows]
}

#[test]
fn every_path_runs_when_it_should_and_gives_the_same_result() {
    let (singles, padding) = (2 * EXPERTS as u64, (PADDED - ROUTED) as u64);
    let (batched, singly) = ([6, 0, 0, 0, padding], [0, 0, singles, 0, 0]);
    let (wanted, counts) = layer(open().expert_matmul(ExpertMatmul::OneByOne));
    assert_eq!(paths(counts), singly);
    let largest = wanted.iter().copied().fold(0.0, f32::max);

    let on_cpu = devices().unwrap()[0].kind == Kind::Cpu;
    for (name, device, path) in [
        ("auto", open(), if on_cpu { singly } else { batched }),
        ("sorted", sorted(), batched),
        // The padding is 38.6% of the routed rows.
        ("just enough slack", sorted().slack(Slack(39)), batched),
        ("too little slack", sorted().slack(Slack(38)), [0, 0, singles, 1, 0]),
        ("oneMKL throws", sorted().failing_batches(), [0, 6, singles, 0, padding]),
    ] {
        let (found, counts) = layer(device);
        assert_eq!(paths(counts), path, "{name}");
        // A fallback makes the very same calls. A batch may sum in another order, which can move an
        // inner number to the next bf16.
        let allowed = if counts.batches == 0 { 0.0 } else { largest / 256.0 };
        assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= allowed), "{name}");
    }
}

#[test]
fn batches_and_their_fallback_match_the_reference() {
    let shape = conformance::shapes()[3];
    for (mut device, fails) in [(sorted(), false), (sorted().failing_batches(), true)] {
        device.prepare(&shape).unwrap();
        conformance::operations(&device, &shape);
        let counts = device.counts();
        assert_eq!((counts.failed_batches > 0, counts.batches == 0), (fails, fails), "{counts:?}");
    }
}
