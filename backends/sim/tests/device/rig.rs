//! A simulated machine with two stages, parallel lanes, expert caches and pictures, and a way to
//! run requests on it.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use futures::{TryStreamExt, join};
use laneway_core::plan::lending::Lending;
use laneway_core::{
    Bytes, Capabilities, Cut, Draft, Event, Job, Lanes, Limit, Lookup, Pages, Picture, Policy,
    Recurrence, Request, Rows, Share, Stage, Step, Time, TokenId, Tokens, View,
};
use laneway_engine::{Backend, Engine, Error};
use laneway_sim::{Experts, Sim};

pub fn machine() -> Sim {
    let lending = Lending::new(100, Bytes(1000), Bytes(40)).experts(2, 32);
    let capabilities = Capabilities::new(1 << 20, Tokens(4096))
        .slots(4)
        .pages(Pages(1024))
        .stages([Stage::new(2).lending(lending), Stage::new(2).lending(lending)])
        .batch_groups(2)
        .lanes(Lanes::Parallel)
        .hidden_buffers(2)
        .shared_pages(true)
        .picture_row(Bytes(10_240));
    Sim::new(capabilities).with_experts(Experts::new(32, 2, Bytes(1000)).ring(4))
}

/// The same machine with a hybrid model, which has coordinates and a table on the second stage.
pub fn hybrid_machine() -> Sim {
    let capabilities = machine().capabilities().recurrence(Recurrence::new(12, Bytes(1000)));
    let capabilities = capabilities.coordinates(true).lookups([Lookup::new(2, Bytes(10_240))]);
    Sim::new(capabilities).with_experts(Experts::new(32, 2, Bytes(1000)).ring(4))
}

/// [`traffic`] with a picture that has columns, and with its long prompt sent again much later.
pub fn repeated_traffic() -> Vec<(u64, Request)> {
    let mut traffic = traffic();
    traffic[2].1.pictures[0].columns = NonZeroU32::new(25);
    traffic.push((5000, traffic[2].1.clone()));
    traffic
}

/// Two short prompts with long answers, and 10 ms later a long prompt whose picture takes several
/// uploads. Each request comes with its arrival time in milliseconds.
pub fn traffic() -> Vec<(u64, Request)> {
    let picture = Picture::new(Tokens(7), Rows(1000), [9; 32]);
    vec![(0, request(20, 90)), (0, request(30, 90)), (10, request(1500, 5).picture(picture))]
}

/// A request that shares no prefix with one of another length.
pub fn request(prompt: u32, answer: u32) -> Request {
    Request::new((prompt..2 * prompt).collect::<Vec<_>>()).max_tokens(Tokens(answer))
}

/// Reads beside the streams, this many layers at a time.
pub struct Beside(pub u32);

impl Policy for Beside {
    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Beside)
    }

    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        Some(Cut::rows(limit).layers(self.0))
    }
}

/// Reads long prompts by layers beside the streams, 400 rows at a time.
pub struct ByLayers;

impl Policy for ByLayers {
    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Beside)
    }

    fn limit(&self, _: &View, _: &Draft<'_>) -> Option<Limit> {
        Some(Limit::rows(Rows(400)))
    }

    fn split(&self, _: &View, read: &Job, _: Rows) -> Option<Cut> {
        (read.prompt > Tokens(400)).then(Cut::by_layers)
    }
}

pub struct Run {
    pub answers: Vec<Result<Vec<TokenId>, Error>>,
    /// Every step in the order of the fences, with the time of its fence and its duration.
    pub steps: Vec<(Step, Time, Duration)>,
}

/// Runs `traffic` on `sim` under `policy`. Each request comes with its arrival time in
/// milliseconds.
pub fn run(sim: &Sim, policy: impl Policy, traffic: &[(u64, Request)]) -> Run {
    run_on(sim.clone(), sim, policy, traffic)
}

/// As `run`, but the engine's back end is `on`, which wraps `sim`.
pub fn run_on(on: impl Backend, sim: &Sim, policy: impl Policy, traffic: &[(u64, Request)]) -> Run {
    let steps = Arc::new(Mutex::new(Vec::new()));
    let log = steps.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Stepped { step, took, .. } = *event {
            log.lock().unwrap().push((step.clone(), view.now(), took));
        }
    };
    // The guesses are all right. They are used only if the back end declares `max_guesses`.
    let oracle = sim.clone();
    let guesser = move |request: &Arc<Request>, answer: &[TokenId], _| {
        oracle.answer(request).split_off(answer.len())
    };
    let builder = Engine::builder(on).policy(policy).observer(observer).guesser(guesser);
    let (engine, driver) = builder.build().unwrap();
    let clients = async move {
        let client = async |(at, request): &(u64, Request)| {
            sim.sleep(Duration::from_millis(*at)).await;
            engine.submit(request.clone())?.await?.map_ok(|token| token.id).try_collect().await
        };
        join_all(traffic.iter().map(client)).await
    };
    let (answers, ()) = sim.block_on(async { join!(clients, driver) }).unwrap();
    Run { answers, steps: std::mem::take(&mut steps.lock().unwrap()) }
}

impl Run {
    pub fn has_right_answers(&self, sim: &Sim, traffic: &[(u64, Request)]) -> bool {
        let expected = traffic.iter().map(|(_, request)| Ok(sim.answer(request)));
        expected.eq(self.answers.iter().cloned())
    }
}
