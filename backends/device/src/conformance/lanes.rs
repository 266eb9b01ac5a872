//! Runs both lanes' queues at once, on the same weights and KV cache, and checks that each gives
//! the results that it gives alone.

use std::panic;
use std::sync::Barrier;
use std::thread;

use super::case::{Case, SpanSpec};
use super::harness::Harness;
use super::model::{self, HIDDEN};
use super::outcome::Verdict;
use super::reference::{self, Table};
use crate::{Device, Queue, Result};

/// How many steps each lane runs.
const STEPS: usize = 6;

/// One lane's steps, and the logits that they have given.
struct LaneRun<D: Device> {
    case: Case<D>,
    /// Each step's spans and token ids.
    steps: Vec<(Vec<SpanSpec>, Vec<u32>)>,
    logits: Vec<f32>,
}

impl<D: Device> LaneRun<D> {
    /// Plans steps that each have `rows` rows for every one of `requests`. Each request is given as
    /// its list of KV pages.
    fn new(harness: &mut Harness<D>, case: Case<D>, rows: usize, requests: &[Vec<u32>]) -> Self {
        let step = |step| {
            let spans = requests.iter().map(|pages| SpanSpec::new(step * rows, rows, pages));
            (spans.collect(), harness.ids(rows * requests.len()))
        };
        Self { case, steps: (0..STEPS).map(step).collect(), logits: Vec::new() }
    }

    /// How many times [`call`](Self::call) must be called to run all the steps.
    fn calls(&self) -> usize {
        STEPS * self.case.loaded.program.sections()
    }

    /// Runs one section of one step. A step's first section begins it, and its last finishes it.
    fn call(&mut self, number: usize) -> Result<()> {
        let sections = self.case.loaded.program.sections();
        let ((spans, ids), section) = (&self.steps[number / sections], number % sections);
        if section == 0 {
            self.case.begin(spans, ids)?;
        }
        self.case.run(section..section + 1)?;
        if section + 1 == sections {
            self.logits.extend(self.case.queue.finish()?);
        }
        Ok(())
    }

    fn all(&mut self) -> Result<()> {
        (0..self.calls()).try_for_each(|number| self.call(number))
    }

    /// Returns the logits collected so far, which it clears, and the last step's hidden states.
    fn results(&mut self, vocabulary: usize) -> Result<[Table; 2]> {
        let logits = reference::table(&std::mem::take(&mut self.logits), vocabulary);
        Ok([logits, self.case.read(HIDDEN)?])
    }
}

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    // The model has one layer. A second layer's routes would depend on how the first layer rounded,
    // and only a device that promises the same answer rounds alike in every run.
    harness.shape.layers = 1;
    let ([read, decode], pages) = (model::load(harness, 4)?, harness.deal_pages(4));
    // The read lane has chunks of one prompt, and the decode lane has three streams.
    let read = LaneRun::new(harness, Case { beside: true, ..read }, 50, &pages[..1]);
    let mut runs = [read, LaneRun::new(harness, decode, 1, &pages[1..])];
    let vocabulary = harness.shape.vocabulary;
    let results = |[read, decode]: &mut [LaneRun<D>; 2]| -> Result<_> {
        Ok([read.results(vocabulary)?, decode.results(vocabulary)?].concat())
    };

    runs.iter_mut().try_for_each(LaneRun::all)?;
    let alone = results(&mut runs)?;
    // Alternating the calls on one thread reliably finds any state that the queues share.
    for number in 0..runs[0].calls() {
        runs.iter_mut().try_for_each(|run| run.call(number))?;
    }
    let alternating = results(&mut runs)?;
    on_two_threads(&mut runs)?;
    let at_once = results(&mut runs)?;

    let roundings = if harness.device.info().same_answer { 0.0 } else { 8.0 };
    for (what, both) in [("a lane, alternating,", alternating), ("a lane, on its thread,", at_once)]
    {
        let mut pairs = both.iter().zip(&alone);
        pairs.try_for_each(|(found, wanted)| harness.judge(what, found, wanted, roundings))?;
    }
    Ok(())
}

fn on_two_threads<D: Device>([read, decode]: &mut [LaneRun<D>; 2]) -> Result<()> {
    let both = Barrier::new(2);
    let go = |run: &mut LaneRun<D>| {
        both.wait();
        run.all()
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| go(decode));
        go(read).and(other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}
