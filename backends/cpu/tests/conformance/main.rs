//! Runs the device conformance suite on each instruction set that this processor has.

mod broken;
mod host;
mod quantised;

use std::num::NonZeroUsize;

use laneway_cpu::{Cpu, Isa};
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{Device, conformance};

fn cpu(isa: Isa, threads: usize) -> Cpu {
    Cpu::with_isa(isa, NonZeroUsize::new(threads)).unwrap()
}

#[test]
fn every_instruction_set_conforms_on_every_shape() {
    for isa in Isa::available() {
        println!("checking {isa}");
        assert_eq!(conformance::run(|| cpu(isa, 2)), conformance::shapes(), "{isa}");
    }
}

/// A report passes a check that ran on any shape, and the CPU may refuse none.
#[test]
fn no_hybrid_shape_is_refused() {
    let mut cpu = cpu(Isa::available()[0], 1);
    for shape in conformance::hybrid_shapes() {
        assert_eq!(conformance::hybrid(&mut cpu, &shape, |_| true), [], "{shape:?}");
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    for isa in Isa::available() {
        for shape in conformance::shapes().into_iter().step_by(2) {
            let [one, five] = [1, 5].map(|n| conformance::same_answer(&mut cpu(isa, n), &shape));
            assert!(one == five, "{isa} on {shape:?}");
        }
        for shape in conformance::hybrid_shapes().into_iter().take(3) {
            let [one, five] =
                [1, 5].map(|n| conformance::hybrid_same_answer(&mut cpu(isa, n), &shape));
            assert!(one == five, "{isa} on {shape:?}");
        }
    }
}

#[test]
fn the_way_that_experts_are_grouped_changes_no_bit() {
    let (isa, shape) = (Isa::available()[0], conformance::shapes()[4]);
    let wanted = conformance::same_answer(&mut cpu(isa, 2), &shape);
    // Each case has a way to issue the experts' matmuls, an allowance of extra rows for padding,
    // and two expectations: whether any batch runs, and whether any layer falls back to single
    // experts because its padding doesn't fit.
    for (matmul, slack, paths) in [
        (ExpertMatmul::Sorted, Slack::default(), [true, false]),
        (ExpertMatmul::OneByOne, Slack::default(), [false, false]),
        (ExpertMatmul::Sorted, Slack(0), [true, true]),
    ] {
        let mut cpu = cpu(isa, 2);
        cpu.group_experts(matmul, slack).unwrap();
        assert!(conformance::same_answer(&mut cpu, &shape) == wanted, "{matmul} with {slack:?}");
        let counts = cpu.counts();
        assert_eq!([counts.batches, counts.no_room].map(|n| n > 0), paths);
        assert!(counts.batches + counts.singles > 0);
    }
}
