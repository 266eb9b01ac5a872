//! The command on the first SYCL device. `.ci/sycl.sh` runs these.

use crate::real::{answers_its_cases, reference};
use crate::tiny::Tiny;

#[test]
#[ignore = "downloads 270 MB"]
fn smollm2() {
    let mut reference = reference("smollm2.json");
    reference["cases"].as_array_mut().unwrap().truncate(2);
    answers_its_cases(&reference, "sycl");
}

#[test]
fn a_machine_with_no_device_is_told_what_to_install() {
    let tiny = Tiny::new();
    let mut run = tiny.laneway("run hi --device sycl");
    run.0.env("ONEAPI_DEVICE_SELECTOR", "!*:*");
    run.fails_with(&["SYCL is not available", "install"]);
}

#[test]
fn an_exact_answer_is_not_promised() {
    Tiny::new().laneway("run hi --device sycl --exact").fails_with(&["SYCL", "exact"]);
}
