//! What a device must wait for. Each check first gives the queue a backlog, so that a device which
//! doesn't wait gets ahead of itself.

use super::outcome::Verdict;
use super::reference::{self, Table};
use super::rig::{F32, ROWS, Rig};
use super::weights::Weights;
use crate::{Bytes, Device, Queue};

/// The products in a backlog.
const BACKLOG: usize = 24;

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let width = rig.shape.width;
    rig.begin(&[rig.part(ROWS)])?;
    let ((x, inputs), weights) = (rig.operand(width)?, rig.weights(width, width));
    let ((mut sum, mut wanted), matrix) =
        (rig.hidden(width)?, rig.device.matrix(&[weights.tensor()])?);
    let mut backlog = |rig: &mut Rig<D>, sum: &mut D::Hidden| -> Verdict<Table> {
        (0..BACKLOG).try_for_each(|_| rig.queue.matmul_add(&x, &matrix, 1.0, sum))?;
        for (sum, x) in wanted.iter_mut().zip(&inputs[..ROWS]) {
            reference::add(sum, BACKLOG as f64, &reference::product(x, &weights.table));
        }
        Ok(wanted.clone())
    };

    // A slot is refilled only once its last copy is done.
    let ((mut to, mut uploaded), mut slot) =
        (rig.hidden(width)?, rig.device.pinned(Bytes::of(4 * width))?);
    backlog(rig, &mut sum)?;
    for (at, row) in uploaded.iter_mut().enumerate().take(16) {
        let values = rig.dice.numbers(width, 1.0);
        rig.queue.upload_rows(&mut slot, &values, &mut to, at)?;
        *row = reference::table(&values, width).concat();
    }
    drop(slot);
    let found = rig.read(&to, width)?;
    rig.judge("uploads through one slot", &found, &uploaded, 0.0)?;

    // `read` waits for its own queue.
    let wanted = backlog(rig, &mut sum)?;
    let found = rig.read(&sum, width)?;
    rig.judge("`read` behind a backlog", &found, &wanted, F32)?;

    // After `finish`, the other lane sees the step's work.
    let wanted = backlog(rig, &mut sum)?;
    rig.queue.finish()?;
    let found = reference::table(&rig.other_queue.read(&sum)?, width);
    rig.judge("the other lane's `read` after `finish`", &found, &wanted, F32)?;

    // What is dropped stays until its operations are done, and isn't handed out again meanwhile.
    rig.begin(&[rig.part(ROWS)])?;
    let wanted = backlog(rig, &mut sum)?;
    drop((matrix, x));
    let _in_their_place =
        rig.device.matrix(&[Weights::filled(f32::NAN, (width, width)).tensor()])?;
    rig.queue.finish()?;
    let found = rig.read(&sum, width)?;
    rig.judge("a step whose weights were dropped", &found, &wanted, F32)
}
