//! Dropping a request's future, or the driver, wherever it waits.

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryStreamExt};
use laneway_core::{
    Bytes, Capabilities, Compose, Displace, Ending, Event, Failure, Job, Lanes, Pages, Phase,
    Policy, Purpose, Recurrence, Request, RequestId, TokenId, Tokens, View,
};
use laneway_engine::{Engine, Error};
use laneway_policies::{chunk_limit, give_way, read_beside};
use laneway_sim::Sim;

use crate::{request, small};

/// Where a request's futures were waiting when it was cancelled.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Wait {
    Grant(Phase),
    Fence(Phase),
    Caller,
}

struct Urgent;

impl Policy for Urgent {
    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Serve).then_some(-f64::from(job.priority))
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        (job.priority > holder.priority).then_some(Displace::Park)
    }
}

/// The requests, each with its arrival time and its caller's time for each token, in milliseconds.
fn callers() -> [(Request, u64, u64); 6] {
    [
        (request(0, 6, 12), 0, 9),
        (request(1, 40, 22), 3, 0),
        (request(2, 18, 24), 6, 0),
        (request(3, 4, 6).priority(1), 24, 0),
        (request(4, 12, 3), 7, 0),
        (request(5, 3, 1), 25, 0),
    ]
}

#[derive(Clone, Copy)]
enum Victim {
    Caller(usize),
    Driver,
}

#[derive(Default)]
struct Seen {
    waits: HashSet<Wait>,
    phases: Vec<(RequestId, Phase)>,
    requests: Vec<Weak<Request>>,
}

impl Seen {
    fn hear(&mut self, view: &View, event: &Event<'_>) {
        match event {
            Event::Arrived(job) => self.requests.push(Arc::downgrade(&job.request)),
            Event::Ended { job, ending: Ending::Cancelled, .. } => {
                let phase = self.phases.iter().find(|(id, _)| *id == job.id).unwrap().1;
                self.waits.insert(match job {
                    Job { stalled: true, .. } => Wait::Caller,
                    Job { in_flight: true, .. } => Wait::Fence(phase),
                    _ => Wait::Grant(phase),
                });
            }
            _ => {}
        }
        self.phases = view.jobs().map(|job| (job.id, job.phase)).collect();
    }
}

/// Runs the callers, and at poll number `at` drops `victim`, which is one caller or the driver.
/// Returns whether it was still live then.
fn run(device: &Capabilities, victim: Victim, at: usize, seen: &Arc<Mutex<Seen>>) -> bool {
    let sim = Sim::new(device.clone());
    let policy = chunk_limit(Tokens(16)).and(read_beside(Duration::from_millis(3)));
    let observer = seen.clone();
    let builder = Engine::builder(sim.clone()).policy(policy.and(give_way()).and(Urgent)).buffer(2);
    let hear = move |view: &View, event: &Event<'_>| observer.lock().unwrap().hear(view, event);
    let (engine, driver) = builder.observer(hear).build().unwrap();

    let mut callers = callers().map(|caller| Some(call(&sim, &engine, caller, victim)));
    let (mut driver, mut polls, mut dropped) = (Some(driver), 0, false);
    let is_idle = || engine.report().free_slots == 3 && engine.report().waiting == 0;
    let all = poll_fn(|cx| {
        match victim {
            Victim::Caller(index) if polls == at => dropped = callers[index].take().is_some(),
            Victim::Driver if polls == at => dropped = driver.take().is_some(),
            _ => {}
        }
        polls += 1;
        for caller in &mut callers {
            caller.take_if(|caller| caller.poll_unpin(cx).is_ready());
        }
        assert!(driver.as_mut().is_none_or(|driver| driver.poll_unpin(cx).is_pending()));
        let is_over = callers.iter().all(Option::is_none) && (driver.is_none() || is_idle());
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    });
    sim.block_on(all).unwrap();

    assert!(driver.is_none() || engine.report().memory.held == Pages(0), "pages are still held");
    let states = engine.report().states.map_or(0, |it| it.held + it.unfinished);
    assert!(driver.is_none() || states == 0, "states are still held");
    let requests = std::mem::take(&mut seen.lock().unwrap().requests);
    assert!(requests.iter().all(|request| request.strong_count() == 0), "a request is still kept");
    dropped
}

/// A caller that checks its answer. It must get the whole answer or, if the driver is dropped, a
/// prefix of it and then an error.
fn call<'a>(
    sim: &'a Sim,
    engine: &'a Engine,
    (request, arrival, pace): (Request, u64, u64),
    victim: Victim,
) -> LocalBoxFuture<'a, ()> {
    Box::pin(async move {
        let (expected, mut answer) = (sim.answer(&request), Vec::<TokenId>::new());
        sim.sleep(Duration::from_millis(arrival)).await;
        let result = async {
            let mut decode = engine.submit(request)?.await?;
            while let Some(token) = decode.try_next().await? {
                answer.push(token.id);
                sim.sleep(Duration::from_millis(pace)).await;
            }
            Ok(())
        };
        match (result.await, victim) {
            (Err(Error::Failed(Failure::Stopped)), Victim::Driver) => {
                assert!(expected.starts_with(&answer));
            }
            (result, _) => assert_eq!((result, answer), (Ok(()), expected)),
        }
    })
}

#[test]
fn a_request_dropped_at_any_await_point_returns_all_its_memory() {
    let seen = Arc::default();
    let parallel = small().lanes(Lanes::Parallel);
    for device in [small(), parallel.clone(), parallel.recurrence(Recurrence::new(5, Bytes(1)))] {
        for index in 0..callers().len() {
            let mut at = 0;
            while run(&device, Victim::Caller(index), at, &seen) {
                at += 1;
            }
        }
    }
    use Phase::{Decoding, Parked, Preempted, Reading, Waiting};
    let grants = [Waiting, Reading, Decoding, Parked, Preempted].map(Wait::Grant);
    let others = [Wait::Fence(Reading), Wait::Fence(Decoding), Wait::Caller];
    assert_eq!(seen.lock().unwrap().waits, grants.into_iter().chain(others).collect());
}

#[test]
fn a_driver_dropped_at_any_point_leaves_no_caller_waiting() {
    let seen = Arc::default();
    let device = small().lanes(Lanes::Parallel);
    let points = (0..).take_while(|&at| run(&device, Victim::Driver, at, &seen));
    assert!(points.count() > 50);
}
