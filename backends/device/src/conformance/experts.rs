//! Routing and experts, with rows spread evenly and with all of them on the same experts.

use super::outcome::{Fault, Verdict};
use super::reference;
use super::rig::{ROWS, Rig};
use super::weights::Weights;
use crate::{Device, ExpertShape, Queue};

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let dense = || Fault::Moot("the device took no shape with experts".into());
    let ExpertShape { count, per_row } = rig.shape.experts.ok_or_else(dense)?;
    let (width, (experts, weights)) = (rig.shape.width, rig.experts(count)?);
    for (rows, tied) in [(1, false), (2, false), (13, false), (ROWS, false), (1, true), (70, true)]
    {
        let router = match tied {
            true => Weights::filled(0.0, (count, width)),
            false => rig.weights(count, width),
        };
        rig.begin(&[rig.part(rows)])?;
        let ((x, inputs), (mut sum, before)) = (rig.operand(width)?, rig.hidden(width)?);
        rig.queue.route(&x, &rig.device.matrix(&[router.tensor()])?)?;
        // A large scale, so that what was there before doesn't hide an error.
        rig.queue.experts(&x, &experts, 16.0, &mut sum)?;
        rig.queue.finish()?;

        let mut wanted = before[..rows].to_vec();
        for (sum, x) in wanted.iter_mut().zip(&inputs) {
            let scores = reference::product(x, &router.table);
            let mut chosen: Vec<usize> = (0..count).collect();
            chosen.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).expect("no score is NaN"));
            let best: Vec<f64> = chosen[..per_row].iter().map(|&expert| scores[expert]).collect();
            for (share, expert) in reference::softmax(&best).into_iter().zip(chosen) {
                let [gate, up, down] = &weights[expert];
                let inner = reference::gated(x, &gate.table, &up.table);
                reference::add(sum, 16.0 * share, &reference::product(&inner, &down.table));
            }
        }
        let found = rig.read(&sum, width)?;
        let what = if tied { "`experts`, all tied," } else { "`experts`" };
        rig.judge_step(what, [&before, &found, &wanted], 4.0)?;
    }
    Ok(())
}
