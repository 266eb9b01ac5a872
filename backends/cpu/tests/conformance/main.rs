//! The devices' shared suite, on each instruction set that this processor has.

mod broken;
mod quantised;

use std::num::NonZeroUsize;

use laneway_cpu::{Cpu, Isa};
use laneway_device::conformance;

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

#[test]
fn the_number_of_threads_changes_no_bit() {
    for isa in Isa::available() {
        for shape in conformance::shapes().into_iter().step_by(2) {
            let [one, five] = [1, 5].map(|n| conformance::same_answer(&cpu(isa, n), &shape));
            assert!(one == five, "{isa} on {shape:?}");
        }
    }
}
