//! Draining, aborting and idling.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use futures::future::{join, join_all, select};
use laneway_core::{Failure, Pages, Refusal};
use laneway_engine::{Engine, Error, Health, Shutdown};
use laneway_sim::Sim;

use crate::{answer, drive, ms, request, small};

const SHUTTING_DOWN: Error = Error::Refused(Refusal::ShuttingDown);

#[test]
fn a_drain_finishes_what_is_live_and_refuses_the_rest() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()).queue(2), async |engine| {
        let requests = [0, 1, 2, 3, 4].map(|text| request(text, 8, 6));
        let reads = requests.clone().map(|request| engine.submit(request).unwrap());
        assert_eq!(engine.health(), Health::Serving);
        let shut = sim.sleep(ms(1)).map(|()| engine.shutdown(Shutdown::Drain));
        let (waiter, ()) = join(engine.submit_waiting(request(5, 8, 6)), shut).await;
        assert_eq!(waiter.unwrap_err(), SHUTTING_DOWN);
        assert_eq!(engine.submit(request(6, 8, 6)).unwrap_err(), SHUTTING_DOWN);
        assert_eq!(engine.health(), Health::Draining);

        engine.stopped().await;
        assert_eq!(engine.health(), Health::Stopped);
        assert_eq!(join_all(reads.map(answer)).await, requests.map(|it| Ok(sim.answer(&it))));
    });
}

#[test]
fn an_abort_at_any_time_fails_what_is_live_and_waits_for_the_device() {
    for at in 0..30 {
        let sim = Sim::new(small());
        drive(&sim, Engine::builder(sim.clone()).buffer(4), async |engine| {
            let reads = [0, 1, 2, 3, 4].map(|text| engine.submit(request(text, 8, 20)).unwrap());
            if at > 0 {
                sim.sleep(ms(at)).await;
            }
            engine.shutdown(Shutdown::Abort);
            engine.shutdown(Shutdown::Drain);
            engine.stopped().await;
            assert_eq!((engine.report().free_slots, engine.report().memory.held), (3, Pages(0)));
            for answer in join_all(reads.map(answer)).await {
                assert_eq!(answer, Err(Error::Failed(Failure::Aborted)));
            }
        });
        assert_eq!(sim.violations(), []);
    }
}

#[test]
fn an_abort_ends_a_drain_that_a_stalled_caller_holds_up() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()).buffer(4), async |engine| {
        let unread = engine.submit(request(0, 8, 20)).unwrap();
        engine.shutdown(Shutdown::Drain);
        sim.sleep(ms(5000)).await;
        assert!(engine.stopped().now_or_never().is_none());
        engine.shutdown(Shutdown::Abort);
        engine.stopped().await;
        assert_eq!(answer(unread).await, Err(Error::Failed(Failure::Aborted)));
    });
}

#[test]
fn nothing_wakes_an_idle_driver() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
    for preset in ["default", "fair", "strata"] {
        let sim = Sim::new(small());
        let builder = Engine::builder(sim.clone()).policy(laneway_policies::load(preset).unwrap());
        let (engine, mut driver) = builder.build().unwrap();
        let read = engine.submit(request(0, 40, 9).timeout(ms(60_000))).unwrap();
        sim.block_on(select(answer(read).boxed(), &mut driver)).unwrap();

        let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
        let waker = Waker::from(wakes.clone());
        assert!(driver.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
        sim.block_on(sim.sleep(ms(3_600_000))).unwrap();
        assert_eq!(wakes.0.load(Ordering::Relaxed), 0);
        let _read = engine.submit(request(0, 4, 1));
        assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
    }
}
