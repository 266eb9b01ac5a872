//! The checks that every device must pass, and the mistakes that only this one can meet.

use laneway_device::conformance::{self, Outcome};
use laneway_device::{
    Batch, Device, DeviceError, Heads, Lane, Queue, Rows, Shape, Tokens, Workspace,
};
use laneway_sycl::{Sycl, devices};

use crate::{open, sorted};

#[test]
fn conforms() {
    for check in conformance::report(|| Ok(sorted())) {
        println!("{}: {}", check.name, check.outcome);
        match check.name {
            "same answer" => assert!(matches!(check.outcome, Outcome::Skipped(_))),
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

#[test]
fn another_devices_memory_is_refused() {
    let (ours, theirs) = (open(), open());
    let workspace = Workspace { rows: Rows(1), spans: 1, context: Tokens(1), table_words: 6 };
    let mut queue = ours.queue(Lane::Read, &conformance::shapes()[0], &workspace).unwrap();
    let mut batch = Batch::default();
    batch.reset(1);
    batch.push(0, 1, [0], false);
    queue.begin(&batch, false).unwrap();

    let mut sum = ours.hidden(Rows(1), 2).unwrap();
    let error = queue.bias_add(&theirs.vector(&[1.0, 2.0]).unwrap(), &mut sum).unwrap_err();
    assert!(error.to_string().contains("another device's"), "{error}");
    queue.bias_add(&ours.vector(&[3.0, 4.0]).unwrap(), &mut sum).unwrap();
    assert_eq!(queue.read(&sum).unwrap(), [3.0, 4.0]);
}
