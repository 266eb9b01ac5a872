//! Rules with a basis give the order that ranking the whole queue gives, with far fewer questions.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use laneway_core::{
    Basis, Compose, Event, Job, Policy, Purpose, Question, Questions, Rules, Term, Terms, Time,
    Tokens, View,
};
use laneway_policies::conditions::{Logic, longer_than, not, tenant_is};
use laneway_policies::{PRESETS, order_by, shortest_first};
use laneway_sim::Profile;
use laneway_testkit::trace::Trace;
use laneway_testkit::{Check, CheckError};

use crate::rules;

/// Orders that users write, none of which needs the whole queue ranked.
const ORDERS: [&str; 11] = [
    "shortest_first(ageing: 0)",
    "shortest_first(ageing: 1)",
    "earliest_deadline",
    "fair_share\nshortest_first",
    "order_by(prompt_tokens)",
    "order_by(waited)",
    "order_by(prompt_tokens * 1ms - waited * 0.1)",
    "order_by(first_token_target - waited)",
    "order_by(0s - waited) when waited > 2s\nshortest_first(ageing: 0)",
    "order_by(0) when tenant == \"t1\" or_else order_by(1)\nfair_share",
    "priority\norder_by(prompt_tokens) when queue_length > 10",
];

/// A rule with no opinion, which counts how often it is asked about a waiting request. The scheduler
/// asks it once for each request, or group of requests, whose keys it works out.
struct Counter {
    asked: Arc<AtomicU64>,
    has_basis: bool,
}

impl Terms for Counter {
    fn count(&self) -> usize {
        0
    }

    fn term(&self, _: &View, _: &Job, _: usize) -> Term {
        unreachable!("it has no terms")
    }
}

impl Policy for Counter {
    fn answers(&self) -> Questions {
        Question::Rank.into()
    }

    fn rank(&self, _: &View, job: &Job, _: Purpose) -> Option<f64> {
        self.asked.fetch_add(job.slot.is_none().into(), Relaxed);
        None
    }

    fn basis(&self) -> Basis<'_> {
        if self.has_basis { Basis::Terms(self) } else { Basis::Anything }
    }
}

/// Requests from four tenants, which come several times as fast as they can be served. Many come at
/// the same time, or have the same length.
fn flood(requests: u32, seed: u64) -> Trace {
    let (mut rng, mut text, mut now) = (Rng::with_seed(seed), String::new(), 0);
    for _ in 0..requests {
        now += rng.u32(..3);
        let (prompt, answer) = (4 * rng.u32(1..40), rng.u32(1..4));
        let (tenant, priority) = (rng.u32(..4), rng.i32(-1..8) / 6 - i32::from(rng.u8(..9) == 0));
        write!(text, r#"{{"timestamp": {now}, "input_length": {prompt}, "#).unwrap();
        if rng.bool() {
            write!(text, r#""first_token_target_ms": {}, "#, 100 * rng.u32(1..4)).unwrap();
        }
        if rng.u8(..20) == 0 {
            write!(text, r#""cancel_after_ms": {}, "#, rng.u32(..300)).unwrap();
        }
        let rest = format!(r#""tenant": "t{tenant}", "priority": {priority}"#);
        writeln!(text, r#""output_length": {answer}, {rest}}}"#).unwrap();
    }
    Trace::parse(text.as_bytes()).unwrap()
}

/// What a replay's scheduler did.
struct Outcome {
    /// Each admission's time and request.
    admissions: Vec<(Time, u64)>,
    /// How often the keys of a waiting request or group were worked out.
    asked: u64,
}

/// Replays `trace` on four slots and a pool that sometimes runs out. Unless the policy is to `search`,
/// a rule without a basis makes every admission rank the whole queue.
fn replay(trace: &Trace, policy: Rules, search: bool) -> Outcome {
    let machine = "version = 1\n[device]\nlayers = [2]\nslots = 4\npool = 512\npage_size = 16\n\
                   [seconds]\nlayer = 4e-3\nrow = 2e-5";
    let (asked, admissions) = (Arc::<AtomicU64>::default(), Arc::<Mutex<Vec<_>>>::default());
    let (counter, list) = (Counter { asked: asked.clone(), has_basis: search }, admissions.clone());
    let replay = trace.replay(policy.and(counter)).judged(false);
    let replay = replay.observer(move |view: &View, event: &Event<'_>| match event {
        Event::Admitted(job) => list.lock().unwrap().push((view.now(), job.id.0)),
        Event::Ejected(ejection) => panic!("{ejection}"),
        _ => {}
    });
    replay.simulate(&Profile::parse(machine).unwrap()).unwrap();
    Outcome { admissions: admissions.lock().unwrap().clone(), asked: asked.load(Relaxed) }
}

#[track_caller]
fn assert_same_order(trace: &Trace, name: &str, policy: impl Fn() -> Rules) {
    let [searched, ranked] = [true, false].map(|search| replay(trace, policy(), search).admissions);
    assert!(ranked.len() > trace.requests().len() / 2);
    let difference = searched.iter().zip(&ranked).find(|(one, other)| one != other);
    assert_eq!((difference, searched.len()), (None, ranked.len()), "under {name}");
}

#[test]
fn eight_times_the_flood_takes_far_fewer_than_64_times_the_questions() {
    let growth = |text, requests: u32, search| {
        let asked = |requests| replay(&flood(requests, 0), rules(text), search).asked as f64;
        asked(8 * requests) / asked(requests)
    };
    // From 150 requests to 1,200, n log n grows 11.3 times, and n² grows 64 times.
    for text in PRESETS.iter().chain(&ORDERS) {
        let growth = growth(text, 150, true);
        assert!(growth < 16.0, "the questions grow {growth:.1} times under {text}");
    }
    assert!(growth("default", 50, false) > 40.0);
}

#[test]
fn the_search_admits_in_the_order_of_the_whole_ranking() {
    for (seed, text) in (0..).zip(PRESETS.iter().chain(&ORDERS)) {
        let text = format!("overdue_first(passes: 9)\n{text}");
        assert_same_order(&flood(120, seed), &text, || rules(&text));
    }
    assert_same_order(&flood(120, 0), "rules in Rust", || {
        let longest = order_by(|_, job| -f64::from(job.prompt.0)).of_job_alone();
        let condition = tenant_is("t2").or(not(longer_than(Tokens(40))));
        longest.when(condition).or_else(shortest_first().ageing(-0.5))
    });
}

/// A random expression without a unit, which may be infinite or NaN.
fn number(rng: &mut Rng, depth: u32) -> String {
    const LEAVES: [&str; 9] = [
        "prompt_tokens",
        "priority",
        "passed_over",
        "(waited / 10ms)",
        "(since_last_token / 1ms - 100)",
        "(first_token_target / 10ms)",
        "queue_length",
        "free_slots",
        "(prompt_tokens - 80)",
    ];
    if depth == 0 {
        return rng.choice(LEAVES).unwrap().into();
    }
    let [left, right] = [rng.u32(..depth), depth - 1].map(|depth| number(rng, depth));
    match rng.choice(["+", "-", "*", "/", "min", "max", "if", "scale"]).unwrap() {
        "if" => format!("if({}, {left}, {right})", condition(rng, depth - 1)),
        "scale" => format!("({left} * 0.3 - {right} / 7)"),
        name @ ("min" | "max") => format!("{name}({left}, {right})"),
        op => format!("({left} {op} {right})"),
    }
}

fn condition(rng: &mut Rng, depth: u32) -> String {
    let op = rng.choice(["<", "<=", ">", ">=", "==", "!="]).unwrap();
    let comparison = format!("{} {op} {}", number(rng, depth), number(rng, 0));
    match rng.u8(..6) {
        0 => format!("(not {comparison})"),
        1 => format!("({comparison} or tenant == \"t0\")"),
        2 => format!("({comparison} and waited > 50ms)"),
        _ => comparison,
    }
}

#[test]
fn random_expressions_admit_in_the_order_of_the_whole_ranking() {
    let mut tried = 0;
    for seed in 0..80 {
        let rng = &mut Rng::with_seed(seed);
        let [first, second] = [2, 3].map(|depth| format!("order_by({})", number(rng, depth)));
        let join = rng.choice(["\n", " or_else "]).unwrap();
        let text = format!("{first} when {}{join}{second}", condition(rng, 1));
        // A few have a condition that never holds, or a line that is never reached.
        if laneway_policies::parse(&text).is_ok() {
            assert_same_order(&flood(60, seed), &text, || rules(&text));
            tried += 1;
        }
    }
    assert!(tried > 60, "only {tried} policies were valid");
}

#[test]
fn a_check_finds_a_basis_that_is_untrue() {
    let newest_first = || order_by(|view, job| view.waited(job).as_secs_f64());
    let outcome = Check::new(|| newest_first().of_job_alone()).run();
    let Err(CheckError::Broken(found)) = outcome else { panic!("{outcome:?}") };
    assert!(found.to_string().contains("breaks its `basis`"), "{found}");
}
