//! What a check counts, requires, and says when it fails.

use laneway_core::{
    Admit, Capabilities, Compose, Event, Job, Lanes, Policy, Promise, Purpose, Question, Questions,
    Rules, Share, Tokens, View,
};
use laneway_sim::Mishap;
use laneway_testkit::{
    Breach, Call, Case, Check, CheckError, Consumer, Counterexample, Cue, ExploreError, Start,
    cases, check, fuzz,
};
use proptest::test_runner::{Config, RngAlgorithm, TestError, TestRng, TestRunner};

#[track_caller]
fn failure(check: Check<'_>) -> Counterexample {
    match check.run() {
        Err(CheckError::Broken(found)) => *found,
        other => panic!("{other:?}"),
    }
}

#[test]
fn no_policy_at_all_is_sound_and_meets_every_situation() {
    for (situation, cases) in &check(Rules::default).situations {
        assert!(*cases >= 5, "only {cases} cases had: {situation}");
    }
}

#[test]
fn the_cases_of_one_check_have_every_kind_of_device_and_caller() {
    let cases: Vec<_> = (0..Check::CASES).map(Case::from_seed).collect();
    let devices: [fn(&Case) -> bool; 11] = [
        |case| case.capabilities.stages.len() == 4 && case.capabilities.batch_groups > 1,
        |case| case.capabilities.lanes == Lanes::Parallel && case.capabilities.hidden_buffers == 0,
        |case| case.capabilities.lanes == Lanes::Shared && case.capabilities.hidden_buffers > 1,
        |case| case.capabilities.lendable_rows() < case.capabilities.max_rows,
        |case| case.capabilities.whole_pictures,
        |case| {
            let encoder = case.capabilities.encoder.as_ref().filter(|it| it.hidden_buffers > 0);
            encoder.is_some_and(|it| it.fewest_rows < it.rows && it.buffers_for(it.rows) > 1)
        },
        |case| case.capabilities.picture_row.is_some_and(|row| row.0 > 4 << 20),
        |case| case.capabilities.pool() < case.capabilities.context,
        |case| case.experts.is_some(),
        |case| case.mishaps.len() > 1,
        |case| case.reload.is_some(),
    ];
    for (kind, is) in devices.iter().enumerate() {
        assert!(cases.iter().any(is), "no device of kind {kind}");
    }
    let callers: [fn(&Call) -> bool; 9] = [
        |call| call.request.prompt.len() > 16_384,
        |call| call.request.pictures.len() > 1,
        |call| {
            call.request.pictures.iter().any(|it| it.positions().end == call.request.prompt_len())
        },
        |call| matches!(call.start, Start::Continuing(..)),
        |call| call.consumer == Consumer::Never,
        |call| call.cancel.is_some() && call.yields.is_some(),
        |call| call.request.first_token_target.is_some() && !call.request.labels.is_empty(),
        |call| call.request.max_tokens.is_none(),
        |call| call.repeats > 1024,
    ];
    for (kind, is) in callers.iter().enumerate() {
        assert!(cases.iter().flat_map(|case| &case.calls).any(is), "no caller of kind {kind}");
    }
}

#[test]
fn most_answers_end_before_the_length_that_rules_see() {
    let (mut early, mut finished) = (0, 0);
    for case in (0..64).map(Case::from_seed) {
        let run = case.trial(Rules::default).run(case.calls.clone());
        for record in run.records.iter().take(case.calls.len()).filter(|it| it.is_finished()) {
            let most = case.calls[record.call].request.max_tokens;
            early += usize::from(most != Some(Tokens::of(record.token_times.len())));
            finished += 1;
        }
    }
    assert!(finished / 2 < early && early < finished, "{early} of {finished}");
}

struct Mixed;

impl Policy for Mixed {
    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Mixed)
    }
}

#[test]
fn a_rule_that_never_has_an_opinion_is_marked() {
    let never = |_: &View, _: &Job| false;
    let summary = Check::new(|| Mixed.when(never).named("idle").and(Mixed)).cases(8).run().unwrap();
    let [(_, 0), (_, 8..)] = summary.opinions[..] else { panic!("{summary}") };
    let text = summary.to_string();
    assert!(
        text.lines().any(|line| line.starts_with("idle") && line.ends_with("not tested")),
        "{text}"
    );
}

struct AtArrival;

impl Promise for AtArrival {
    fn name(&self) -> String {
        "at arrival".into()
    }

    fn check(&mut self, _: &View, event: &Event<'_>) -> Option<Result<(), String>> {
        matches!(event, Event::Arrived(_)).then_some(Ok(()))
    }
}

#[test]
fn a_promise_is_counted_only_where_a_breach_would_fail_the_check() {
    let applied = |mishaps: Vec<Mishap>| {
        let check = Check::new(|| Mixed.expect(AtArrival)).cases(1).adapt(|case| {
            (case.calls, case.mishaps) = (vec![Call::sized(1, 1); 3], mishaps.clone());
        });
        check.run().unwrap().promises
    };
    assert_eq!(applied(Vec::new()), [("at arrival".into(), 3)]);
    let mishaps = (0..).map(|seed| Case::from_seed(seed).mishaps).find(|it| !it.is_empty());
    assert_eq!(applied(mishaps.unwrap()), [("at arrival".into(), 0)]);
}

#[test]
fn a_required_situation_must_arise() {
    let check = || {
        Check::new(Rules::default).cases(32).require("a queue", |view, _| view.waiting().len() > 1)
    };
    assert!(check().run().is_ok());
    let parked = check()
        .require("a parking", |_, event| matches!(event, Event::Parked(job) if !job.stalled));
    assert_eq!(parked.run(), Err(CheckError::Vacuous { situation: "a parking".into() }));
}

#[test]
fn an_invariant_of_ones_own_keeps_state_for_one_case() {
    let found = failure(Check::new(Rules::default).invariant("two arrivals at most", || {
        let mut arrivals = 0;
        move |_, event| {
            arrivals += u32::from(matches!(event, Event::Arrived(_)));
            if arrivals > 2 { Err("a third came".into()) } else { Ok(()) }
        }
    }));
    assert_eq!(found.violation.name(), "two arrivals at most");
    assert_eq!(found.case.calls, vec![Call::sized(1, 1); 3], "{found}");
}

/// A rule that panics when it ranks a request of the tenant `c`.
struct Fragile;

impl Policy for Fragile {
    fn rank(&self, _: &View, job: &Job, _: Purpose) -> Option<f64> {
        assert_ne!(job.request.tenant.as_deref(), Some("c"));
        None
    }
}

#[test]
fn a_panic_fails_with_the_rule_and_the_one_request_that_causes_it() {
    let found = failure(Check::new(|| Fragile));
    assert_eq!(found.violation.breach, Breach::Ejected);
    assert!(found.story.contains("Fragile panicked"), "{found}");
    assert_eq!(found.case.calls, [Call::sized(1, 1).with(|it| it.tenant("c"))], "{found}");
    assert!(Check::new(|| Fragile).allow_guard().seed(found.seed).cases(1).run().is_ok());
}

#[test]
fn proptest_shrinks_a_case_as_far() {
    let config =
        Config { failure_persistence: None, max_shrink_iters: 10_000, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&cases(), |case| {
        proptest::prop_assert!(case.calls.iter().all(|call| call.request.priority < 2));
        Ok(())
    });
    let Err(TestError::Fail(_, case)) = result else { panic!("{result:?}") };
    assert_eq!(case.calls, [Call::sized(1, 1).with(|it| it.priority(2))]);
}

/// A rule that admits one request at a time. Its bug: if that request ends while its step is in
/// flight, the rule never admits another.
#[derive(Default)]
struct Turnstile(bool);

impl Policy for Turnstile {
    fn answers(&self) -> Questions {
        [Question::Admit, Question::Observe].into()
    }

    fn admit(&self, _: &View, _: &Job) -> Option<Admit> {
        self.0.then(Admit::defer)
    }

    fn observe(&mut self, _: &View, event: &Event<'_>) {
        match event {
            Event::Admitted(_) => self.0 = true,
            Event::Ended { job, .. } if !job.in_flight => self.0 = false,
            _ => {}
        }
    }
}

fn device() -> Capabilities {
    Capabilities::new(1000, Tokens(32)).slots(2)
}

#[test]
fn exploring_walks_each_order_once() {
    // The events have two possible orders: the upload ring is reserved before or after the request
    // arrives. The request's one step follows either way.
    assert_eq!(Check::new(Rules::default).explore(device(), [Call::sized(1, 1)]), Ok(2));
    // Cancelling the request adds three possible orders of events. The cancel can come before the
    // step's fence in each of the two orders above, or before the upload ring is reserved if the
    // request arrived first.
    let dropped = Call::sized(1, 1).cancel(Cue::Steps(0));
    assert_eq!(Check::new(Rules::default).explore(device(), [dropped]), Ok(5));
    let four = vec![Call::sized(1, 1); 4];
    assert_eq!(Check::new(Rules::default).explore(device(), four), Err(ExploreError::TooLarge));
}

#[test]
fn exploring_finds_the_order_that_a_policy_fails_in() {
    let (check, call) = (Check::new(Turnstile::default), Call::sized(1, 1));
    assert!(check.explore(device(), [call.clone(), call.clone()]).is_ok());
    let error = check.explore(device(), [call.clone().cancel(Cue::Tokens(9)), call]).unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains("fails no_idle_with_work") && text.contains("dropped by its caller"),
        "{text}"
    );
}

#[test]
#[should_panic(expected = "the policy fails no_idle_with_work")]
fn so_does_the_fuzzing_harness() {
    for seed in 0..200_u32 {
        let bytes: Vec<_> =
            (0..600).map(|at: u32| ((seed + 1) * (at * at + 7) / 13) as u8).collect();
        fuzz::events(&bytes, &Check::new(Turnstile::default));
    }
}
