//! The checks that every device must pass, and the mistakes that only this one can meet.

use laneway_device::conformance::{self, Outcome, Shape};
use laneway_device::{
    Batch, Bytes, Device, DeviceError, Dtype, ExpertShape, Guards, Heads, Lane, Op, Program,
    ProgramBuilder, Queue, Result, Rows, Tensor, Tokens, Weights, Workspace,
};
use laneway_sycl::{Hidden, Sycl, SyclQueue, devices};

use crate::{open, sorted};

/// The operations that only `qwen4_exp` needs.
const REFUSED: [&str; 8] = [
    "silu",
    "spread",
    "norm_streams",
    "mix_streams",
    "inject_streams",
    "gate_ngrams",
    "bare_logits",
    "cache_index",
];

#[test]
fn conforms() {
    for check in conformance::report(|| Ok(sorted())) {
        println!("{}: {}", check.name, check.outcome);
        let first_op = check.name.split(',').next().unwrap();
        match check.name {
            name if name.starts_with("same answer")
                || ["expert cache", "sample"].contains(&name) =>
            {
                assert!(matches!(check.outcome, Outcome::Skipped(_)))
            }
            _ if REFUSED.contains(&first_op) => {
                let refusal = format!("it has no kernel for the operation `{first_op}`");
                assert_eq!(check.outcome, Outcome::Skipped(refusal));
            }
            name => assert_eq!(check.outcome, Outcome::Passed, "{name}"),
        }
    }
}

#[test]
fn heads_are_right_up_to_the_largest_and_refused_past_it() {
    let shape = |size| Shape { heads: Heads { query: 1, kv: 1, size }, ..conformance::shapes()[0] };
    let mut device = open();
    // The conformance suite skips a shape that a device refuses, so check that none is refused.
    for shape in conformance::shapes().into_iter().chain([shape(448)]) {
        device.prepare(&shape.program()).unwrap();
    }
    assert_eq!(conformance::operations(&mut device, &shape(448)), [""; 0]);
    let refusal = device.prepare(&shape(450).program()).unwrap_err();
    assert!(matches!(&refusal, DeviceError::Unsupported(why) if why.contains("450")), "{refusal}");
}

#[test]
fn the_devices_that_are_listed_open_and_no_other_does() {
    let found = devices().unwrap();
    for (ordinal, device) in found.iter().enumerate() {
        assert_eq!(device.ordinal, ordinal);
        assert!(Sycl::new(ordinal).unwrap().info().name.starts_with(&device.name));
    }
    let error = Sycl::new(found.len()).unwrap_err();
    assert!(matches!(error, DeviceError::Unavailable { device: "SYCL", .. }), "{error}");
}

/// A queue for `program`, on which a step of `rows` rows has begun.
fn begun(device: &Sycl, program: &Program, rows: u32) -> SyclQueue {
    let workspace = Workspace { rows: Rows(3), spans: 1, context: Tokens(3), table_words: 6 };
    let mut queue = device.queue(Lane::Read, program, &workspace).unwrap();
    let mut batch = Batch::default();
    if rows > 0 {
        batch.reset(1);
        batch.push(0, rows, [0], false);
    }
    queue.begin(&batch, false).unwrap();
    queue
}

/// Ends the step, and returns the first `count` numbers of `from`.
fn finish(device: &Sycl, queue: &mut SyclQueue, from: &Hidden, count: usize) -> Result<Vec<f32>> {
    let (mut slot, mut values) = (device.pinned(Bytes::of(4 * count))?, vec![0.0; count]);
    queue.finish()?;
    queue.download_rows(&mut slot, from, 0, &mut values).map(|()| values)
}

#[test]
fn another_devices_memory_is_refused() {
    let (ours, theirs, mut it) = (open(), open(), ProgramBuilder::default());
    let (sum, bias) = (it.hidden(2), it.vector(2));
    it.push(Op::BiasAdd { bias, sum });
    let program = it.build().unwrap();
    let (mut queue, mut buffers) =
        (begun(&ours, &program, 1), program.buffers(&ours, Rows(1)).unwrap());
    let mut weights = Weights::<Sycl>::new(&program);
    weights.load_vector(&theirs, bias, &[1.0, 2.0]).unwrap();
    let error = queue.run(&program, 0..1, &weights, &mut buffers, None).unwrap_err();
    assert!(error.to_string().contains("another device's"), "{error}");
    weights.load_vector(&ours, bias, &[3.0, 4.0]).unwrap();
    queue.run(&program, 0..1, &weights, &mut buffers, None).unwrap();
    assert_eq!(finish(&ours, &mut queue, &buffers[sum], 2).unwrap(), [3.0, 4.0]);
}

/// Runs a norm and a layer of experts on buffers of three rows, in a step that covers only the
/// first `rows` of them.
fn through_experts(rows: u32, states: [f32; 3]) -> Result<Vec<f32>> {
    let (mut device, guards) = (sorted(), Guards::default());
    device.guard(guards.clone());
    let shape @ ExpertShape { width, inner, .. } = conformance::shapes()[1].experts.unwrap();
    let ones = 1_f32.to_le_bytes().repeat(width * inner);
    let ones = |rows, columns| Tensor::new(Dtype::F32, rows, columns, &ones[..4 * rows * columns]);
    let expert = [ones(inner, width)?, ones(inner, width)?, ones(width, inner)?];

    let mut it = ProgramBuilder::default();
    let (sum, x, gains) = (it.hidden(width), it.operand(width), it.vector(width));
    let (router, experts) = (it.matrix((5, width)), it.experts(shape));
    it.push(Op::Norm { x: sum, gains, epsilon: 1e-5, out: x });
    it.push(Op::Route { x, router, shape, renormalise: true });
    it.push(Op::Experts { x, experts, scale: 1.0, sum });
    let program = it.build()?;
    let mut weights = Weights::<Sycl>::new(&program);
    weights.load_vector(&device, gains, &vec![1.0; width])?;
    weights.load_matrix(&device, router, &[ones(5, width)?])?;
    weights.load_experts(&device, experts, &[expert; 5])?;

    let (mut queue, mut buffers) =
        (begun(&device, &program, rows), program.buffers(&device, Rows(3))?);
    let (states, mut slot) =
        (states.map(|state| vec![state; width]).concat(), device.pinned(Bytes::of(12 * width))?);
    queue.upload_rows(&mut slot, &states, &mut buffers[sum], 0)?;
    queue.run(&program, 0..1, &weights, &mut buffers, None)?;
    let firsts =
        finish(&device, &mut queue, &buffers[sum], 3 * width)?.into_iter().step_by(width).collect();
    drop((queue, buffers, weights));
    assert_eq!(guards.take_fault(), None);
    Ok(firsts)
}

#[test]
fn a_step_of_no_rows_changes_nothing() {
    assert_eq!(through_experts(0, [1.0, 2.0, 3.0]).unwrap(), [1.0, 2.0, 3.0]);
}

#[test]
fn rows_that_are_not_numbers_spoil_no_other() {
    let clean = through_experts(3, [1.0; 3]).unwrap();
    let spoilt = through_experts(3, [f32::NAN, 1.0, f32::INFINITY]).unwrap();
    assert!(spoilt[0].is_nan() && spoilt[2].is_nan(), "{spoilt:?}");
    assert!(clean[1] > 1.0 && spoilt[1] == clean[1], "{spoilt:?} against {clean:?}");
}
