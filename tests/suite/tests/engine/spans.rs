//! A request's span, its waits and the engine's log lines, as a subscriber prints them.

use futures::future::join_all;
use laneway_core::{Capabilities, Pages, Request};
use laneway_engine::Engine;
use laneway_policies::parse;
use laneway_sim::Sim;
use tracing::subscriber::{NoSubscriber, with_default};
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{answer, drive, ms, request, small};

/// What `work` logs, with a line for each span as it closes.
fn logged(level: Level, work: impl FnOnce()) -> String {
    // Keep a second subscriber alive. With only one, `tracing` lets another test's thread disable a
    // call site for this test too.
    let _second = Dispatch::new(NoSubscriber::new());
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).with_ansi(false);
    with_default(logger.with_max_level(level).with_span_events(FmtSpan::CLOSE).finish(), work);
    std::fs::read_to_string(log).unwrap()
}

/// Submits each request of `calls` at the time given with it, in milliseconds.
fn run(capabilities: Capabilities, policy: &str, calls: Vec<(u64, Request)>) {
    let sim = Sim::new(capabilities);
    let builder = Engine::builder(sim.clone()).name("tiny").policy(parse(policy).unwrap());
    drive(&sim, builder, async |engine| {
        let call = async |(at, request)| {
            sim.sleep(ms(at)).await;
            answer(engine.submit(request)?).await
        };
        join_all(calls.into_iter().map(call)).await;
    });
}

/// The fields of each `wait` span that request `id` has in `log`.
fn waits(log: &str, id: u64) -> Vec<&str> {
    let own = log.lines().filter(|line| line.contains(&format!(" id={id}")));
    own.filter_map(|line| Some(line.split_once(":wait{")?.1.split_once("}: ")?.0)).collect()
}

#[test]
fn a_request_has_one_span_inside_its_callers() {
    let log = logged(Level::INFO, || {
        let calls = vec![
            (0, request(0, 10, 3).tenant("acme").priority(2)),
            (100, request(0, 10, 80).tenant("acme").timeout(ms(20))),
        ];
        tracing::info_span!("handler").in_scope(|| run(small(), "default", calls));
    });
    let spans: Vec<_> = log.lines().filter(|line| line.contains("handler:request{")).collect();
    let [finished, timed_out] = spans[..] else { panic!("{log}") };
    let fields = r#"{engine="tiny" tenant="acme" priority=2 prompt_tokens=10 id=0 cached_tokens=0 answer_tokens=3 ending="finished"}"#;
    assert!(finished.contains(fields), "{log}");
    for field in ["cached_tokens=8", "ending=\"timed_out\"", "within its timeout of 20ms"] {
        assert!(timed_out.contains(field), "{log}");
    }
}

#[test]
fn a_wait_says_what_for_and_names_the_rule_behind_it() {
    let (roomy, first) = (small().pages(Pages(200)), || (0, request(0, 8, 30).tenant("a")));
    let cases = [
        (roomy.clone(), "tenant_limit(1)", vec![first(), (1, request(1, 8, 2).tenant("a"))], 1),
        (
            roomy.clone().slots(1),
            "priority",
            vec![(0, request(0, 8, 2)), (0, request(1, 8, 2).priority(1))],
            0,
        ),
        (roomy.clone(), "gather(50ms)", vec![first()], 0),
        (roomy.clone(), "read_beside(pause: 10s)", vec![first(), (20, request(1, 300, 2))], 0),
    ];
    for ((capabilities, policy, calls, id), on) in
        cases.into_iter().zip(["admission", "slot", "read", "decode"])
    {
        let log = logged(Level::DEBUG, || run(capabilities, policy, calls));
        let wanted = format!("on=\"{on}\" rule=\"{policy}");
        assert!(waits(&log, id).iter().any(|wait| wait.starts_with(&wanted)), "{wanted}\n{log}");
    }
}

#[test]
fn a_wait_that_no_rule_caused_names_none() {
    let two = |prompt| vec![(0, request(0, prompt, 4)), (0, request(1, prompt, 1))];
    let log = logged(Level::DEBUG, || run(small().slots(1), "chunk_limit(99)", two(8)));
    // The engine's first read waits for the upload ring.
    assert_eq!([waits(&log, 0), waits(&log, 1)], [["on=\"read\""], ["on=\"slot\""]], "{log}");
    let log = logged(Level::DEBUG, || run(small(), "chunk_limit(99)", two(60)));
    assert_eq!(waits(&log, 1), ["on=\"pages\""], "{log}");

    let sim = Sim::new(small());
    let log = logged(Level::DEBUG, || {
        drive(&sim, Engine::builder(sim.clone()).buffer(2), async |engine| {
            let _unread = engine.submit(request(0, 4, 9));
            sim.sleep(ms(500)).await;
        });
    });
    assert_eq!(waits(&log, 0), ["on=\"read\"", "on=\"caller\""], "{log}");
}

#[test]
fn a_yield_that_no_rule_honours_is_logged_and_the_read_goes_on() {
    let sim = Sim::new(small());
    let log = logged(Level::INFO, || {
        drive(&sim, Engine::builder(sim.clone()), async |engine| {
            let read = engine.submit(request(0, 40, 2)).unwrap();
            read.request_yield();
            assert_eq!(answer(read).await.unwrap().len(), 2);
        });
    });
    assert!(log.contains("request 0 was asked to yield, but no rule honours that"), "{log}");
}
