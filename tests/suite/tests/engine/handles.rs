//! What `Engine`, `Read` and `Decode` promise their callers.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join;
use futures::{FutureExt, StreamExt, TryStreamExt};
use laneway_core::{
    Capabilities, Ending, Event, Failure, Fault, Finish, Refusal, RequestId, Sampling, Step, Token,
    Tokens, View,
};
use laneway_engine::{Backend, Builder, Engine, Error, Sampled, async_trait};
use laneway_policies::chunk_limit;
use laneway_sim::Sim;

use crate::{answer, drive, request, small};

/// Adds an observer to `builder` that calls `pick` on each event, and collects what it returns.
fn noting<T: Send + 'static>(
    builder: Builder,
    pick: impl Fn(&Event<'_>) -> Option<T> + Send + 'static,
) -> (Builder, Arc<Mutex<Vec<T>>>) {
    let notes = Arc::new(Mutex::new(Vec::new()));
    let kept = notes.clone();
    (
        builder
            .observer(move |_: &View, event: &Event<'_>| kept.lock().unwrap().extend(pick(event))),
        notes,
    )
}

fn heights(event: &Event<'_>) -> Option<u32> {
    if let Event::Launched { step, .. } = event { Some(step.rows().0) } else { None }
}

#[test]
fn a_read_shows_its_progress_and_an_answer_what_was_cached() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()).policy(chunk_limit(Tokens(16))), async |engine| {
        let mut read = engine.submit(request(0, 40, 1)).unwrap();
        let (handle, mut seen) = (read.handle(), Vec::new());
        while (&mut read).now_or_never().is_none() {
            seen.push(handle.progress().read.0);
            sim.sleep(Duration::from_micros(100)).await;
        }
        seen.dedup();
        assert_eq!((seen, handle.progress().read), (vec![0, 16, 32], handle.progress().prompt));

        let mut decode = engine.submit(request(0, 43, 2)).unwrap().await.unwrap();
        assert_eq!((decode.cached(), decode.finish()), (Tokens(40), None));
        assert_eq!(((&mut decode).count().await, decode.finish()), (2, Some(Finish::Length)));
    });
}

#[test]
fn a_stopped_answer_is_finished_and_gives_nothing_more() {
    let sim = Sim::new(small());
    let (builder, endings) = noting(Engine::builder(sim.clone()), |event| match event {
        Event::Ended { ending, .. } => Some((*ending).clone()),
        _ => None,
    });
    drive(&sim, builder, async |engine| {
        let mut decode = engine.submit(request(0, 4, 80)).unwrap().await.unwrap();
        decode.stop();
        assert_eq!((decode.next().await, decode.finish()), (None, Some(Finish::Stop)));
    });
    assert_eq!(*endings.lock().unwrap(), [Ending::Finished(Finish::Stop)]);
}

#[test]
fn a_full_queue_refuses_at_submit_until_a_request_ends() {
    let sim = Sim::new(small().slots(1));
    drive(&sim, Engine::builder(sim.clone()).queue(1), async |engine| {
        let [first, _second, third] = [0, 1, 2].map(|text| engine.submit(request(text, 4, 2)));
        assert_eq!(third.unwrap_err(), Error::Refused(Refusal::QueueFull { limit: 1 }));
        answer(first.unwrap()).await.unwrap();
        assert!(engine.submit(request(2, 4, 2)).is_ok());
    });
}

#[test]
fn a_policy_is_swapped_under_a_live_request_and_one_that_does_not_load_changes_nothing() {
    let sim = Sim::new(small());
    let builder = Engine::builder(sim.clone()).policy(chunk_limit(Tokens(8)));
    let (builder, heights) = noting(builder, heights);
    drive(&sim, builder, async |engine| {
        let read = engine.submit(request(0, 64, 1)).unwrap();
        for (text, from) in [("chunk_limit(oops)", 8), ("chunk_limit(24)", 16)] {
            while read.progress().read < Tokens(from) {
                sim.sleep(Duration::from_micros(100)).await;
            }
            let swapped = laneway_policies::parse(text).map(|policy| engine.set_policy(policy));
            assert_eq!(swapped.is_ok(), from == 16);
        }
        assert_eq!(answer(read).await.unwrap(), sim.answer(&request(0, 64, 1)));
    });
    assert_eq!(*heights.lock().unwrap(), [8, 8, 8, 24, 16]);
}

#[test]
fn a_sampled_request_without_a_seed_gets_one_of_its_own() {
    let sim = Sim::new(small());
    drive(&sim, Engine::builder(sim.clone()), async |engine| {
        let warm = Sampling::greedy().temperature(1.0);
        let ask = async |it: &Sampling| {
            answer(engine.submit(request(0, 4, 8).sampling(it.clone()))?).await
        };
        assert_ne!(ask(&warm).await.unwrap(), ask(&warm).await.unwrap());
        assert_eq!(ask(&warm.clone().seed(7)).await.unwrap(), ask(&warm.seed(7)).await.unwrap());
    });
}

#[test]
fn how_often_the_driver_is_polled_changes_no_decision() {
    let decisions = |extra_polls: usize| {
        let sim = Sim::new(small());
        let builder = Engine::builder(sim.clone()).policy(chunk_limit(Tokens(8)));
        let (builder, notes) = noting(builder, |event| match event {
            Event::Decided { .. } => Some(0),
            event => heights(event),
        });
        let (engine, mut driver) = builder.build().unwrap();
        let reads: Vec<_> =
            (0..6).map(|text| engine.submit(request(text, 20, 9)).unwrap()).collect();
        drop(engine);
        let eager = poll_fn(|cx| (0..=extra_polls).map(|_| driver.poll_unpin(cx)).last().unwrap());
        sim.block_on(eager).unwrap();
        drop(reads);
        std::mem::take(&mut *notes.lock().unwrap())
    };
    assert!(decisions(0).len() > 50);
    assert_eq!(decisions(0), decisions(3));
}

#[test]
fn a_back_end_that_panics_fails_its_requests_and_not_the_host() {
    struct Brittle;
    #[async_trait]
    impl Backend for Brittle {
        fn capabilities(&self) -> Capabilities {
            small()
        }

        async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
            assert_eq!(step.id.0, 0, "only the first step works");
            Ok(vec![Ok(Token::new(7, 0.0))])
        }

        fn release(&self, _: RequestId) {
            panic!("nor does this");
        }
    }
    let (engine, driver) = Engine::builder(Brittle).build().unwrap();
    let host = async move {
        let decode = engine.submit(request(0, 4, 9)).unwrap().await.unwrap();
        decode.map_ok(|token| token.id).collect::<Vec<_>>().await
    };
    let lost = Error::Failed(Failure::Backend(Fault::lost("it panicked")));
    assert_eq!(futures::executor::block_on(join(host, driver)).0, [Ok(7), Err(lost)]);
}

#[test]
fn skipping_the_rest_of_an_answer_lets_it_finish_even_after_a_stall() {
    let sim = Sim::new(small());
    let (builder, notes) = noting(Engine::builder(sim.clone()).buffer(4), |event| match event {
        Event::Stalled(job) | Event::Ended { job, .. } => Some(job.generated),
        _ => None,
    });
    drive(&sim, builder, async |engine| {
        let decode = engine.submit(request(0, 5, 40)).unwrap().await.unwrap();
        sim.sleep(Duration::from_secs(1)).await;
        assert_eq!(decode.skip_rest().await, Ok(()));

        let late = request(1, 5, 80).timeout(Duration::from_millis(20));
        let error = engine.submit(late).unwrap().await.unwrap().skip_rest().await;
        assert!(matches!(error, Err(Error::Failed(Failure::TimedOut(_)))), "{error:?}");
    });
    assert_eq!(notes.lock().unwrap()[..2], [Tokens(4), Tokens(40)]);
}
