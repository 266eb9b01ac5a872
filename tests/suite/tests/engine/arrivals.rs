//! A request's time before its submit, and a stream's time after its caller has stopped reading.

use std::sync::mpsc;

use futures::future::{join, join_all, pending};
use futures::{FutureExt, StreamExt};
use laneway_core::{Event, Failure, Refusal, View};
use laneway_engine::{Engine, Error, Health, Shutdown};
use laneway_sim::Sim;

use crate::{answer, drive, ms, request, small};

#[test]
fn timeouts_and_waits_count_from_the_arrival() {
    let (sim, (note, noted)) = (Sim::new(small()), mpsc::channel());
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Arrived(job) = event {
            note.send(view.waited(job)).unwrap();
        }
    };
    drive(&sim, Engine::builder(sim.clone()).observer(observer), async |engine| {
        let (timed, timed_out) = (request(0, 4, 90).timeout(ms(100)), Failure::TimedOut(ms(100)));
        let mut arrivals = [engine.arrive(), engine.arrive()];
        assert_eq!(engine.report().waiting, 2);
        sim.sleep(ms(99)).await;
        let read = arrivals[0].submit(timed.clone()).unwrap();
        arrivals[1].describe(&timed);
        let (submitted, preparing) = join(answer(read), arrivals[1].within(pending::<()>())).await;
        assert_eq!(submitted, Err(Error::Failed(timed_out.clone())));
        assert_eq!(preparing, Err(Error::Failed(timed_out)));
        assert_eq!(arrivals[1].waited(), ms(100));
        drop(arrivals);
        assert_eq!(engine.report().waiting, 0);
    });
    assert_eq!(noted.try_iter().collect::<Vec<_>>(), [ms(99)]);
}

#[test]
fn a_drain_finishes_what_has_arrived_and_an_abort_does_not() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()), async |engine| {
        let (mut early, mut aborted) = (engine.arrive(), engine.arrive());
        engine.shutdown(Shutdown::Drain);
        let refusal = Error::Refused(Refusal::ShuttingDown);
        assert_eq!(engine.arrive().submit(request(0, 4, 3)).unwrap_err(), refusal);
        sim.sleep(ms(5000)).await;
        early.reserve(1).unwrap();
        let read = early.submit(request(0, 4, 3)).unwrap();
        assert_eq!(answer(read).await, Ok(sim.answer(&request(0, 4, 3))));
        assert_eq!(engine.health(), Health::Draining);

        engine.shutdown(Shutdown::Abort);
        assert_eq!(aborted.within(pending::<()>()).await, Err(Error::Failed(Failure::Aborted)));
        assert_eq!(aborted.submit(request(0, 4, 3)).unwrap_err(), refusal);
    });
}

#[test]
fn a_drain_ends_when_its_last_arrival_gives_up() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()), async |engine| {
        let arrival = engine.arrive();
        engine.shutdown(Shutdown::Drain);
        sim.sleep(ms(5000)).await;
        assert!(engine.stopped().now_or_never().is_none());
        drop(arrival);
        engine.stopped().await;
    });
}

#[test]
fn unread_streams_are_counted_and_then_dropped_but_a_slow_reader_is_not() {
    let sim = Sim::new(small().slots(2));
    drive(&sim, Engine::builder(sim.clone()).queue(2).buffer(8), async |engine| {
        let stream = |text| engine.submit(request(text, 4, 12).stall_timeout(ms(10_000)));
        let [slow, unread @ ..] = [0, 1, 2, 3].map(|text| stream(text).unwrap());
        let mut slow = slow.await.unwrap();
        sim.sleep(ms(9000)).await;
        assert_eq!((engine.report().running, engine.report().waiting), (2, 2));
        assert!(stream(4).is_err());

        slow.next().await.unwrap().unwrap();
        sim.sleep(ms(9000)).await;
        assert_eq!(engine.report().running + engine.report().waiting, 1);
        assert_eq!(slow.map(Result::unwrap).count().await, 11);
        for answer in join_all(unread.map(answer)).await {
            assert_eq!(answer, Err(Error::Failed(Failure::Unread(ms(10_000)))));
        }
    });
}

#[test]
fn without_a_stall_timeout_an_unread_stream_is_dropped_only_to_make_room() {
    for (away_for, is_crowded) in [(3_600_000, false), (59_000, true), (61_000, true)] {
        let sim = Sim::new(small().slots(1));
        drive(&sim, Engine::builder(sim.clone()).queue(0).buffer(2), async |engine| {
            let unread = engine.submit(request(0, 4, 12)).unwrap();
            sim.sleep(ms(away_for)).await;
            if is_crowded {
                assert!(engine.submit(request(1, 4, 2)).is_err());
                sim.sleep(ms(1)).await;
            }
            let is_dropped = is_crowded && away_for > 60_000;
            assert_eq!(engine.try_room().is_ok(), is_dropped);
            assert_eq!(answer(unread).await.is_err(), is_dropped);
        });
    }
}
