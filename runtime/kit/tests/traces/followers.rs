//! A row can follow another's ending, and extends its prompt and answer.

use std::sync::mpsc;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::{Event, Job, Rules, TokenId, Tokens, View};
use laneway_sim::{Profile, Sim};
use laneway_testkit::figures::Figures;
use laneway_testkit::trace::{Generator, Trace};

use crate::{arrivals, machine, parse};

const HEADER: &str = "timestamp,input_length,output_length,name,follows,after_ms";

/// Three turns. Alone on `machine`, the first takes 199 ms.
const LOOP: &str = "0,100,100,a,,\n,300,50,b,a,2000\n,400,10,,b,500";

fn table(rows: &str) -> Trace {
    parse(&format!("{HEADER}\n{rows}"))
}

fn simulate(trace: &Trace, machine: &Profile) -> Figures {
    let figures = trace.replay(Rules::default()).simulate(machine).unwrap();
    assert_eq!(figures.first_violations, [""; 0]);
    figures
}

/// Each request as it ended.
fn endings(trace: &Trace, rate_scale: f64) -> Vec<Job> {
    let (log, jobs) = mpsc::channel();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Ended { job, .. } = *event {
            log.send(job.clone()).unwrap();
        }
    };
    let replay = trace.replay(Rules::default()).rate_scale(rate_scale).observer(observer);
    replay.simulate(&machine("")).unwrap();
    jobs.try_iter().collect()
}

fn milliseconds(jobs: &[Job]) -> Vec<u128> {
    jobs.iter().map(|job| (job.arrived - jobs[0].arrived).as_millis()).collect()
}

/// The prompt of `job`, and then the answer that the simulator must give it.
fn history(job: &Job) -> Vec<TokenId> {
    let answer = Sim::from_profile(&machine("")).tokens(job.request.clone());
    job.request.prompt.iter().copied().chain(answer).take(job.length().get()).collect()
}

#[test]
fn a_follower_comes_after_the_ending_and_begins_with_the_real_answer() {
    let jobs = endings(&table(LOOP), 1.0);
    // The second turn reads the 108 tokens after three cached pages, and decodes 49 more.
    assert_eq!(milliseconds(&jobs), [0, 199 + 2000, 2199 + 108 + 49 + 500]);
    assert_eq!(jobs.iter().map(|job| job.cached.0).collect_vec(), [0, 192, 320]);
    for (earlier, later) in jobs.iter().tuple_windows() {
        assert!(later.request.prompt.starts_with(&history(earlier)));
    }
}

#[test]
fn links_mean_the_same_in_any_order_and_spelling() {
    let lines = r#"{"input_length": 400, "output_length": 10, "follows": "b", "after_ms": 500}
        {"input_length": 300, "output_length": 50, "name": "b", "follows": "a", "after_ms": 2e3}
        {"timestamp": 77, "input_length": 100, "output_length": 100, "name": "a"}"#;
    assert_eq!(parse(lines), table(LOOP));
    assert_eq!(table(LOOP).notes(), [""; 0]);
    assert_eq!(table("0,9,1,7,,\n,20,1,,7.0,"), table("0,9,1,7,,0\n0,20,1,,7,0"));
    let dated = "TIMESTAMP,ContextTokens,GeneratedTokens,name,follows\n,20,1,,a\n2024-01-31 09:00:00,9,1,a,";
    assert_eq!(simulate(&parse(dated), &machine("")).finished, 2);
}

#[test]
fn a_rate_scale_speeds_up_the_starts_and_not_the_tools() {
    let trace = table("0,100,100,a,,\n99000,300,1,,a,2000\n40000,5,1,,,");
    assert_eq!(trace.span(), Duration::from_secs(40));
    assert_eq!(milliseconds(&endings(&trace, 4.0)), [0, 2199, 10_000]);
}

#[test]
fn several_rows_may_follow_one_and_take_its_tenant() {
    let rows = "0,100,100,a,,,acme\n,300,1,,a,1000,\n,310,1,,a,2000,\n,320,1,,a,3000,other";
    let jobs = endings(&parse(&format!("{HEADER},tenant\n{rows}")), 1.0);
    assert_eq!(milliseconds(&jobs), [0, 1199, 2199, 3199]);
    assert_eq!(jobs.iter().map(|job| job.cached.0).collect_vec(), [0, 192, 192, 0]);
}

#[test]
fn a_follower_keeps_what_it_says_and_has_room_for() {
    let rows = "0,100,100,a,,,\n,300,1,,a,1000,97\n,150,1,,a,2000,\n,300,1,,a,3000,999";
    let trace = parse(&format!("{HEADER},kept_tokens\n{rows}"));
    assert!(trace.notes()[0].starts_with("line 4: the prompt is shorter than"));
    assert!(trace.notes()[1].starts_with("line 5: kept_tokens is more than"));
    let jobs = endings(&trace, 1.0);
    let shared = |job: &Job| {
        history(&jobs[0]).iter().zip(&job.request.prompt).take_while(|(a, b)| a == b).count()
    };
    assert_eq!(jobs[1..].iter().map(shared).collect_vec(), [97, 150, 200]);
}

#[test]
fn a_follower_has_the_earlier_pictures_once() {
    let lines = r#"{"timestamp": 0, "input_length": 200, "output_length": 9, "name": 1, "pictures": [[4, 64]]}
        {"input_length": 300, "output_length": 1, "follows": 1, "pictures": [[4, 64], [220, 8]]}
        {"input_length": 310, "output_length": 1, "follows": 1}"#;
    let places = |job: &Job| job.request.pictures.iter().map(|it| it.at.0).collect_vec();
    let trace = parse(lines);
    assert_eq!(arrivals(&trace).iter().map(places).collect_vec(), [&[4][..], &[4, 220], &[4]]);
    assert_eq!(simulate(&trace, &machine("picture_row = 64")).cached_tokens, 2 * 192);
}

#[test]
fn a_hybrid_model_starts_from_the_snapshot_at_the_end_of_the_answer() {
    let rows = "0,100,200,a,,,run\n,400,1,,a,1000,";
    let (trace, hybrid) = (parse(&format!("{HEADER},tool\n{rows}")), "[recurrence]\nstates = 8");
    let cached = |policy| {
        let replay = trace.replay(laneway_policies::load(policy).unwrap());
        replay.simulate(&machine(hybrid)).unwrap().cached_tokens
    };
    assert_eq!(cached("default"), 256);
    assert_eq!(simulate(&trace, &machine(hybrid)).cached_tokens, 64);
}

#[test]
fn pages_that_are_retained_for_a_tool_outlast_other_traffic() {
    let others = (1..=6).map(|second| format!("{second}000,300,1,,,,")).join("\n");
    let trace = parse(&format!("{HEADER},tool\n0,200,60,a,,,run\n,300,1,,a,9000,\n{others}"));
    let cached = |policy| {
        let replay = trace.replay(laneway_policies::parse(policy).unwrap());
        replay.simulate(&machine("pool = 1024")).unwrap().cached_tokens
    };
    assert_eq!(["retain_for_tool(1min)", "retain_for_tool(1s)"].map(cached), [256, 0]);
}

#[test]
fn a_conversation_ends_with_a_turn_that_is_refused_or_fails() {
    let followers = ",300,5,b,a,10,\n,400,5,,b,10,\n,300,5,,a,10,\n9000,5,5,,,,";
    let run = |first: &str, policy| {
        let trace = parse(&format!("{HEADER},timeout_ms\n{first}\n{followers}"));
        let replay = trace.replay(laneway_policies::parse(policy).unwrap());
        let replay = replay.first_token_target(Duration::from_secs(60));
        let it = replay.simulate(&machine("context = 8192")).unwrap();
        assert_eq!(it.reasons["an earlier turn of its conversation was refused or failed"], 3);
        [it.requests, it.finished, it.refused, it.failed, it.attained, it.violations]
    };
    assert_eq!(run("0,9000,5,a,,,", "default"), [5, 1, 4, 0, 1, 0]);
    assert_eq!(
        run("0,100,5,a,,,\n0,50,5,,,,", "wait_limit(1ms)\nchunk_limit(50)"),
        [6, 2, 4, 0, 2, 0]
    );
    assert_eq!(run("0,100,100,a,,,150", "default"), [5, 1, 3, 1, 1, 0]);
}

#[test]
fn a_conversation_goes_on_from_what_a_caller_had_when_it_cancelled() {
    for (key, value, tokens, left) in [
        ("cancel_after_tokens", 40.0, 40, 139),
        ("cancel_after_ms", 139.5, 40, 139),
        ("cancel_after_ms", 50.0, 0, 50),
    ] {
        let rows = format!("0,100,100,a,,,{value}\n,300,1,,a,1000,");
        let jobs = endings(&parse(&format!("{HEADER},{key}\n{rows}")), 1.0);
        assert_eq!((jobs[0].generated, milliseconds(&jobs)[1]), (Tokens(tokens), left + 1000));
        assert!(jobs[1].request.prompt.starts_with(&history(&jobs[0])));
    }
}

#[test]
fn a_bad_link_is_named_with_its_line() {
    for (rows, error) in [
        ("0,5,5,a,,\n,20,5,,b,", "line 3: it follows \"b\", but no row has that name"),
        ("0,5,5,a,,\n1,5,5,a,,\n,20,5,,a,", "line 3: a row follows \"a\", and line 2 has"),
        ("0,5,5,a,a,", "line 2: it follows itself"),
        ("0,5,5,,,\n,5,5,,b,\n,5,5,a,b,\n,5,5,b,a,", "line 5: it follows itself"),
        ("0,5,5,a,,100", "line 2: it has after_ms, but follows no row"),
        ("0,5,5,a,,\n,20,5,,a,-1", "line 3: after_ms is \"-1\", which is negative"),
        ("0,5,5,a,,\n,20,5,,a,1e300", "line 3: after_ms is \"1e300\", and must be under 100 years"),
        ("0,5,5,a,,\n,5,5,b,,", "line 3: timestamp is empty"),
    ] {
        let found = Trace::parse(format!("{HEADER}\n{rows}").as_bytes()).unwrap_err().to_string();
        assert!(found.starts_with(error), "{found}");
    }
    assert_eq!(
        table("0,5,5,a,,\n1,5,5,a,,").notes(),
        ["line 3: an earlier line has the same name"]
    );
}

#[test]
fn a_slice_starts_a_conversation_whose_earlier_turn_it_lacks() {
    assert_eq!(milliseconds(&endings(&table(LOOP).slice(1..), 1.0)), [0, 300 + 49 + 500]);
}

#[test]
fn a_chain_of_100_000_rows_is_read_and_given_up_without_recursion() {
    let rows = (1..100_000).rev().map(|row| format!(",3,1,{row},{},1", row - 1)).join("\n");
    let figures = simulate(&table(&format!("{rows}\n0,0,1,0,,")), &machine(""));
    assert_eq!((figures.requests, figures.refused), (100_000, 100_000));
}

#[test]
fn the_generator_makes_its_share_of_tool_loops_at_its_rate() {
    let generator = Generator::new(4).per_second(2.0).lengths(Tokens(20), Tokens(2));
    let generator = generator.documents(0.0, Tokens(1));
    for (generator, share) in
        [(generator, 0.2), (generator.agents(0.0), 0.0), (generator.agents(1.0), 1.0)]
    {
        let trace = generator.trace(1500);
        assert!((650.0..850.0).contains(&trace.span().as_secs_f64()), "{:?}", trace.span());
        assert!(generator.trace(77).requests().eq(trace.requests().take(77)));
        let jobs = endings(&trace, 1.0).into_iter();
        let talks = jobs.into_group_map_by(|job| job.request.conversation.clone());
        let loops = talks.values().filter(|turns| turns[0].tool.is_some()).collect_vec();
        let in_loops = loops.iter().map(|turns| turns.len()).sum::<usize>() as f64 / 1500.0;
        assert!((in_loops - share).abs() <= share / 4.0, "{in_loops}");
        for (earlier, later) in loops.iter().flat_map(|turns| turns.iter().tuple_windows()) {
            assert!(earlier.tool.is_some() && Some(later.arrived) > earlier.last_token);
            assert!(later.request.prompt.starts_with(&history(earlier)));
        }
    }
}
