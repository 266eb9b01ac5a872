//! Weights in each quantised dtype, and in a mix of them as real files have.

use super::outcome::{Fault, Verdict};
use super::rig::{ROWS, Rig};
use super::{experts, products, rows, same_answer, slots};
use crate::{Device, Dtype};

/// A device that multiplies by the codes themselves may round its inputs, by this much.
const SLACK: f64 = 0.25;

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let all: Vec<_> = Dtype::ALL.iter().copied().filter(|dtype| dtype.is_quantised()).collect();
    rig.slack = if all.iter().any(|&dtype| rig.keeps(dtype)) { SLACK } else { 0.0 };
    for &dtype in &all {
        rig.dtypes = vec![dtype];
        rig.matrix(1, rig.shape.width).map_err(Fault::moot_if_unsupported)?;
        alone(rig).map_err(|fault| Fault::Wrong(format!("in {dtype}, {fault}")))?;
    }

    // In a file, a layer's experts share their dtypes, and a device may rely on that to keep them.
    rig.dtypes = vec![Dtype::Q4K];
    experts::check(rig)?;
    if rig.device.slots().is_some() {
        slots::check(rig)?;
    }

    rig.dtypes = all;
    for rows in [1, 3, ROWS] {
        rig.step(rows, products::matmul)?;
        rig.step(rows, products::gated)?;
    }
    products::logits(rig)?;
    experts::check(rig)?;
    if rig.device.info().same_answer { same_answer::check(rig) } else { Ok(()) }
}

fn alone<D: Device>(rig: &mut Rig<D>) -> Verdict {
    rig.step(9, rows::embed)?;
    rig.step(1, products::matmul_add)?;
    rig.step(11, products::matmul_add)
}
