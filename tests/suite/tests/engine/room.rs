//! Waiting for room in the queue, directly and as a `tower::Service`.

use futures::FutureExt;
use futures::future::join_all;
use laneway::{EngineService, TextEngine, Tokenizer};
use laneway_core::{Failure, Refusal, RequestId, Tokens};
use laneway_engine::{Builder, Engine, Error, Shutdown};
use laneway_sim::Sim;
use laneway_suite::tiny;
use tower::{Service, ServiceExt};

use crate::{answer, drive, ms, request, small};

const FULL: Error = Error::Refused(Refusal::QueueFull { limit: 0 });

/// An engine with one slot and no queue. Its request stalls unless the caller takes the tokens.
fn narrow() -> (Sim, Builder) {
    let sim = Sim::new(small().slots(1));
    (sim.clone(), Engine::builder(sim).queue(0).buffer(2))
}

#[test]
fn waiters_get_room_in_order_and_nobody_slips_in() {
    let (sim, builder) = narrow();
    drive(&sim, builder, async |engine| {
        let (engine, sim) = (&engine, &sim);
        let call = async |text| {
            let read = engine.submit_waiting(request(text, 4, 3)).await.unwrap();
            let id = read.id();
            assert_eq!(answer(read).await.unwrap(), sim.answer(&request(text, 4, 3)));
            (id.0, engine.submit(request(9, 4, 3)).err())
        };
        let seen = join_all([0, 1, 2].map(call)).await;
        assert_eq!(seen, [(0, Some(FULL)), (1, Some(FULL)), (2, None)]);
    });
}

#[test]
fn room_that_is_not_used_is_passed_on() {
    let (sim, builder) = narrow();
    drive(&sim, builder, async |engine| {
        let place = engine.room().await.unwrap();
        let [gives_up, never_looks, mut patient] = [(); 3].map(|()| engine.room());
        drop(gives_up);
        assert_eq!(
            place.submit(request(0, 0, 1)).unwrap_err(),
            Error::Refused(Refusal::EmptyPrompt)
        );
        assert!((&mut patient).now_or_never().is_none());
        drop(never_looks);
        let read = patient.await.unwrap().submit(request(0, 4, 1)).unwrap();
        assert_eq!((read.id(), engine.submit(request(1, 4, 1)).err()), (RequestId(0), Some(FULL)));
    });
}

#[test]
fn a_request_that_could_never_run_does_not_wait_to_hear_it() {
    let (sim, builder) = narrow();
    drive(&sim, builder, async |engine| {
        let _held = engine.room().await.unwrap();
        let refused = engine.submit_waiting(request(0, 0, 1)).now_or_never().unwrap();
        assert_eq!(refused.unwrap_err(), Error::Refused(Refusal::EmptyPrompt));
    });
}

#[test]
fn the_wait_for_room_counts_against_the_timeout() {
    for held_for in [30, 300] {
        let (sim, builder) = narrow();
        drive(&sim, builder, async |engine| {
            let place = engine.room().await.unwrap();
            let holder = sim.sleep(ms(held_for)).map(|()| drop(place));
            let caller = async {
                let read = engine.submit_waiting(request(0, 4, 50).timeout(ms(100))).await?;
                // The engine has room again only when the request, whose tokens nobody takes, has
                // ended.
                drop(engine.room().await);
                answer(read).await
            };
            let caller = caller.map(Result::unwrap_err).shared();
            let early = sim.sleep(ms(99)).map(|()| assert!(caller.peek().is_none()));
            let late = sim.sleep(ms(101)).map(|()| assert!(caller.peek().is_some()));
            futures::join!(caller.clone(), holder, early, late);
            assert_eq!(caller.await, Error::Failed(Failure::TimedOut(ms(100))));
        });
    }
}

#[test]
fn a_service_is_ready_when_the_engine_has_room() {
    let (sim, builder) = narrow();
    drive(&sim, builder, async |engine| {
        let tokenizer = Tokenizer::from_json(&tiny::tokenizer(), None).unwrap();
        let mut service = EngineService::new(TextEngine::new(engine.clone(), tokenizer));
        service.ready().await.unwrap();
        let mut other = service.clone();
        assert!(other.ready().now_or_never().is_none());
        assert_eq!(service.clone().call(request(0, 4, 9)).await.unwrap_err(), FULL);

        let mut answer = service.call(request(0, 4, 9)).await.unwrap();
        assert!(other.ready().now_or_never().is_none());
        answer.text().await.unwrap();
        assert_eq!(other.oneshot(request(1, 5, 9)).await.unwrap().prompt_tokens(), Tokens(5));

        engine.shutdown(Shutdown::Drain);
        assert_eq!(service.ready().await.unwrap_err(), Error::Refused(Refusal::ShuttingDown));
    });
}

/// Checks at compile time that the public handles can be sent between threads.
const _: () = {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn owned<T: Send + Sync + Unpin + 'static>() {}
    let _ = [shared::<Engine>, shared::<TextEngine>, shared::<EngineService>];
    let _ = [shared::<laneway::Model>, shared::<laneway::ReadHandle>, shared::<laneway::Request>];
    let _ = [owned::<laneway::Answer>, owned::<laneway::Read>, owned::<laneway::Room>];
};
