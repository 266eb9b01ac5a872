//! Every request of a trace is accounted for, with the figures that can be worked out by hand.

use laneway_core::{Rules, Tokens};
use laneway_sim::Profile;
use laneway_testkit::figures::Figures;
use laneway_testkit::trace::{Generator, ReplayError};

use crate::{arrivals, machine, parse};

const HEADER: &str = "Timestamp,Request tokens,Response tokens";

fn simulate(trace: &str, device: &str) -> Figures {
    parse(trace).replay(Rules::default()).simulate(&machine(device)).unwrap()
}

#[test]
fn the_figures_of_a_blocked_stream_are_exact() {
    // The second prompt comes during the sixth token's step, and takes half a second.
    let figures = simulate(&format!("{HEADER}\n7,100,20\n7.1045,500,1"), "");
    assert!(figures.simulated);
    assert_eq!((figures.requests, figures.finished, figures.violations), (2, 2, 0));
    assert_eq!((figures.first_token.p50, figures.first_token.max), (0.1, 0.5005));
    assert_eq!((figures.pause.count, figures.pause.p50, figures.pause.max), (19, 0.001, 0.501));
    assert_eq!((figures.prompt_tokens, figures.output_tokens, figures.seconds), (600, 21, 0.619));
    assert_eq!(figures.throughput.output_tokens_per_second, 21.0 / 0.619);
}

#[test]
fn a_policy_sees_the_rows_max_tokens_or_the_rest_of_the_context_and_never_the_length() {
    let rows = "timestamp,input_length,output_length,max_tokens\n0,10,5,4096\n1,10,5,\n2,10,5,99999\n3,10,5,2";
    let seen = arrivals(&parse(rows));
    assert_eq!(Vec::from_iter(seen.iter().map(|job| job.most_allowed.0)), [4096, 8182, 8182, 2]);
    assert_eq!(seen[1].request.max_tokens, None);
    let figures = simulate(rows, "");
    assert_eq!((figures.finished, figures.output_tokens, figures.violations), (4, 17, 0));
    assert_eq!(
        parse(rows).notes(),
        ["line 5: the answer is longer than max_tokens, and so ends there"]
    );

    let generated = arrivals(&Generator::new(0).documents(0.0, Tokens(1)).trace(5));
    assert!(generated.len() == 5 && generated.iter().all(|job| job.request.max_tokens.is_none()));
}

#[test]
fn the_rate_scale_divides_the_gaps() {
    let trace = parse(&format!("{HEADER}\n0,100,1\n10,100,1"));
    let run = |scale| trace.replay(Rules::default()).rate_scale(scale).simulate(&machine(""));
    assert_eq!([0.5, 4.0].map(|scale| run(scale).unwrap().seconds), [20.1, 2.6]);
    for scale in [0.0, -1.0, f64::NAN, 1e-300] {
        assert!(matches!(run(scale), Err(ReplayError::RateScale(_))));
    }
}

#[test]
fn a_run_that_outlasts_the_clock_has_no_figures() {
    let slow = Profile::parse("version = 1\nseconds.attended = 3600").unwrap();
    let trace = parse(&format!("{HEADER}\n0,10000,3"));
    assert!(matches!(trace.replay(Rules::default()).simulate(&slow), Err(ReplayError::OutOfTime)));
}

#[test]
fn equal_hash_ids_share_their_pages() {
    let line = |at, ids| {
        format!(
            r#"{{"timestamp": {at}, "input_length": 1500, "output_length": 1, "hash_ids": {ids}}}"#
        )
    };
    let trace = [line(0, "[0, 1, 2]"), line(5000, "[0, 1, 3]"), line(9000, "[4, 1, 2]")].join("\n");
    assert_eq!(simulate(&trace, "").cached_tokens, 1024);
    assert_eq!(simulate(&format!("{HEADER}\n0,1500,1\n5,1500,1"), "").cached_tokens, 0);
}

#[test]
fn requests_that_no_engine_would_take_are_refused_and_counted() {
    let trace = format!("{HEADER}\n0,0,0\n1,9,0\n2,4000000000,5\n3,9,4000000000\n4,9,2");
    assert!(parse(&trace).notes()[0].starts_with("line 2 and 1 more: the prompt or the answer"));
    let figures = simulate(&trace, "");
    assert_eq!((figures.requests, figures.refused, figures.finished), (5, 4, 1));
    assert_eq!(figures.reasons.values().collect::<Vec<_>>(), [&2, &1, &1]);
}

#[test]
fn pictures_lie_within_the_prompt() {
    let trace = "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n0,2,5000,1\n1,3,100,1\n2,5,0,1\n3,0,7,1";
    let figures = simulate(trace, "picture_row = 8192");
    assert_eq!((figures.finished, figures.prompt_tokens, figures.violations), (4, 5112, 0));
    assert_eq!(simulate(trace, "").reasons["this model takes no pictures"], 3);
}

#[test]
fn a_policy_that_is_ejected_counts_as_a_violation() {
    struct Panics;
    impl laneway_core::Policy for Panics {
        fn observe(&mut self, _: &laneway_core::View, _: &laneway_core::Event<'_>) {
            panic!("on purpose");
        }
    }
    let figures = Generator::new(0).trace(3).replay(Panics).simulate(&machine("")).unwrap();
    assert_eq!((figures.finished, figures.violations), (3, 1));
    assert!(figures.first_violations[0].contains("on purpose"));
}

#[test]
fn the_generator_keeps_to_its_settings() {
    let generator = Generator::new(3).per_second(50.0).lengths(Tokens(100), Tokens(10));
    let trace = generator.documents(0.1, Tokens(100_000)).trace(5000);
    assert!((90.0..110.0).contains(&trace.span().as_secs_f64()));
    assert!(
        trace.requests().all(|(_, prompt, answer)| prompt.0 >= 25 && (2..=40).contains(&answer.0))
    );
    // A tenth of the requests are long documents. Later turns of chats about them are long too.
    let long = trace.requests().filter(|(_, prompt, _)| prompt.0 >= 25_000).count();
    assert!((500..850).contains(&long), "{long}");
    assert_eq!(generator.trace(50), generator.trace(50));
    assert_ne!(Generator::new(1).trace(50), Generator::new(2).trace(50));
}
