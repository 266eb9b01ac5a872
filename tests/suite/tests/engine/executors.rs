//! Runs the same test on three executors, with the system's clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, join, join_all};
use laneway_core::{Ending, Event, Failure, LinearCosts, Pages, View};
use laneway_engine::{Engine, Error, SystemClock};
use laneway_sim::Sim;

use crate::{answer, request, small};

type Task = BoxFuture<'static, ()>;

/// Submits more requests than the engine has room for, one that is dropped, and one that times out.
/// `spawn` starts a task on the executor under test.
async fn exercise(spawn: impl Fn(Task) -> Task) {
    let costs = LinearCosts::default().layer(2e-5).row(1e-6);
    let sim = Sim::new(small()).with_costs(costs).with_clock(SystemClock::new());
    let policy = laneway_policies::load("default").unwrap();
    let (expire, expired) = oneshot::channel();
    let (mut expire, memory) = (Some(expire), Arc::new(Mutex::new(None)));
    let latest = memory.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        *latest.lock().unwrap() = Some((view.free_slots(), view.memory().held));
        if let Event::Ended { ending: Ending::Failed(_), .. } = event {
            expire.take().unwrap().send(()).unwrap();
        }
    };
    let builder = Engine::builder(sim.clone()).policy(policy).observer(observer);
    let (engine, driver) = builder.buffer(4).build().unwrap();

    let callers = (0..12).map(|text| {
        let (engine, request) = (engine.clone(), request(text, 5 + 4 * text, 30));
        let expected = sim.answer(&request);
        spawn(Box::pin(async move {
            let read = engine.submit(request).unwrap();
            if text == 5 {
                drop(read.await.unwrap());
            } else {
                assert_eq!(answer(read).await.unwrap(), expected);
            }
        }))
    });
    let callers = join_all(callers);
    let host = async move {
        callers.await;
        // The caller takes none of this request's tokens, so only its timeout can end it.
        let timeout = Duration::from_millis(20);
        let unread = engine.submit(request(99, 3, 50).timeout(timeout)).unwrap();
        expired.await.unwrap();
        assert_eq!(answer(unread).await, Err(Error::Failed(Failure::TimedOut(timeout))));
        let report = engine.report();
        assert!(report.corrections.is_empty() && report.ejection.is_none(), "{report:?}");
    };
    // The driver resolves once `host` has dropped the last handle.
    join(host, spawn(driver.boxed())).await;
    assert_eq!(*memory.lock().unwrap(), Some((3, Pages(0))));
}

#[test]
fn on_smol() {
    smol::block_on(exercise(|task| smol::spawn(task).boxed()));
}

#[test]
fn on_tokio() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
    runtime.block_on(exercise(|task| tokio::spawn(task).map(Result::unwrap).boxed()));
}

#[test]
fn on_no_executor_at_all() {
    futures::executor::block_on(exercise(|task| task));
}
