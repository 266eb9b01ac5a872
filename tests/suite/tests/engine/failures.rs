//! Which requests a failure reaches. The tests run in virtual time, so a caller that is never told
//! shows up as a deadlock.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{join, join_all, select};
use laneway_core::{
    Compose, Event, Failure, Fault, Lanes, NoToken, Pages, Sampling, StepId, Time, Tokens, View,
};
use laneway_engine::{Backend, Engine, Error, Health};
use laneway_policies::{chunk_limit, read_beside};
use laneway_sim::{Mishap, Sim};

use crate::{answer, drive, ms, request, small};

#[test]
fn a_failed_step_fails_only_the_requests_in_it() {
    for (lanes, step) in [Lanes::Shared, Lanes::Parallel].into_iter().flat_map(each_step) {
        let sim = Sim::new(small().lanes(lanes)).with_mishaps([Mishap::FailedStep(step)]);
        let struck = Arc::new(Mutex::new(BTreeSet::new()));
        let noted = struck.clone();
        let observer = move |_: &View, event: &Event<'_>| match event {
            Event::Launched { step: launched, .. } if launched.id == step => {
                noted.lock().unwrap().extend(launched.pieces.iter().map(|piece| piece.id.0));
            }
            _ => {}
        };
        let policy = chunk_limit(Tokens(8)).and(read_beside(ms(20)));
        drive(
            &sim,
            Engine::builder(sim.clone()).policy(policy).observer(observer),
            async |engine| {
                let requests = [0, 1, 2, 3, 4].map(|text| request(text, 6 + 4 * text, 6));
                let reads = requests.clone().map(|request| engine.submit(request).unwrap());
                let mut failed = BTreeSet::new();
                for (answer, id) in join_all(reads.map(answer)).await.into_iter().zip(0..) {
                    match answer {
                        Err(Error::Failed(Failure::Backend(Fault::Step(_)))) => {
                            assert!(failed.insert(id))
                        }
                        answer => assert_eq!(answer, Ok(sim.answer(&requests[id as usize]))),
                    }
                }
                assert!(!failed.is_empty() && failed == *struck.lock().unwrap(), "{step:?}");
                assert_eq!(
                    (engine.health(), engine.report().memory.held),
                    (Health::Serving, Pages(0))
                );
            },
        );
    }
}

#[test]
fn an_arrival_hears_of_a_lost_back_end_before_it_makes_its_prompt() {
    let sim = Sim::new(small()).with_mishaps([Mishap::LostDevice(StepId(0))]);
    drive(&sim, Engine::builder(sim.clone()), async |engine| {
        let lost = answer(engine.submit(request(0, 4, 4)).unwrap()).await.unwrap_err();
        assert!(matches!(lost, Error::Failed(Failure::Backend(Fault::Lost(_)))), "{lost}");
        assert_eq!(engine.arrive().reserve(1), Err(lost));
    });
}

fn each_step(lanes: Lanes) -> impl Iterator<Item = (Lanes, StepId)> {
    (0..16).map(move |step| (lanes, StepId(step)))
}

/// Fills every slot and the queue, and has more callers wait for room. Returns the error that each
/// caller gets, and the engine's health at that moment.
async fn crowd(engine: &Engine) -> Vec<(Error, Health)> {
    let call = async |text| {
        let result = async { answer(engine.submit_waiting(request(text, 9, 40)).await?).await };
        (result.await.unwrap_err(), engine.health())
    };
    join_all((0..8).map(call)).await
}

#[test]
fn a_lost_device_fails_every_waiter_though_its_other_lane_hangs() {
    for (lanes, step) in [Lanes::Shared, Lanes::Parallel].into_iter().flat_map(each_step) {
        let hangs = Mishap::LateFence(StepId(step.0 + 1), ms(3_600_000));
        let sim = Sim::new(small().lanes(lanes)).with_mishaps([Mishap::LostDevice(step), hangs]);
        let policy = chunk_limit(Tokens(4)).and(read_beside(ms(20)));
        drive(&sim, Engine::builder(sim.clone()).policy(policy).queue(2), async |engine| {
            let heard = crowd(&engine).await;
            assert!(sim.clock().now() - Time::ZERO < ms(1000));
            let Health::Lost(fault) = engine.health() else { panic!("it is not lost") };
            let lost = Error::Failed(Failure::Backend(fault));
            assert_eq!(heard, vec![(lost.clone(), engine.health()); 8]);
            assert_eq!(engine.room().await.unwrap_err(), lost);
            assert_eq!(answer(engine.submit(request(0, 4, 4)).unwrap()).await, Err(lost));
        });
    }
}

#[test]
fn a_dropped_driver_fails_every_waiter() {
    for at in 0..20 {
        let sim = Sim::new(small());
        let (engine, driver) = Engine::builder(sim.clone()).queue(2).build().unwrap();
        let doomed = select(sim.sleep(ms(at)).boxed(), driver).map(drop);
        let (heard, ()) = sim.block_on(join(crowd(&engine), doomed)).unwrap();
        assert_eq!(heard, vec![(Error::Failed(Failure::Stopped), Health::Stopped); 8]);
        assert_eq!(engine.submit(request(0, 4, 4)).unwrap_err(), Error::Failed(Failure::Stopped));
        assert_eq!(engine.stopped().now_or_never(), Some(()));
    }
}

#[test]
fn a_driver_that_an_observer_brings_down_fails_its_requests() {
    let sim = Sim::new(small());
    let observer = |_: &View, event: &Event<'_>| assert!(!matches!(event, Event::Stepped { .. }));
    let (engine, driver) = Engine::builder(sim.clone()).observer(observer).build().unwrap();
    let read = engine.submit(request(0, 4, 4)).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| sim.block_on(driver))).is_err());
    assert_eq!(answer(read).now_or_never(), Some(Err(Error::Failed(Failure::Stopped))));
    assert_eq!(engine.health(), Health::Stopped);
}

#[test]
fn a_hook_steers_or_fails_its_own_request_and_no_other() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()), async |engine| {
        let counts = Sampling::greedy().hook(|answer, logits| logits[answer.len()] = f32::INFINITY);
        let panics = Sampling::greedy().hook(|answer, _| assert!(answer.len() < 2, "too long"));
        let ask = |it| answer(engine.submit(request(0, 4, 4).sampling(it)).unwrap());
        let answers = join_all([counts, panics, Sampling::greedy()].map(ask)).await;
        let panicked = Error::Failed(Failure::NoToken(NoToken::HookPanicked("too long".into())));
        assert_eq!(
            answers,
            [Ok(vec![0, 1, 2, 3]), Err(panicked), Ok(sim.answer(&request(0, 4, 4)))]
        );
    });
}
