//! A request's tokens and log-probabilities are the same to the bit, however the engine runs it.

use std::sync::{Arc, Mutex};

use laneway_core::{Bytes, Lane, Lanes, Request, Rows, Rules, Sampling, Share, Step, Tokens};
use laneway_cpu::{Cpu, Isa};
use laneway_models::{Limits, Split, SplitModel};
use laneway_rigged::Rigged;
use laneway_suite::runs::{Cutter, PAGE, Run, run, run_with};
use laneway_suite::tiny;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

#[derive(Clone, Debug)]
struct Case {
    experts: bool,
    seed: u64,
    threads: usize,
    lanes: Lanes,
    requests: Vec<Request>,
    cutter: Cutter,
}

fn cases() -> impl Strategy<Value = Case> {
    let sampling = (any::<u64>(), 0..4).prop_map(|(seed, kind)| {
        let warm = Sampling::greedy().temperature(1.0).seed(seed).top_logprobs(3);
        match kind {
            0 => Sampling::greedy(),
            1 => warm.top_k(20).repetition_penalty(1.3),
            2 => warm.top_p(0.8).frequency_penalty(0.4),
            _ => warm.min_p(0.01).presence_penalty(0.7),
        }
    });
    // The prompts share a prefix of at least a page, and each answer grows into a new page.
    let own = (vec(0..200_u32, 1..80), PAGE + 2..PAGE + 12, sampling);
    let requests = (vec(0..200_u32, 64..80), vec(own, 2..=5)).prop_map(|(opening, own)| {
        let request = |(rest, length, sampling): (Vec<_>, _, _)| {
            let prompt = [&opening[..], &rest].concat();
            Request::new(prompt).max_tokens(Tokens(length)).sampling(sampling)
        };
        // The first request and the second score their prompts, the second from past a shared page.
        let mut requests: Vec<Request> = own.into_iter().map(request).collect();
        requests[0] = requests[0].clone().score_prompt(2);
        requests[1] = requests[1].clone().score_prompt_from(Tokens(PAGE + 1), 0);
        requests
    });
    let rows = prop_oneof![1..8_u32, 8..PAGE, PAGE..400];
    let share = select(&[Share::Blocking, Share::Beside, Share::Mixed]);
    let slice = proptest::option::of((4..32_u32).prop_map(Tokens));
    let cutter = (rows, 1..=4_u32, share, slice).prop_map(|(rows, layers, share, slice)| Cutter {
        rows: Rows(rows),
        layers,
        share,
        slice,
    });
    let lanes = select(&[Lanes::Shared, Lanes::Parallel]);
    (any::<bool>(), any::<u64>(), 1..=3_usize, lanes, requests, cutter).prop_map(
        |(experts, seed, threads, lanes, requests, cutter)| Case {
            experts,
            seed,
            threads,
            lanes,
            requests,
            cutter,
        },
    )
}

impl Case {
    /// The case's model, with its layers split over this many `stages`.
    fn model(&self, isa: Isa, threads: usize, lanes: Lanes, stages: u32) -> SplitModel {
        let config = if self.experts { tiny::granite() } else { tiny::llama() };
        let split = (0..stages).fold(Split::default(), |split, _| {
            let cpu = Cpu::with_isa(isa, threads.try_into().ok()).unwrap();
            // Every instruction set declares the same low speed, so that all get the same steps. At
            // the fastest one's own, a tiny model's steps are too short to be worth slicing.
            let cpu = Rigged::new(cpu).describe(|info| (info.lanes, info.flops) = (lanes, 25e9));
            split.stage(cpu, None)
        });
        split.load(&tiny::checkpoint(&config, self.seed), |_| {}).unwrap()
    }

    /// The case's requests, each with its own cache salt so that they share no pages.
    fn strangers(&self) -> Vec<Request> {
        let salted = self.requests.iter().cloned().zip(0..);
        salted.map(|(request, salt)| request.cache_salt(format!("{salt}"))).collect()
    }
}

/// Runs a case's requests under several schedules, and checks that the answers are the same.
/// Returns the steps of the runs whose policy was the case's `Cutter`.
fn check(case: &Case, isa: Isa) -> Result<Vec<Step>, TestCaseError> {
    let (roomy, strangers) = (Limits::default(), case.strangers());
    let one_by_one: Vec<_> = strangers.chunks(1).collect();
    let alone = run(&case.model(isa, 1, Lanes::Shared, 1), roomy, Rules::default(), &one_by_one);
    prop_assert!(
        alone.steps.iter().all(|step| step.pieces.len() == 1 && step.hidden_buffer.is_none())
    );
    prop_assert!(alone.cached.iter().all(|&cached| cached == Tokens::ZERO));

    let model = case.model(isa, case.threads, case.lanes, 1);
    let batch = run(&model, roomy, Rules::default(), &[&strangers]);
    prop_assert!(batch.answers == alone.answers, "a batch changed an answer");
    prop_assert!(batch.steps.iter().any(|step| step.sampled().count() == strangers.len()));

    let mut cut = run(&model, roomy, case.cutter.into(), &[&strangers]);
    prop_assert!(cut.answers == alone.answers, "cutting the reads changed an answer");

    let (first, rest) = case.requests.split_at(1);
    let cached = run(&model, roomy, case.cutter.into(), &[first, rest]);
    prop_assert!(cached.answers == alone.answers, "the prefix cache changed an answer");
    prop_assert!(cached.cached[1..].iter().all(|&cached| cached >= Tokens(PAGE)));

    // The pool holds every prompt, or any one whole request, but not all the answers as they grow.
    let pages = strangers.iter().map(|request| (request.prompt_len().0 + 1).div_ceil(PAGE));
    let tight = roomy.pool(Tokens(pages.sum::<u32>() * PAGE));
    let preempted = run(&model, tight, Rules::default(), &[&strangers]);
    prop_assert!(preempted.answers == alone.answers, "preemption changed an answer");
    prop_assert!(preempted.preempted_streams > 0);

    let all = run(&model, tight.slots(3), case.cutter.into(), &[&case.requests]);
    prop_assert!(all.answers == alone.answers, "all of them together changed an answer");

    for (stages, groups) in [(2, 2), (3, 1 + (case.seed % 3) as u32)] {
        let (model, limits) = (case.model(isa, 1, case.lanes, stages), tight.batch_groups(groups));
        let split = run(&model, limits, case.cutter.into(), &[&case.requests]);
        prop_assert!(split.answers == alone.answers, "{stages} stages changed an answer");
    }
    cut.steps.extend(cached.steps.into_iter().chain(all.steps));
    Ok(cut.steps)
}

#[test]
fn alone_batched_cut_cached_preempted_and_split_on_each_instruction_set() {
    let steps = Mutex::new(Vec::new());
    for isa in Isa::available() {
        let config = Config {
            cases: 8,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            max_shrink_iters: 50,
            ..Config::default()
        };
        let result = TestRunner::new(config)
            .run(&cases(), |case| check(&case, isa).map(|cut| steps.lock().unwrap().extend(cut)));
        result.unwrap_or_else(|failure| panic!("on {isa}: {failure}"));

        let steps = std::mem::take(&mut *steps.lock().unwrap());
        let ran = |kind, is: fn(&Step) -> bool| assert!(steps.iter().any(is), "no {kind} on {isa}");
        ran("chunk", |step| {
            step.pieces.iter().any(|it| !it.decodes && it.positions.start.0 % PAGE > 0)
        });
        ran("middle layers", |step| step.layers.start > 0 && step.layers.end < 3);
        ran("part of a hidden buffer", |step| step.pieces[0].hidden_at > Rows::ZERO);
        ran("scores after other rows", |step| step.scored().next().is_some_and(|it| it.row > 0));
        ran("scores of a slice", |step| step.work.scored > 0 && step.layers.start > 0);
        ran("read beside streams", |step| step.beside);
        ran("mixed step", |step| {
            step.lane == Lane::Read && step.pieces.iter().any(|it| it.decodes)
        });
    }
}

#[test]
fn dense_layers_and_shared_experts_among_routed_ones_in_any_cache_split_or_slice() {
    // With four stages, the first has only dense layers, and the last both starts and ends with one.
    let config = json!({
        "model_type": "qwen2_moe", "vocab_size": 211, "num_hidden_layers": 16, "hidden_size": 64,
        "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 256,
        "intermediate_size": 100, "shared_expert_intermediate_size": 72,
        "moe_intermediate_size": 40, "num_experts": 12, "num_experts_per_tok": 3,
        "mlp_only_layers": [0, 1, 2, 3, 6, 12, 15],
    });
    let checkpoint = tiny::checkpoint(&config, 1);
    let load = |stages, cache: Option<Bytes>| {
        let cpu = || Cpu::new(1.try_into().ok()).unwrap();
        let split = (0..stages).fold(Split::default(), |split, _| split.stage(cpu(), None));
        split.expert_memory(cache).load(&checkpoint, drop).unwrap()
    };
    let prompt = |seed: u32| Vec::from_iter((0..30 + seed).map(|at| (seed + at * at) % 211));
    let requests = [1, 2].map(|seed| Request::new(prompt(seed)).max_tokens(Tokens(4)));
    let requests = requests.map(|request| request.sampling(Sampling::greedy()).score_prompt(0));
    let limits = Limits::default().slots(2).max_rows(Rows(16));
    let resident = load(1, None);
    let wanted = run(&resident, limits, Rules::default(), &[&requests]).answers;
    let scores = resident.logprobs(&prompt(2), 1).unwrap();
    let with_ids = prompt(2).into_iter().skip(1).zip(scores.iter().map(|it| it.to_bits()));
    assert!(wanted[1].starts_with(&Vec::from_iter(with_ids)));

    let experts = |count: u64| Some(Bytes(count * 3 * 64 * 40 * 2));
    let slices =
        |layers| Cutter { rows: Rows(9), layers, share: Share::Beside, slice: None }.into();
    for (stages, cache) in [(1, experts(60)), (2, experts(35)), (4, experts(20)), (4, None)] {
        let model = load(stages, cache);
        let caches = model.backend(limits).unwrap().expert_meter().read().len();
        assert_eq!(caches, cache.map_or(0, |_| stages.min(3)));
        assert_eq!(model.logprobs(&prompt(2), 1).unwrap(), scores);
        for stream_all_from in [Rows(1), Rows::MAX] {
            for policy in [Rules::default(), slices(1), slices(3)] {
                let run =
                    run(&model, limits.stream_all_from(stream_all_from), policy, &[&requests]);
                assert!(run.answers == wanted, "{stages} stages, {cache:?}, {stream_all_from}");
            }
        }
    }

    // Of two stages, only the second has more experts than the cache holds.
    for (stages, cached_layers) in [(1, 9), (2, 6)] {
        let policy = laneway_policies::parse("read_by_layers").unwrap();
        let run = run(&load(stages, experts(60)), limits, policy, &[&requests]);
        assert!(run.answers == wanted, "{stages} stages, by layers");
        // A layer's experts are uploaded once for each prompt, even with dense layers in between.
        assert_eq!(run.staged_layers(), 2 * cached_layers);
    }
}

#[test]
fn right_wrong_and_no_guesses() {
    const ANSWER: usize = 20;
    let warm = Sampling::greedy().temperature(1.0).seed(7);
    let samplings = [Sampling::greedy(), warm.clone(), warm.repetition_penalty(1.3).top_k(20)];
    // Each answer crosses into a new page. A prompt's first id is its request's number.
    let requests = Vec::from_iter(samplings.into_iter().zip(0..).map(|(sampling, number)| {
        let prompt = Vec::from_iter(number..PAGE - 8);
        Request::new(prompt).max_tokens(Tokens::of(ANSWER)).sampling(sampling)
    }));
    let decodes =
        |run: &Run| run.steps.iter().flat_map(|it| &it.pieces).filter(|it| it.decodes).count();
    let cache = Some(Bytes(14 * 3 * 64 * 40 * 2));
    for (config, stages, cache) in [(tiny::llama(), 2, None), (tiny::granite(), 1, cache)] {
        let cpu = || Cpu::new(2.try_into().ok()).unwrap();
        let split = (0..stages).fold(Split::default(), |split, _| split.stage(cpu(), None));
        let model = split.expert_memory(cache).load(&tiny::checkpoint(&config, 1), drop).unwrap();
        let plain = run(&model, Limits::default(), Rules::default(), &[&requests]);
        let limits = Limits::default().max_guesses(4);
        let unused = run(&model, limits, Rules::default(), &[&requests]);
        assert!(unused.answers == plain.answers && decodes(&unused) == decodes(&plain));

        // The first `right` guesses of every step are the true tokens, and the others are not.
        for right in [0, 2, 4] {
            let answers = plain.answers.clone();
            let guesser = move |request: &Arc<Request>, answer: &[u32], most| {
                let truth = answers[request.prompt[0] as usize][answer.len()..].iter().take(most);
                let guess = |(at, &(id, _))| if at < right { id } else { (id + 1) % 200 };
                truth.enumerate().map(guess).collect()
            };
            let run = run_with(&model, limits, &[&requests], |builder| builder.guesser(guesser));
            assert!(run.answers == plain.answers, "{right} right guesses changed an answer");
            assert!(run.steps.iter().any(|step| step.pieces[0].guesses.len() == 4));
            assert_eq!(decodes(&run), requests.len() * (ANSWER - 1).div_ceil(right + 1));
        }
    }
}
