//! The budget for the memory that requests hold outside the KV pool.

use std::cell::Cell;

use futures::FutureExt;
use futures::future::join_all;
use laneway_core::{Bytes, Picture, PictureContent, Refusal, Request, Rows, Tokens};
use laneway_engine::{Arrival, Builder, Engine, Error};
use laneway_sim::Sim;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{answer, drive, ms, request, small};

const MIB: u64 = 1 << 20;
const BUDGET: Bytes = Bytes(64 * MIB);
const FULL: Error = Error::Refused(Refusal::OverBudget { budget: BUDGET });

fn budgeted() -> (Sim, Builder) {
    let sim = Sim::new(small().picture_row(Bytes(MIB)));
    (sim.clone(), Engine::builder(sim).request_memory(BUDGET))
}

/// A request with a picture of this many mebibytes.
fn heavy(text: u32, mebibytes: u32) -> Request {
    let numbers = vec![0.0; mebibytes as usize * MIB as usize / size_of::<f32>()];
    let picture = Picture::new(Tokens(1), Rows(mebibytes), [text as u8; 32]);
    request(text, 60, 2).picture(picture.content(PictureContent::Rows(numbers.into())))
}

#[test]
fn queued_requests_are_charged_until_they_end() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let reads = [0, 1, 2, 3].map(|text| engine.submit(heavy(text, 13)).unwrap());
        assert!(engine.report().request_memory > Bytes(52 * MIB));
        assert_eq!(engine.submit(heavy(4, 13)).unwrap_err(), FULL);
        let short = engine.submit(request(5, 4, 2)).unwrap();

        let patient = engine.submit_waiting(heavy(4, 13)).await.unwrap();
        let answers = join_all(reads.into_iter().chain([short, patient]).map(answer)).await;
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
        assert_eq!(engine.report().request_memory, Bytes::ZERO);
    });
}

#[test]
fn what_can_never_fit_is_refused_without_waiting() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let error = engine.submit_waiting(heavy(0, 48)).now_or_never().unwrap().unwrap_err();
        let words = "it needs 48.0 MiB of memory, and one request may take 48.0 MiB";
        assert!(error.to_string().contains(words), "{error}");
        assert!(engine.submit(heavy(0, 47)).is_ok());
    });
}

#[test]
fn an_answer_that_nobody_has_read_stays_charged_for_its_tokens_alone() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let unread = engine.submit(heavy(0, 13)).unwrap();
        sim.sleep(ms(5000)).await;
        assert!((Bytes(1)..Bytes(1024)).contains(&engine.report().request_memory));
        drop(unread);
        assert_eq!(engine.report().request_memory, Bytes::ZERO);
    });
}

#[test]
fn text_passes_pictures_and_a_short_request_passes_both() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let arrivals = [(); 5].map(|()| engine.arrive());
        let _pictures = arrivals[0].charge_as(Bytes(48 * MIB), true).await.unwrap();
        let mut picture = arrivals[1].charge_as(Bytes(2 * MIB), true).boxed_local();
        assert!((&mut picture).now_or_never().is_none());
        let _text = arrivals[2].charge(Bytes(12 * MIB)).now_or_never().unwrap().unwrap();
        let mut text = arrivals[3].charge(Bytes(2 * MIB)).boxed_local();
        assert!((&mut text).now_or_never().is_none());

        // Even after requests of 128 KiB have taken all that they can, one of 64 KiB finds room.
        let take = |kibibytes: u64| arrivals[4].try_charge(Bytes(kibibytes << 10)).ok();
        let small: Vec<_> = std::iter::from_fn(|| take(128)).collect();
        assert_eq!(small.len(), 16);
        assert!(arrivals[4].charge(Bytes(64 << 10)).now_or_never().unwrap().is_ok());
    });
}

#[test]
fn memory_goes_by_priority_and_then_by_arrival() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let (holder, served) = (engine.arrive(), &Cell::new(0));
        let held = holder.try_charge(Bytes(40 * MIB)).unwrap();
        let (engine, sim) = (&engine, &sim);
        let wait = async |(at, priority)| {
            sim.sleep(ms(at)).await;
            let mut arrival = engine.arrive();
            arrival.describe(&Request::default().priority(priority));
            let _charge = arrival.charge(Bytes(40 * MIB)).await.unwrap();
            served.replace(served.get() + 1)
        };
        let waiters = join_all([(1, 0), (2, -1), (3, 0), (4, 1)].map(wait));
        let (order, ()) = futures::join!(waiters, sim.sleep(ms(10)).map(|()| drop(held)));
        assert_eq!(order, [1, 3, 2, 0]);
    });
}

fn arrive(engine: &Engine, tenant: &str, priority: i32) -> Arrival {
    let mut arrival = engine.arrive();
    arrival.describe(&Request::default().tenant(tenant).priority(priority));
    arrival
}

#[test]
fn one_tenants_pictures_leave_room_for_another_tenant_and_another_priority() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let flood = [(); 12].map(|()| arrive(&engine, "a", 0));
        let mut claims =
            flood.each_ref().map(|it| it.charge_as(Bytes(4 * MIB), true).boxed_local());
        let held: Vec<_> = claims.iter_mut().filter_map(FutureExt::now_or_never).collect();
        assert_eq!(held.len(), 9);
        for other in [arrive(&engine, "b", 0), arrive(&engine, "a", 1)] {
            assert!(other.charge_as(Bytes(12 * MIB), true).now_or_never().unwrap().is_ok());
        }
    });
}

#[test]
fn when_too_much_waits_the_latest_of_the_lowest_priority_is_refused() {
    let (sim, builder) = budgeted();
    drive(&sim, builder, async |engine| {
        let held = engine.arrive().try_charge(Bytes(40 * MIB)).unwrap();
        let arrivals = [0, 0, 0, 1].map(|priority| arrive(&engine, "a", priority));
        let _bodies = arrivals.each_ref().map(|it| it.try_charge(Bytes(4 * MIB)).unwrap());
        let waits = join_all(arrivals.iter().map(|it| it.charge(Bytes(8 * MIB))));
        let (charges, ()) = futures::join!(waits, sim.sleep(ms(10)).map(|()| drop(held)));
        let errors: Vec<_> = charges.into_iter().map(Result::err).collect();
        assert_eq!(errors, [None, Some(FULL), Some(FULL), None]);
    });
}

#[test]
fn a_wait_that_nothing_could_end_fails_and_one_behind_a_live_request_goes_on() {
    for is_live in [false, true] {
        let (sim, builder) = budgeted();
        drive(&sim, builder.buffer(1), async |engine| {
            let _hoarded = engine.arrive().try_charge(Bytes(40 * MIB)).unwrap();
            let _stalled = is_live.then(|| engine.submit(request(0, 4, 9)).unwrap());
            let arrival = engine.arrive();
            let mut wait = arrival.charge(Bytes(40 * MIB)).boxed_local();
            assert!((&mut wait).now_or_never().is_none());
            sim.sleep(ms(59_000)).await;
            assert!((&mut wait).now_or_never().is_none());
            sim.sleep(ms(2000)).await;
            assert_eq!(wait.now_or_never().map(Result::unwrap_err), (!is_live).then_some(FULL));
        });
    }
}

/// A caller's arrival time, priority and leaving time, and the charges that it adds one by one.
/// Each charge has its kibibytes, whether it is for pictures, and the milliseconds of work that
/// follow.
type Caller = (u64, i32, u64, Vec<(u64, bool, u64)>);

fn caller() -> impl Strategy<Value = Caller> {
    let size = prop_oneof![0..1024_u64, 0..50 * 1024_u64];
    let stages = prop::collection::vec((size, any::<bool>(), 0..20_u64), 1..4);
    (0..50_u64, -1..2, prop_oneof![0..100_u64, Just(30_000)], stages)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn callers_that_hold_while_they_wait_never_pass_the_budget_or_deadlock(
        callers in prop::collection::vec(caller(), 1..24),
    ) {
        let (sim, builder) = budgeted();
        drive(&sim, builder, async |engine| {
            let (engine, sim, held) = (&engine, &sim, &Cell::new(0));
            let call = async |(at, priority, leaves, stages): Caller| {
                sim.sleep(ms(at)).await;
                let (mut arrival, mut charges) = (engine.arrive(), Vec::new());
                arrival.describe(&Request::default().priority(priority).timeout(ms(leaves)));
                for (size, for_pictures, work) in stages {
                    let Ok(charge) = arrival.charge_as(Bytes(size << 10), for_pictures).await
                    else { break };
                    held.set(held.get() + charge.bytes().0);
                    assert!(held.get() <= BUDGET.0);
                    charges.push(charge);
                    sim.sleep(ms(work)).await;
                }
                held.set(held.get() - charges.iter().map(|it| it.bytes().0).sum::<u64>());
                // The work of all the callers together takes under two seconds, so no caller should
                // wait that long for memory.
                assert!(arrival.waited() < ms(2000), "it waited until it timed out");
            };
            join_all(callers.iter().cloned().map(call)).await;
            let report = engine.report();
            assert_eq!((report.request_memory, report.waiting), (Bytes::ZERO, 0));
        });
    }
}
