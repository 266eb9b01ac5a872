//! Checks of weights in each quantised dtype, and in a mix of dtypes as real files have.

use super::harness::{Harness, ROWS};
use super::outcome::{Fault, Verdict};
use super::{experts, products, rows, same_answer, slots};
use crate::{Device, Dtype};

/// The extra error, in units of one rounding to bf16, that is allowed to a device which keeps
/// weights quantised. Such a device may round its inputs before it multiplies.
const SLACK: f64 = 0.25;

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let all: Vec<_> = Dtype::ALL.iter().copied().filter(|dtype| dtype.is_quantised()).collect();
    harness.slack = if all.iter().all(|&dtype| harness.device.rounds(dtype)) { 0.0 } else { SLACK };
    for &dtype in &all {
        harness.dtypes = vec![dtype];
        one_dtype(harness).map_err(|fault| match fault {
            Fault::Skipped(_) => fault,
            _ => Fault::Wrong(format!("in {dtype}, {fault}")),
        })?;
    }

    // In a real file all of a layer's experts have the same dtypes, and a device may need that in
    // order to keep them quantised. So the experts are checked in a single dtype before they are
    // checked in a mix.
    harness.dtypes = vec![Dtype::Q4K];
    experts::check(harness, true)?;
    if harness.device.slots().is_some() {
        slots::check(harness)?;
    }

    harness.dtypes = all;
    for rows in [1, 3, ROWS] {
        products::matmul(harness, rows)?;
        products::gated(harness, rows)?;
    }
    products::logits(harness)?;
    experts::check(harness, true)?;
    if harness.device.info().same_answer { same_answer::check(harness) } else { Ok(()) }
}

fn one_dtype<D: Device>(harness: &mut Harness<D>) -> Verdict {
    rows::embed(harness, 9)?;
    products::matmul_add(harness, 1)?;
    products::matmul_add(harness, 11)
}
