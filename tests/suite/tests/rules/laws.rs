//! Ways of writing a policy that must give the same run.

use laneway_core::{Compose, Displace, Job, Rules, Tokens, View};
use laneway_policies::conditions::{calls_tool, has_pictures, longer_than, not, tool_is};
use laneway_policies::*;
use laneway_testkit::{Case, Run, cases};
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;

use crate::{ms, rules};

/// A rule in policy text, and the same rule in Rust.
type Twin = (&'static str, fn() -> Rules);

/// Rules that answer only `admit`, `pause`, `limit` and `reserve`, where the order of rules can't
/// matter.
const UNORDERED: &[Twin] = &[
    ("chunk_limit(700)", || chunk_limit(Tokens(700)).into()),
    ("chunk_limit(auto: 2048) when pictures or_else chunk_limit(auto)", || {
        let auto = chunk_limit(ChunkSize::Auto(Tokens(2048)));
        auto.when(has_pictures()).or_else(chunk_limit(ChunkSize::AUTO))
    }),
    ("interruptible(every: 30ms)", || interruptible(ms(30)).into()),
    ("give_way(ratio: 1.5, at_most: 1)", || give_way().ratio(1.5).at_most(1).into()),
    ("give_way when not pictures", || give_way().when(not(has_pictures()))),
    ("honor_yield", || honor_yield().into()),
    ("reserve_uploads", || reserve_uploads().into()),
    ("reserve_uploads(pictures: false)", || reserve_uploads().pictures(false).into()),
    ("queue_limit(3)", || queue_limit(3).into()),
    ("wait_limit(0.5s)", || wait_limit(ms(500)).into()),
    ("tenant_limit(2)", || tenant_limit(2).into()),
];

/// Rules whose order matters, because they answer some question on which the earlier rule wins.
const ORDERED: &[Twin] = &[
    ("overdue_first(passes: 3)", || overdue_first(3).into()),
    ("batch_by(variant)", || batch_by_variant().into()),
    ("priority(displace: park)", || priority().displace(Displace::Park).into()),
    ("earliest_deadline", || earliest_deadline().into()),
    ("cached_first(at_most: 2)", || cached_first().at_most(2).into()),
    ("fair_share(answer_cost: 3)", || fair_share().answer_cost(3.0).into()),
    ("shortest_first(ageing: 50%)", || shortest_first().ageing(0.5).into()),
    ("order_by(max_tokens - 2 * priority)", || {
        order_by(|_: &View, job: &Job| f64::from(job.most_allowed.0) - f64::from(2 * job.priority))
            .into()
    }),
    ("evict_by(read_tokens)", || evict_by(|_: &View, job: &Job| job.read.0.into()).into()),
    ("slice_layers(1) when prompt_tokens > 2_000", || {
        slice_layers(1).when(longer_than(Tokens(2000)))
    }),
    ("equal_chunks(round_to: 64)", || equal_chunks().round_to(Tokens(64)).into()),
    ("mixed_batch(budget: 256) when pictures", || mixed_batch(Tokens(256)).when(has_pictures())),
    ("ride_along(pause: 3 steps)", || ride_along(Interval::Steps(3.0)).into()),
    ("read_beside(pause: 4 steps)", || read_beside(Interval::Steps(4.0)).into()),
    ("decode_share(25%)", || decode_share(0.25).into()),
    ("gather(wait: 5ms, enough: 64)", || gather(ms(5)).enough(Tokens(64)).into()),
    ("batch_alike(ratio: 2)", || batch_alike().ratio(2.0).into()),
    ("snapshot_at(answer: true, branch: false)", || {
        snapshot_at().answer(true).branch(false).into()
    }),
    ("snapshot_every(40)", || snapshot_every(Tokens(40)).into()),
    ("no_snapshots when pictures", || no_snapshots().when(has_pictures())),
    ("retain(2s)", || retain(ms(2000)).into()),
    ("retain(3s) when not calls_tool", || retain(ms(3000)).when(not(calls_tool()))),
    (r#"retain_for_tool(1s) when tool == "search""#, || {
        retain_for_tool(ms(1000)).when(tool_is("search"))
    }),
];

fn some_rules() -> impl Strategy<Value = Vec<Twin>> {
    subsequence([ORDERED, UNORDERED].concat(), 3..12)
}

fn all(twins: &[Twin]) -> Rules {
    twins.iter().fold(Rules::default(), |rules, (_, make)| rules.and(make()))
}

/// Runs a policy with the same name for every rule, since a refusal quotes the rule's name.
fn outcome(case: &Case, policy: impl Fn() -> Rules) -> Run {
    case.trial(|| policy().named("a rule")).run(case.calls.clone())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn text_and_its_rust_twin_give_the_same_run(case in cases(), twins in some_rules()) {
        let text: String = twins.iter().map(|(line, _)| format!("{line}\n")).collect();
        let run = outcome(&case, || rules(&text));
        prop_assert!(run.ejection.is_none(), "{:?}", run.ejection);
        prop_assert!(run == outcome(&case, || all(&twins)));
    }

    #[test]
    fn and_is_associative(case in cases(), twins in some_rules().prop_shuffle()) {
        let third = twins.len() / 3;
        let [a, b, c] = [&twins[..third], &twins[third..2 * third], &twins[2 * third..]];
        let left = outcome(&case, || all(a).and(all(b)).and(all(c)));
        prop_assert!(left == outcome(&case, || all(a).and(all(b).and(all(c)))));
    }

    #[test]
    fn admit_pause_limit_and_reserve_ignore_the_order_of_rules(
        case in cases(),
        (twins, shuffled) in subsequence(UNORDERED, 2..=UNORDERED.len())
            .prop_flat_map(|twins| (Just(twins.clone()), Just(twins).prop_shuffle())),
    ) {
        let run = |twins| outcome(&case, || read_beside(ms(150)).and(all(twins)));
        prop_assert!(run(&twins) == run(&shuffled));
    }
}
