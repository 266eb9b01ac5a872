//! Checks that a device waits for its queued work before it reuses a ring slot, returns from
//! `finish` or frees memory.
//!
//! Each check first gives the queue a backlog of matmuls, so that a device which doesn't wait is
//! caught with work still to do.

use super::case::Case;
use super::harness::{F32, Harness, ROWS};
use super::outcome::Verdict;
use super::reference::{self, Table};
use super::seeded::Matrix;
use crate::{Bytes, Device, Lane, Op, Queue};

/// How many matmuls a check queues up, so that the device still has work to do when it is tested.
const BACKLOG: usize = 24;

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let (width, step) = (harness.shape.width, [harness.span(ROWS)]);
    let ((x, inputs), (weights, matrix)) =
        (harness.operand(ROWS, width), harness.matrix(width, width));
    let ((sum, mut wanted), (to, mut uploaded)) = (harness.hidden(width), harness.hidden(width));
    harness.builder.section([Op::MatmulAdd { x, weights, scale: 1.0, sum }; BACKLOG]);
    let mut case = harness.load()?;
    let mut other = harness.open(&case.loaded, Lane::Decode)?;
    let mut backlog = |case: &mut Case<D>| -> Verdict<Table> {
        case.begin(&step, &[])?;
        case.run(0..1)?;
        for (sum, x) in wanted.iter_mut().zip(&inputs) {
            reference::add(sum, BACKLOG as f64, &reference::product(x, &matrix.table));
        }
        Ok(wanted.clone())
    };

    // The device must not refill a ring slot until the slot's previous copy is done.
    let mut slot = harness.device.pinned(Bytes::of(4 * width))?;
    backlog(&mut case)?;
    for (at, row) in uploaded.iter_mut().enumerate().take(16) {
        let values = harness.rng.numbers(width, 1.0);
        case.queue.upload_rows(&mut slot, &values, &mut case.buffers[to], at)?;
        *row = reference::table(&values, width).concat();
    }
    drop(slot);
    case.queue.finish()?;
    harness.judge("uploads through one slot", &case.read(to)?, &uploaded, 0.0)?;

    // After `finish` returns, the other lane's queue must see the step's results.
    let wanted = backlog(&mut case)?;
    case.queue.finish()?;
    std::mem::swap(&mut case.queue, &mut other.queue);
    harness.judge("the other lane's download after `finish`", &case.read(sum)?, &wanted, F32)?;
    drop(other);

    // Dropped memory must not be freed or reused until the operations that use it are done. If it
    // is, the matrix of NaNs may take its place and spoil the result.
    let wanted = backlog(&mut case)?;
    let Case { loaded, mut queue, mut buffers, mut rows_slot, .. } = case;
    drop(loaded);
    buffers.operands.clear();
    let nans = Matrix::filled(f32::NAN, (width, width));
    let _in_their_place = harness.device.matrix(&[nans.tensor()])?;
    queue.finish()?;
    let mut values = vec![0.0; wanted.len() * width];
    queue.download_rows(&mut rows_slot, &buffers[sum], 0, &mut values)?;
    let found = reference::table(&values, width);
    harness.judge("a step whose weights were dropped", &found, &wanted, F32)
}
