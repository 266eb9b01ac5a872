//! Checks of routing and experts, with rows spread evenly and with all rows on the same experts.

use std::rc::Rc;

use super::harness::{Harness, ROWS};
use super::outcome::{Fault, Verdict};
use super::reference;
use super::seeded::Matrix;
use crate::{Device, ExpertShape, Op};

/// Each step's height, and whether its router gives every expert the same score.
const STEPS: [(usize, bool); 6] =
    [(1, false), (2, false), (13, false), (ROWS, false), (1, true), (70, true)];

/// The scale of the experts' output. It is large, so that an error in that output is not hidden by
/// the hidden states that it is added to.
const SCALE: f32 = 16.0;

/// The shape of the experts in the harness's model. If the model is dense, this skips the check.
pub fn shape<D: Device>(harness: &Harness<D>) -> Verdict<ExpertShape> {
    let dense = || Fault::Skipped("the device took no shape with experts".into());
    harness.shape.experts.ok_or_else(dense)
}

pub fn check<D: Device>(harness: &mut Harness<D>, renormalise: bool) -> Verdict {
    let shape @ ExpertShape { count, per_row, width, .. } = shape(harness)?;
    let ((x, inputs), (sum, before)) = (harness.operand(ROWS, width), harness.hidden(width));
    let (experts, weights) = harness.experts(shape);
    let routers = STEPS.map(|(_, tied)| {
        let zeros = || Rc::new(Matrix::filled(0.0, (count, width)));
        let matrix = if tied { zeros() } else { harness.seeded(count, width) };
        let router = harness.matrix_of(vec![matrix.clone()]);
        let route = Op::Route { x, router, shape, renormalise };
        (harness.builder.section([route, Op::Experts { x, experts, scale: SCALE, sum }]), matrix)
    });
    let mut case = harness.load()?;

    for ((rows, tied), (section, router)) in STEPS.into_iter().zip(routers) {
        case.write(sum, &before)?;
        case.step(&[harness.span(rows)], section)?;
        let (found, mut wanted) = (case.read(sum)?, before[..rows].to_vec());
        for ((sum, x), found) in wanted.iter_mut().zip(&inputs).zip(&found) {
            let scores = reference::product(x, &router.table);
            let mut order: Vec<usize> = (0..count).collect();
            order.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).expect("no score is NaN"));
            let ranked: Vec<f64> = order.iter().map(|&expert| scores[expert]).collect();
            // If the last chosen expert and the next one have scores within the device's error,
            // either choice is right, so the row is not checked.
            let gap = ranked.get(per_row).map_or(1.0, |next| ranked[per_row - 1] - next);
            if !tied && gap < 1e-5 + harness.slack / 100.0 {
                sum.clone_from(found);
                continue;
            }
            let shares = reference::softmax(if renormalise { &ranked[..per_row] } else { &ranked });
            for (share, &expert) in shares.into_iter().zip(&order[..per_row]) {
                let [gate, up, down] = &weights[expert];
                let inner = reference::gated(x, &gate.table, &up.table);
                let result = reference::product(&inner, &down.table);
                reference::add(sum, f64::from(SCALE) * share, &result);
            }
        }
        let what = if tied { "`experts`, all tied," } else { "`experts`" };
        harness.judge_step(what, [&before, &found, &wanted], 4.0)?;
    }
    Ok(())
}
