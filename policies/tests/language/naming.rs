//! The names that reports use for rules and promises that are made in Rust.

use std::time::Duration;

use laneway_core::{Displace, Job, Policy, Promise, Tokens, View};
use laneway_policies::*;

use crate::names;

const TIME: Duration = Duration::from_micros(1500);

#[test]
fn a_rule_is_named_by_the_text_that_makes_it() {
    let cases: &[(&dyn Policy, &str)] = &[
        (&batch_alike().ratio(2.5), "batch_alike(ratio: 2.5)"),
        (&batch_by("adapter"), "batch_by(\"adapter\")"),
        (&batch_by_variant(), "batch_by(variant)"),
        (&cached_first().at_most(3), "cached_first(at_most: 3)"),
        (&chunk_limit(Tokens(700)), "chunk_limit(700)"),
        (&chunk_limit(ChunkSize::AUTO), "chunk_limit(auto)"),
        (&chunk_limit(ChunkSize::Auto(Tokens(6000))), "chunk_limit(auto: 6000)"),
        (&decode_share(0.25), "decode_share(0.25)"),
        (&earliest_deadline(), "earliest_deadline"),
        (&equal_chunks().round_to(Tokens(64)), "equal_chunks(round_to: 64)"),
        (&fair_share().answer_cost(3.0), "fair_share(answer_cost: 3)"),
        (&gather(TIME).enough(Tokens(64)), "gather(wait: 1.5ms, enough: 64)"),
        (&give_way().ratio(3.0).at_most(5), "give_way(ratio: 3, at_most: 5)"),
        (&honor_yield(), "honor_yield"),
        (&interruptible(Duration::from_micros(5)), "interruptible(every: 5µs)"),
        (&mixed_batch(Tokens(256)), "mixed_batch(budget: 256)"),
        (&overdue_first(7), "overdue_first(passes: 7)"),
        (&priority().displace(Displace::Park), "priority(displace: park)"),
        (&queue_limit(3), "queue_limit(3)"),
        (&ride_along(Interval::Steps(3.5)), "ride_along(pause: 3.5 steps)"),
        (&read_beside(TIME), "read_beside(pause: 1.5ms)"),
        (&read_beside(Interval::Steps(4.0)), "read_beside(pause: 4 steps)"),
        (&slice_layers(2), "slice_layers(2)"),
        (&read_by_layers(), "read_by_layers"),
        (&read_by_layers().gain(1.5), "read_by_layers(gain: 1.5)"),
        (&reserve_uploads().pictures(false), "reserve_uploads(pictures: false)"),
        (&retain(Duration::from_secs(90)), "retain(90s)"),
        (&retain_for_tool(Duration::from_secs(90)), "retain_for_tool(90s)"),
        (&shortest_first().ageing(0.5), "shortest_first(ageing: 0.5)"),
        (&snapshot_at().branch(false).prompt(true), "snapshot_at(prompt: true, branch: false)"),
        (&snapshot_at().answer(true), "snapshot_at(answer: true)"),
        (&snapshot_every(Tokens(4096)), "snapshot_every(4096)"),
        (&no_snapshots(), "no_snapshots"),
        (&tenant_limit(2), "tenant_limit(2)"),
        (&wait_limit(TIME), "wait_limit(1.5ms)"),
    ];
    for (rule, text) in cases {
        assert_eq!(rule.name(), *text);
        assert_eq!(names(text), [format!("{text} at policy:1")]);
    }

    // A closure can't be printed as policy text.
    let key = |_: &View, _: &Job| 0.0;
    assert_eq!([evict_by(key).name(), order_by(key).name()], ["evict_by(..)", "order_by(..)"]);
    let registry = Registry::default();
    let rest = registry.names().filter(|name| !cases.iter().any(|it| it.1.starts_with(name)));
    assert_eq!(rest.collect::<Vec<_>>(), ["evict_by", "order_by"]);
}

#[test]
fn so_is_a_promise() {
    for (promise, text) in [
        (promises::longest_pause(TIME), "longest_pause <= 1.5ms"),
        (promises::first_token(TIME), "first_token <= 1.5ms"),
        (promises::preemptions(1), "preemptions <= 1"),
        (promises::longest_gap(TIME), "longest_gap <= 1.5ms"),
        (promises::passed_over(16), "passed_over <= 16"),
    ] {
        assert_eq!(promise.name(), text);
        parse(&format!("expect {text}")).unwrap();
    }
}

#[test]
fn load_builds_what_it_is_asked_for() {
    let blocking = load("blocking").unwrap().names();
    assert_eq!(&*blocking[0], "chunk_limit(auto) at blocking.lane:4");
    assert!(load("blokcing").unwrap_err().to_string().contains("did you mean `blocking`?"));
}

#[test]
fn debug_output_shows_what_is_inside() {
    assert!(format!("{:?}", promises::preemptions(3)).contains("Preemptions(3)"));
    assert!(format!("{:?}", fair_share()).contains("accounts: {}"));
    assert!(format!("{:?}", Registry::default()).contains("\"give_way\""));
    let error = parse("giveway").unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
}
