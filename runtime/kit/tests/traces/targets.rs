//! Which requests attain their targets, in runs whose times can be worked out by hand.

use std::sync::mpsc;
use std::time::Duration;

use laneway_core::{Event, Rules, Tokens, View};
use laneway_policies::Target;
use laneway_testkit::figures::{Figures, Misses};
use laneway_testkit::trace::{Generator, Trace};

use crate::{machine, parse};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A trace of these rows, each with a time in milliseconds, two lengths and the `columns`.
fn trace(columns: &str, rows: &str) -> Trace {
    parse(&format!("timestamp,input_length,output_length{columns}\n{rows}"))
}

fn simulate(trace: &Trace, first_token: Duration, per_token: Duration) -> Figures {
    let replay = trace.replay(Rules::default()).first_token_target(first_token);
    replay.per_token_target(per_token).simulate(&machine("")).unwrap()
}

/// How many requests attained, and how many missed on the first token, on a gap and by going
/// unanswered.
fn counts(figures: &Figures) -> [u64; 4] {
    let Misses { requests, first_token, gap, unanswered, .. } = figures.missed;
    assert_eq!(figures.attained + requests, figures.requests);
    assert_eq!(figures.attainment, figures.attained as f64 / figures.requests as f64);
    [figures.attained, first_token, gap, unanswered]
}

#[test]
fn a_wait_that_equals_its_target_attains_and_a_longer_one_misses() {
    // The first request waits 100 ms, and has one gap of 501 ms. The second waits 501 ms.
    let (trace, just_under) = (trace("", "0,100,20\n104,500,1"), Duration::from_nanos(1));
    let figures = simulate(&trace, ms(1000), ms(1000));
    let [wait, gap] = [figures.first_token.max, figures.gap.max].map(Duration::from_secs_f64);
    assert!(wait >= ms(500) && gap == ms(501));
    assert_eq!(counts(&simulate(&trace, wait, gap)), [2, 0, 0, 0]);
    assert_eq!(counts(&simulate(&trace, wait - just_under, gap)), [1, 1, 0, 0]);
    let figures = simulate(&trace, wait, gap - just_under);
    assert_eq!((counts(&figures), figures.goodput), ([1, 0, 1, 0], 1.0 / 0.619));
    // A request that misses in two ways is still one request.
    assert_eq!(counts(&simulate(&trace, ms(99), ms(500))), [0, 2, 1, 0]);
}

#[test]
fn rules_see_a_rows_own_target_or_else_the_replays() {
    let trace = trace(",first_token_target_ms,per_token_target_ms", "0,100,1,7,\n1,200,1,,8");
    let (log, seen) = mpsc::channel();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Arrived(job) = event {
            log.send([job.request.first_token_target, job.request.per_token_target]).unwrap();
        }
    };
    let replay = trace.replay(Rules::default()).observer(observer).per_token_target(ms(50));
    let target: Target = "prompt_tokens * 2ms".parse().unwrap();
    let figures = replay.first_token_target(target).simulate(&machine("")).unwrap();
    assert_eq!(Vec::from_iter(seen), [[7, 50], [400, 8]].map(|it| it.map(|it| Some(ms(it)))));
    assert_eq!(counts(&figures), [1, 1, 0, 0]);
}

#[test]
fn a_request_without_targets_attains_if_it_is_answered() {
    let trace = trace(",timeout_ms,tenant", "0,100,2,,a\n1001,0,2,,b\n2003,100,2,5,a\n3007,9,2,,a");
    let figures = trace.replay(Rules::default()).simulate(&machine("")).unwrap();
    assert_eq!((counts(&figures), figures.refused, figures.failed), ([2, 0, 0, 2], 1, 1));
    assert_eq!((figures.with_targets, figures.without_targets), (0, 3));
    // The only request of tenant b never reached the scheduler.
    let [a, b] = ["a", "b"].map(|name| figures.tenants[name]);
    assert_eq!((a.requests, a.attainment, a.goodput), (3, 2.0 / 3.0, figures.goodput));
    assert_eq!((b.requests, b.attainment, b.goodput), (1, 0.0, 0.0));
}

#[test]
fn a_request_that_a_rule_refuses_misses() {
    let policy = laneway_policies::parse("wait_limit(1ms)").unwrap();
    let trace = trace("", "0,100,20\n11,100,1");
    let replay = trace.replay(policy).first_token_target(ms(1000));
    let figures = replay.simulate(&machine("slots = 1")).unwrap();
    assert_eq!((counts(&figures), figures.refused), ([1, 0, 0, 1], 1));
}

#[test]
fn a_caller_that_leaves_is_judged_on_what_it_saw() {
    // The first token comes at 100 ms. From about 110 ms, a second prompt blocks the stream.
    let leaving_at = |millis: u32, first_token| {
        let rows = format!("0,100,900,{millis},\n111,500,1,,9000");
        let trace = trace(",cancel_after_ms,first_token_target_ms", &rows);
        let figures = simulate(&trace, ms(first_token), ms(50));
        assert_eq!(figures.cancelled, 1);
        counts(&figures)
    };
    assert_eq!(leaving_at(130, 100), [2, 0, 0, 0]);
    assert_eq!(leaving_at(300, 100), [1, 0, 1, 0]);
    assert_eq!(leaving_at(60, 100), [1, 0, 0, 1]);
    assert_eq!(leaving_at(60, 50), [1, 1, 0, 1]);
}

#[test]
fn a_replay_gives_up_before_overdue_requests_get_their_tokens() {
    // One stream holds the only slot for a second, while nine requests wait behind it.
    let trace = trace("", &format!("0,1,1000\n{}", "1,1,1\n".repeat(9)));
    let replay = trace.replay(Rules::default()).first_token_target(ms(20)).give_up_below(0.5);
    let figures = replay.simulate(&machine("slots = 1")).unwrap();
    assert!(figures.gave_up && figures.output_tokens < 25, "{figures:?}");
    assert_eq!((figures.missed.first_token, figures.violations), (9, 0));
}

#[test]
fn neither_judging_nor_giving_up_changes_a_run_that_attains() {
    let chats = Generator::new(1).lengths(Tokens(100), Tokens(8)).documents(0.0, Tokens(1));
    let trace = chats.trace(60);
    let run = |judged, share| {
        let replay = trace.replay(laneway_policies::load("default").unwrap());
        let replay = replay.first_token_target(ms(500)).per_token_target(ms(400));
        replay.judged(judged).give_up_below(share).simulate(&machine("")).unwrap()
    };
    let whole = run(true, 0.0);
    assert!((0.05..0.95).contains(&whole.attainment), "{whole:?}");
    assert_eq!(run(false, whole.attainment), whole);
    let stricter = whole.attainment + 0.01;
    assert!(run(false, stricter).attainment < stricter);
    assert!(run(false, 1.0).gave_up);
}
