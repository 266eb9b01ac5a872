//! Scoring a prompt through the engine: on a model, on an adapter and on the simulator. That the
//! scores don't depend on the schedule is tested in `same_answer.rs`, and by the kit's invariants.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{join, join_all};
use futures::{StreamExt, TryStreamExt};
use laneway::backend::Stage;
use laneway::{
    Adapter, Backend, Bytes, Capabilities, Engine, Error, Event, Failure, Fault, Finish, Limits,
    LinearCosts, Refusal, Request, Rows, Sampling, Token, TokenId, Tokens, View, policies,
};
use laneway_cpu::Cpu;
use laneway_models::Model;
use laneway_sim::{Bug, Sim};
use laneway_suite::tiny;
use laneway_testkit::{Call, Cue, Trial};

fn model() -> Model<Cpu> {
    let cpu = Cpu::new(1.try_into().ok()).unwrap();
    Model::load(cpu, &tiny::checkpoint(&tiny::llama(), 1), drop).unwrap()
}

fn ids(seed: u32, length: u32) -> Vec<TokenId> {
    (0..length).map(|at| (seed + at * at) % 200).collect()
}

fn serve<T>(backend: impl Backend, caller: impl AsyncFnOnce(Engine) -> T) -> T {
    let (engine, driver) = Engine::builder(backend).build().unwrap();
    block_on(join(caller(engine), driver)).0
}

/// The prompt's scores, the answer, and how much of the prompt was cached.
async fn ask(engine: &Engine, request: Request) -> Result<(Vec<Token>, Vec<Token>, u32), Error> {
    let decode = engine.submit(request)?.await?;
    let (scores, cached) = (decode.prompt_logprobs().to_vec(), decode.cached().0);
    Ok((scores, decode.try_collect().await?, cached))
}

fn only_scores(prompt: &[TokenId]) -> Request {
    Request::new(prompt).score_prompt(0).max_tokens(Tokens(0))
}

#[test]
fn an_answer_sent_back_as_a_prompt_scores_as_it_was_sampled() {
    serve(model().backend(Limits::default()).unwrap(), async |engine| {
        let warm = Sampling::greedy().temperature(1.5).top_logprobs(3).seed(1);
        let request = Request::new(ids(1, 70)).sampling(warm).max_tokens(Tokens(70));
        let (none, answer, _) = ask(&engine, request).await.unwrap();
        assert_eq!(none, []);
        let text = Vec::from_iter(ids(1, 70).into_iter().chain(answer.iter().map(|it| it.id)));
        let again = Request::new(text).max_tokens(Tokens(1));

        // Two pages are cached. Each may be used only if no row of it has to be scored.
        for (from, cached) in [(0, 0), (1, 0), (64, 0), (65, 64), (70, 64), (129, 128), (140, 128)]
        {
            let got = ask(&engine, again.clone().score_prompt_from(Tokens(from), 3)).await.unwrap();
            assert_eq!((got.0.len() as u32, got.1.len(), got.2), (140 - from.max(1), 1, cached));
            let shared = got.0.len().min(70);
            assert_eq!(got.0[got.0.len() - shared..], answer[70 - shared..], "from {from}");
        }
    });
}

#[test]
fn prompts_that_fill_the_context_are_scored_in_one_step_or_in_many() {
    let model = model();
    let prompts = Vec::from_iter((0..5).map(|seed| ids(seed, 100 - seed)));
    let expected = Vec::from_iter(prompts.iter().map(|ids| model.logprobs(ids, 1).unwrap()));
    for (slots, rows) in [(8, 512), (1, 512), (8, 2), (8, 1)] {
        let limits = Limits::default().context(Tokens(100)).slots(slots).max_rows(Rows(rows));
        let all = serve(model.backend(limits).unwrap(), async |engine| {
            join_all(prompts.iter().map(|ids| ask(&engine, only_scores(ids)))).await
        });
        for (got, expected) in all.into_iter().zip(&expected) {
            let (scores, answer, _) = got.unwrap();
            assert_eq!(
                (&Vec::from_iter(scores.iter().map(|it| it.logprob)), answer),
                (expected, vec![])
            );
        }
    }
}

/// A model whose likeliest token is the sum of the ids so far. It fails on the id 9.
fn adder(rows: u32) -> impl Backend {
    let forward = |sum: &mut u32, ids: &[TokenId]| {
        *sum += ids.iter().sum::<u32>();
        let logits = (0..10).map(|digit| if digit == *sum % 10 { 9_f32.ln() } else { 0.0 });
        if ids.contains(&9) { Err(Fault::step("a nine")) } else { Ok(logits.collect()) }
    };
    Adapter::new(10, Tokens(64)).max_rows(Rows(rows)).spawn(forward).unwrap()
}

#[test]
fn an_adapter_scores_and_a_failure_ends_one_request_alone() {
    for rows in [1, 3, 64] {
        let [good, bad] = serve(adder(rows), async |engine| {
            let good = Request::new([1, 2, 3, 5, 1]).score_prompt_from(Tokens(2), 1);
            let requests = [good.max_tokens(Tokens(2)), only_scores(&[1, 9, 1, 1])];
            join_all(requests.map(|it| ask(&engine, it))).await.try_into().unwrap()
        });
        let (scores, answer, _) = good.unwrap();
        let odds = |it: &Token| (it.id, (-it.logprob).exp().round(), it.top[0].0);
        assert_eq!(
            Vec::from_iter(scores.iter().map(odds)),
            [(3, 2.0, 3), (5, 18.0, 6), (1, 2.0, 1)]
        );
        assert_eq!(Vec::from_iter(answer.iter().map(|it| it.id)), [2, 4]);
        assert_eq!(bad, Err(Error::Failed(Failure::Backend(Fault::step("a nine")))));
    }
}

#[test]
fn no_answer_is_no_token_and_ends_by_length_whatever_would_have_come() {
    serve(adder(64), async |engine| {
        let request = only_scores(&[4]).stop_tokens([4]);
        let mut decode = engine.submit(request).unwrap().await.unwrap();
        assert_eq!((decode.next().await, decode.finish()), (None, Some(Finish::Length)));
        assert_eq!(decode.prompt_logprobs(), []);
    });
}

#[test]
fn what_can_not_be_scored_is_refused_by_name() {
    let unable = Capabilities::new(10, Tokens(8));
    assert_eq!(unable.fit(&only_scores(&[1, 2])), Err(Refusal::NoScoring));
    let (able, request) = (unable.scores_prompts(true), Request::new([1, 2]));
    for (request, words) in [
        (request.clone().score_prompt(65), "top_logprobs must be at most 64"),
        (request.clone().score_prompt_from(Tokens(3), 0), "at most the prompt's length"),
        (request.max_tokens(Tokens(0)), "max_tokens must be 1 or more"),
        (only_scores(&[1; 9]), "context of 8 tokens"),
        (only_scores(&[]), "empty"),
    ] {
        let refusal = able.fit(&request).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

fn simulated() -> Capabilities {
    let device = Capabilities::new(1000, Tokens(1 << 16)).slots(4).stages([Stage::new(4)]);
    device.hidden_buffers(2).shared_pages(true).scores_prompts(true)
}

#[test]
fn scores_are_charged_to_the_budget_until_their_caller_drops_them() {
    let sim = Sim::new(simulated()).spot_checked();
    let (engine, driver) =
        Engine::builder(sim.clone()).request_memory(Bytes(8 << 20)).build().unwrap();
    let caller = async move {
        let long = Request::new(vec![1; 30_000]).max_tokens(Tokens(1));
        let refused = engine.submit(long.clone().score_prompt(64)).unwrap_err();
        assert!(matches!(refused, Error::Refused(Refusal::PastBudget { .. })), "{refused}");
        let mut decode = engine.submit(long.score_prompt(2)).unwrap().await.unwrap();
        decode.by_ref().count().await;
        let tops =
            decode.prompt_logprobs().iter().map(|it| it.top.capacity() * size_of::<(u32, f32)>());
        let held = size_of_val(decode.prompt_logprobs()) + tops.sum::<usize>();
        let charged = engine.report().request_memory.get();
        assert!((held..2 * held).contains(&charged), "{charged} for {held}");
        drop(decode);
        assert_eq!(engine.report().request_memory, Bytes(0));
    };
    sim.block_on(join(caller, driver)).unwrap();
}

#[test]
fn scoring_keeps_within_the_streams_pause_though_it_costs_more_than_the_layers() {
    let costs = LinearCosts::default().layer(2.5e-3).row(2.5e-5).sample(1e-3);
    let scorer = Call::sized(4000, 1).with(|request| request.score_prompt(0));
    let run = Trial::new(Sim::new(simulated()).with_costs(costs).spot_checked())
        .policy(policies::parse("read_beside(pause: 50ms)").unwrap())
        .run([Call::sized(8, 400), scorer.on(0, Cue::Tokens(3))]);
    let [stream, scorer] = &run.assert_sound().assert_finished().records[..] else { panic!() };
    assert!(scorer.first_token_time().unwrap() > Duration::from_secs(4));
    assert!(stream.longest_pause <= Duration::from_millis(51), "{:?}", stream.longest_pause);
}

#[test]
fn a_preempted_read_scores_each_row_once_and_goes_on_from_the_cache() {
    let device = simulated().pages(laneway::Pages(40)).max_rows(Rows(100));
    let reads = Arc::new(Mutex::new(Vec::new()));
    let seen = reads.clone();
    let observer = move |_: &View, event: &Event<'_>| match event {
        Event::Launched { step, .. } if step.work.scored > 0 => {
            seen.lock().unwrap().push((step.pieces[0].positions.start.0, step.work.scored));
        }
        _ => {}
    };
    let scorer = Call::sized(500, 1).with(|request| request.score_prompt(1));
    let urgent = Call::sized(400, 1).with(|request| request.priority(1)).on(0, Cue::Steps(2));
    let trial = Trial::new(Sim::new(device)).observer(observer);
    let run =
        trial.policy(policies::parse("priority(displace: evict)").unwrap()).run([scorer, urgent]);
    assert_eq!(run.assert_sound().assert_finished().records[0].preemptions, 1);
    // The urgent prompt left 15 of the scorer's pages in the cache, and 300 rows had been scored.
    assert_eq!(
        *reads.lock().unwrap(),
        [(0, 100), (100, 100), (200, 100), (240, 40), (340, 100), (440, 59)]
    );
}

#[test]
fn the_kit_notices_a_score_from_the_wrong_page() {
    let scorer = Call::sized(100, 1).with(|request| request.score_prompt(0));
    let run = Trial::new(Sim::new(simulated()).with_bug(Bug::ReadsWrongPage)).run([scorer]);
    assert!(run.violations[0].detail.starts_with("row 0 of request 0 scores"), "{run:?}");
}
