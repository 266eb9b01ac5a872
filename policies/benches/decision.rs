//! Times the scheduler's decisions under `default`, with a full device and a long queue.
//!
//! No step runs: each is fenced as soon as the clock has been moved on. The benchmark exits with an
//! error if a median is past its budget, or grows faster than n log n. It also times a model with
//! recurrent state, which has no budget.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use laneway_core::{
    Bytes, Capabilities, LinearCosts, Order, Pages, Recurrence, Request, Scheduler, Settings,
    Stage, Step, Time, Token, Tokens,
};

const RUNNING: u32 = 256;
const WAITING: u32 = 10_000;

/// The small load and the one ten times as large are timed in alternation for this many rounds, so
/// that a slow spell of the machine doesn't affect only one of them.
const ROUNDS: usize = 20;
const SAMPLES: usize = 25;

const DECODE_BUDGET: Duration = Duration::from_micros(50);
const ADMISSION_BUDGET: Duration = Duration::from_micros(150);

struct Load {
    scheduler: Scheduler,
    now: Time,
    in_flight: Vec<Arc<Step>>,
    arrivals: u32,
}

impl Load {
    /// A scheduler with `running` streams, one in every slot, and `waiting` requests in the queue.
    fn new(running: u32, waiting: u32, is_recurrent: bool) -> Self {
        let mut capabilities = Capabilities::new(1 << 20, Tokens(8192))
            .slots(running)
            .pages(Pages(running * 512))
            .stages([Stage::new(24)])
            .hidden_buffers(3)
            .shared_pages(true);
        capabilities.recurrence = is_recurrent.then(|| Recurrence::new(3 * running, Bytes(1)));
        let costs = Arc::new(LinearCosts::default().row(1e-6));
        let policy = laneway_policies::load("default").expect("it is a preset");
        let scheduler = Scheduler::new(capabilities, costs, policy, Settings::default());
        let scheduler = scheduler.expect("no size is zero");
        let mut load = Self { scheduler, now: Time::ZERO, in_flight: Vec::new(), arrivals: 0 };
        (0..running).for_each(|_| load.arrive());
        load.settle();
        (0..waiting).for_each(|_| load.arrive());
        load.settle();
        load
    }

    /// Submits a prompt of 16 to 527 tokens that shares no prefix with any other.
    fn arrive(&mut self) {
        self.arrivals += 1;
        let length = 16 + (self.arrivals.wrapping_mul(0x9e37_79b9) >> 23) as usize;
        self.scheduler.arrive(Arc::new(Request::new(vec![self.arrivals; length])));
    }

    fn fence(&mut self) {
        self.now = self.now + Duration::from_millis(10);
        self.scheduler.advance(self.now);
        for step in std::mem::take(&mut self.in_flight) {
            let (id, tokens) = (step.id, step.sampled().map(|_| Ok(Token::new(0, 0.0))).collect());
            drop(step);
            self.scheduler.fence(id, Ok(tokens));
        }
    }

    fn decide(&mut self) {
        self.scheduler.decide();
        while let Some(order) = self.scheduler.order() {
            match order {
                Order::Run(step) => self.in_flight.push(step),
                Order::Reserve(_) => self.scheduler.reserved(Ok(())),
                _ => {}
            }
        }
    }

    /// Runs the scheduler until the request in every slot is decoding.
    fn settle(&mut self) {
        loop {
            self.fence();
            self.decide();
            let view = self.scheduler.view();
            if view.streams().len() == view.capabilities().slots as usize {
                return;
            }
        }
    }

    /// Times the scheduler as it records a decode step's tokens, and as it plans the next step.
    fn decode(&mut self) -> [Duration; 2] {
        let times = [time(|| self.fence()), time(|| self.decide())];
        assert_eq!(self.in_flight[0].pieces.len(), self.scheduler.view().running().len());
        times
    }

    /// The time to find the head of the queue, fill a slot that has come free, and launch the read.
    fn admission(&mut self) -> Duration {
        self.fence();
        let oldest = self.scheduler.view().streams().next().expect("every slot decodes").id;
        self.scheduler.cancel(oldest);
        self.arrive();
        let time = time(|| self.decide());
        assert_eq!(self.scheduler.view().reading().filter(|job| job.in_flight).count(), 1);
        self.settle();
        time
    }
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// A scheduler with one number of running and waiting requests, and how long it took over its
/// decode steps, its admissions and its fences.
struct Series {
    load: Load,
    times: [Vec<Duration>; 3],
}

impl Series {
    fn new(scale: u32, is_recurrent: bool) -> Self {
        let load = Load::new(scale * RUNNING, scale * WAITING, is_recurrent);
        Self { load, times: Default::default() }
    }

    fn round(&mut self) {
        let [decodes, admissions, fences] = &mut self.times;
        for [fence, decode] in (0..SAMPLES).map(|_| self.load.decode()) {
            fences.push(fence);
            decodes.push(decode);
        }
        admissions.extend((0..SAMPLES).map(|_| self.load.admission()));
    }

    /// Prints the medians and 99th percentiles, and returns the medians.
    fn report(mut self) -> Vec<Duration> {
        let view = self.load.scheduler.view();
        let states = view.states().map_or("", |_| ", with recurrent state");
        println!("{} running, {} waiting{states}", view.running().len(), view.waiting().len());
        let series = ["decode step", "admission", "fence"].into_iter().zip(&mut self.times);
        let medians = series.map(|(name, times)| {
            times.sort();
            let (median, tail) = (times[times.len() / 2], times[times.len() * 99 / 100]);
            println!("  {name:12} median {median:>9.1?}   p99 {tail:>9.1?}");
            median
        });
        medians.collect()
    }
}

fn main() -> ExitCode {
    let mut both = [1, 10].map(|scale| Series::new(scale, false));
    (0..ROUNDS).for_each(|_| both.iter_mut().for_each(Series::round));
    let [small, large] = both.map(Series::report);
    let mut recurrent = Series::new(1, true);
    (0..ROUNDS).for_each(|_| recurrent.round());
    recurrent.report();
    let cases = [("decode step", DECODE_BUDGET, RUNNING), ("admission", ADMISSION_BUDGET, WAITING)];
    let mut status = ExitCode::SUCCESS;
    for (at, (name, budget, n)) in cases.into_iter().enumerate() {
        let growth = large[at].div_duration_f64(small[at]);
        let allowed = 10.0 * f64::from(10 * n).log(n.into());
        println!("{name}: budget {budget:?}; grows {growth:.1} times, and n log n {allowed:.1}");
        if small[at] > budget || growth > allowed {
            status = ExitCode::FAILURE;
        }
    }
    status
}
