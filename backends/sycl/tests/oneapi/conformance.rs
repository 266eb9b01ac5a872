//! The checks that every device must pass, and the mistakes that only this one can meet.

use laneway_device::conformance::{self, Outcome};
use laneway_device::{
    Batch, Device, DeviceError, Dtype, Guards, Heads, Lane, Queue, Result, Rows, Shape, Tensor,
    Tokens, Workspace,
};
use laneway_sycl::{Sycl, SyclQueue, devices};

use crate::{open, sorted};

#[test]
fn conforms() {
    for check in conformance::report(|| Ok(sorted())) {
        println!("{}: {}", check.name, check.outcome);
        match check.name {
            "same answer" | "expert cache" => assert!(matches!(check.outcome, Outcome::Skipped(_))),
            name => assert_eq!(check.outcome, Outcome::Passed, "{name}"),
        }
    }
}

#[test]
fn heads_are_right_up_to_the_largest_and_refused_past_it() {
    let shape = |size| Shape { heads: Heads { query: 1, kv: 1, size }, ..conformance::shapes()[0] };
    let mut device = open();
    // The suite passes over a shape that a device refuses.
    for shape in conformance::shapes().into_iter().chain([shape(448)]) {
        device.prepare(&shape).unwrap();
    }
    conformance::operations(&device, &shape(448));
    let refusal = device.prepare(&shape(450)).unwrap_err();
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

/// A queue for the suite's shape of 5 experts, in a step of so many `rows`.
fn begun(device: &Sycl, rows: u32) -> SyclQueue {
    let workspace = Workspace { rows: Rows(3), spans: 1, context: Tokens(3), table_words: 6 };
    let mut queue = device.queue(Lane::Read, &conformance::shapes()[1], &workspace).unwrap();
    let mut batch = Batch::default();
    if rows > 0 {
        batch.reset(1);
        batch.push(0, rows, [0], false);
    }
    queue.begin(&batch, false).unwrap();
    queue
}

#[test]
fn another_devices_memory_is_refused() {
    let (ours, theirs) = (open(), open());
    let (mut queue, mut sum) = (begun(&ours, 1), ours.hidden(Rows(1), 2).unwrap());
    let error = queue.bias_add(&theirs.vector(&[1.0, 2.0]).unwrap(), &mut sum).unwrap_err();
    assert!(error.to_string().contains("another device's"), "{error}");
    queue.bias_add(&ours.vector(&[3.0, 4.0]).unwrap(), &mut sum).unwrap();
    assert_eq!(queue.read(&sum).unwrap(), [3.0, 4.0]);
}

/// Takes three rows through a norm and a layer of experts, of which a step covers so many `rows`.
fn through_experts(rows: u32, states: [f32; 3]) -> Result<Vec<f32>> {
    let (mut device, guards) = (sorted(), Guards::default());
    device.guard(guards.clone());
    let Shape { width, inner, .. } = conformance::shapes()[1];
    let ones = 1_f32.to_le_bytes().repeat(width * inner);
    let ones = |rows, columns| Tensor::new(Dtype::F32, rows, columns, &ones[..4 * rows * columns]);
    let expert = [ones(inner, width)?, ones(inner, width)?, ones(width, inner)?];

    let mut queue = begun(&device, rows);
    let (mut sum, mut x) = (device.hidden(Rows(3), width)?, device.operand(Rows(3), width)?);
    queue.write(&mut sum, &states.map(|state| vec![state; width]).concat())?;
    queue.norm(&sum, &device.vector(&vec![1.0; width])?, 1e-5, &mut x)?;
    queue.route(&x, &device.matrix(&[ones(5, width)?])?)?;
    queue.experts(&x, &device.experts(&[expert; 5])?, 1.0, &mut sum)?;
    let firsts = queue.read(&sum)?.into_iter().step_by(width).collect();
    drop((queue, sum, x));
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
