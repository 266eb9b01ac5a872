//! Both queues at once, on the same weights and the same cache. Each must get what it gets alone.

use std::panic;
use std::sync::Barrier;
use std::thread;

use super::model::{Buffers, Model, OPERATIONS};
use super::outcome::Verdict;
use super::reference::{self, Table};
use super::rig::{Part, Rig};
use crate::{Device, Queue, Result};

/// The steps that each lane runs.
const STEPS: usize = 6;
/// The rows in each span of each lane's steps: a read, and three streams.
const SPANS: [&[usize]; 2] = [&[50], &[1, 1, 1]];

/// One lane's steps, and what they gave.
struct Run<'a, D: Device> {
    model: &'a Model<D>,
    queue: &'a mut D::Queue,
    buffers: Buffers<D>,
    beside: bool,
    steps: Vec<(Vec<Part>, Vec<u32>)>,
    logits: Vec<f32>,
}

impl<D: Device> Run<'_, D> {
    /// The calls in a step: its start, one layer, and its finish. A second layer's routes would
    /// hang on the first's roundings, which only a device with the same answer repeats.
    const CALLS: usize = OPERATIONS + 2;

    fn call(&mut self, number: usize) -> Result<()> {
        let (lane, (parts, ids)) =
            ((&mut *self.queue, &mut self.buffers), &self.steps[number / Self::CALLS]);
        match number % Self::CALLS {
            0 => self.model.start(lane, parts, ids, self.beside),
            call @ 1..=OPERATIONS => self.model.operate(lane, call - 1),
            _ => self.model.finish(lane).map(|logits| self.logits.extend(logits)),
        }
    }

    fn all(&mut self) -> Result<()> {
        (0..STEPS * Self::CALLS).try_for_each(|number| self.call(number))
    }

    /// All its logits, and its last hidden states.
    fn results(&mut self, [vocabulary, width]: [usize; 2]) -> Result<[Table; 2]> {
        let logits = reference::table(&std::mem::take(&mut self.logits), vocabulary);
        Ok([logits, reference::table(&self.queue.read(&self.buffers.hidden)?, width)])
    }
}

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (model, mut pages) = (Model::new(rig, 4)?, rig.deal_pages(4).into_iter());
    let widths = [rig.shape.vocabulary, rig.shape.width];
    let [read, decode] = SPANS.map(|spans| {
        let requests: Vec<_> = spans.iter().copied().zip(&mut pages).collect();
        let step = |step: usize| {
            let parts = requests.iter().map(|&(rows, ref pages)| Part {
                position: step * rows,
                pages: pages.clone(),
                ..rig.part(rows)
            });
            let (parts, rows) = (parts.collect(), spans.iter().sum());
            (parts, (0..rows).map(|_| rig.dice.below(widths[0]) as u32).collect())
        };
        ((0..STEPS).map(step).collect(), Buffers::new(rig))
    });
    let run = |queue, (steps, buffers): (_, Result<_>), beside| -> Result<_> {
        Ok(Run { model: &model, queue, buffers: buffers?, beside, steps, logits: Vec::new() })
    };
    let mut runs = [run(&mut rig.queue, read, true)?, run(&mut rig.other_queue, decode, false)?];
    let results = |[read, decode]: &mut [Run<D>; 2]| -> Result<_> {
        Ok([read.results(widths)?, decode.results(widths)?].concat())
    };

    runs.iter_mut().try_for_each(Run::all)?;
    let alone = results(&mut runs)?;
    // Call by call from one thread, which always finds state that the queues share.
    for number in 0..STEPS * Run::<D>::CALLS {
        runs.iter_mut().try_for_each(|run| run.call(number))?;
    }
    let in_turns = results(&mut runs)?;
    on_two_threads(&mut runs)?;
    let at_once = results(&mut runs)?;

    let roundings = if rig.device.info().same_answer { 0.0 } else { 8.0 };
    for (what, together) in [("a lane, in turns,", in_turns), ("a lane, on its thread,", at_once)] {
        let mut pairs = together.iter().zip(&alone);
        pairs.try_for_each(|(found, wanted)| rig.judge(what, found, wanted, roundings))?;
    }
    Ok(())
}

fn on_two_threads<D: Device>([read, decode]: &mut [Run<D>; 2]) -> Result<()> {
    let both = Barrier::new(2);
    let go = |run: &mut Run<D>| {
        both.wait();
        run.all()
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| go(decode));
        go(read).and(other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}
