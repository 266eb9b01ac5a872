//! Searches for the highest rate that attains, on machines whose capacity is known.

use std::time::Duration;

use laneway_core::Rules;
use laneway_sim::Profile;
use laneway_testkit::capacity::{Capacity, Extent, Outcome, Plot, Search, SearchError};
use laneway_testkit::trace::{ReplayError, Trace};

use crate::{machine, parse};

/// A trace of `requests` prompts of `prompt` tokens, about a second apart.
fn steady(requests: u32, prompt: u32) -> Trace {
    let rows = (0..requests).map(|row| format!("{},{prompt},1\n", row * 1001));
    parse(&format!("timestamp,input_length,output_length\n{}", String::from_iter(rows)))
}

fn search(trace: &Trace, machine: &Profile, share: f64, millis: u64) -> Capacity {
    let target = Duration::from_millis(millis);
    let replay = || Ok(trace.replay(Rules::default()).first_token_target(target));
    Search::new(share).run(machine, replay).unwrap()
}

#[test]
fn a_machine_that_takes_a_tenth_of_a_second_serves_ten_requests_a_second() {
    let (trace, machine) = (steady(200, 100), machine("slots = 1"));
    let capacity = search(&trace, &machine, 0.95, 110);
    let (rate, scale) = (capacity.requests_per_second.unwrap(), capacity.rate_scale.unwrap());
    assert!((9.9..10.1).contains(&rate), "{rate}");
    assert_eq!((capacity.outcome, &capacity.warnings[..]), (Outcome::Found, &[][..]));

    let run = |scale| {
        let replay = trace.replay(Rules::default()).first_token_target(Duration::from_millis(110));
        replay.rate_scale(scale).simulate(&machine).unwrap()
    };
    assert_eq!(run(scale), capacity.figures);
    assert!(capacity.figures.attainment >= 0.95 && run(scale * 1.01).attainment < 0.95);
    for probe in &capacity.probes {
        assert_eq!(probe.attains, probe.rate_scale <= scale, "{probe:?}");
    }
    let fastest = capacity.probes.last().unwrap();
    assert!(fastest.extent == Extent::GaveUp && fastest.attained + fastest.missed.requests < 200);
}

#[test]
fn a_short_trace_and_a_loose_target_bring_warnings() {
    // A wait of two seconds lets 50 requests come at well over the ten a second that can last.
    let capacity = search(&steady(50, 100), &machine("slots = 1"), 0.99, 2000);
    assert!(capacity.requests_per_second.unwrap() > 15.0);
    let [unsettled, few] = &capacity.warnings[..] else { panic!("{:?}", capacity.warnings) };
    assert!(unsettled.contains("too short for its queue to settle"), "{unsettled}");
    assert!(few.contains("of 99%, since only 0 may miss: use at least 1000"), "{few}");
}

#[test]
fn when_no_rate_attains_the_search_says_why() {
    let cases = [
        ("", 99, "on the first token (the median wait was 100 ms)"),
        ("context = 64", 500, "don't fit the model's context"),
    ];
    for (device, millis, cause) in cases {
        let capacity = search(&steady(20, 100), &machine(device), 0.9, millis);
        assert_eq!((capacity.outcome, capacity.rate_scale), (Outcome::NoRateAttains, None));
        assert!(capacity.warnings[0].contains(cause), "{:?}", capacity.warnings);
    }
}

#[test]
fn requests_that_arrive_together_miss_at_any_rate() {
    let warning = |rows: &str| {
        let trace = parse(&format!("timestamp,input_length,output_length,arrival\n{rows}"));
        search(&trace, &machine("slots = 1"), 1.0, 150).warnings.remove(0)
    };
    assert!(warning("0,100,1,0\n0,100,1,1\n7,100,1,2").contains("together at any rate"));
    assert!(!warning("0,200,1,0\n7,100,1,1").contains("together at any rate"));
}

#[test]
fn a_trace_that_fits_at_once_has_no_highest_rate() {
    let capacity = search(&steady(5, 100), &machine(""), 1.0, 500);
    assert_eq!((capacity.outcome, capacity.rate_scale), (Outcome::EveryRateAttains, None));
    assert!(capacity.warnings[0].contains("all 5 requests at once"), "{:?}", capacity.warnings);
}

#[test]
fn a_search_needs_a_share_a_target_and_a_span() {
    let error = |share, trace: Trace| {
        Search::new(share).run(&machine(""), || Ok(trace.replay(Rules::default()))).unwrap_err()
    };
    let targeted = |trace: Trace| trace.adapt(|it| it.per_token_target = Some(Duration::MAX));
    assert!(matches!(error(0.9, steady(5, 1)), SearchError::NoTargets));
    assert!(matches!(error(0.9, targeted(steady(1, 1))), SearchError::NoSpan));
    for share in [0.0, 1.01, f64::NAN] {
        assert!(matches!(error(share, targeted(steady(5, 1))), SearchError::Attainment(_)));
    }
}

#[test]
fn the_last_run_must_agree_with_its_probe() {
    let (trace, machine) = (steady(20, 100), machine("slots = 1"));
    // Returns the search's result and its number of replays. The replay numbered `odd` has a target
    // that nothing meets.
    let search = |odd| {
        let mut replays = 0;
        let result = Search::new(0.9).survey(false).run(&machine, || {
            replays += 1;
            let target = Duration::from_millis(if replays == odd { 1 } else { 110 });
            Ok(trace.replay(Rules::default()).first_token_target(target))
        });
        (result, replays)
    };
    let (result, replays) = search(0);
    assert!(result.unwrap().probes.len() <= 13);
    assert!(matches!(search(replays).0, Err(SearchError::Unrepeatable(_))));
}

#[test]
fn the_plot_falls_through_the_goal_at_the_capacity_and_keeps_names_as_text() {
    let capacity = search(&steady(50, 100), &machine("slots = 1"), 0.9, 110);
    let plot = Plot::new("a & b", [("<mine>\u{1b}", &capacity)]);
    let text = plot.to_string();
    let line = |start| text.lines().find(|line| line.trim_start().starts_with(start)).unwrap();
    let column = |line: &str, mark| line[..line.rfind(mark).unwrap()].chars().count();
    assert!(column(line("100%"), "*").abs_diff(column(line("0 "), "10")) <= 1, "{text}");
    assert!(line("90%").contains('┄') && text.contains(r"* <mine>\u{1b}: 10"), "{text}");
    // A strict goal raises the plot's foot, and the curve then falls below it.
    let strict = search(&steady(50, 100), &machine("slots = 1"), 0.99, 110);
    let strict = Plot::new("", [("mine", &strict)]).to_string();
    assert!(strict.contains('↓') && !text.contains('↓'), "{strict}");

    let mut svg = Vec::new();
    plot.svg(&mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    assert!(svg.contains("a &amp; b") && svg.contains("&lt;mine&gt;") && svg.contains("<circle"));
    assert!(!svg.contains("NaN") && !svg.contains('\u{1b}'), "{svg}");
}

#[test]
#[ignore = "it holds 1 GiB of prompts"]
fn an_overflowing_queue_is_not_mistaken_for_too_many_misses() {
    let trace = steady(640, 500_000);
    let replay = trace.replay(Rules::default()).rate_scale(1e6).judged(false).give_up_below(0.99);
    assert!(matches!(replay.simulate(&machine("slots = 1")), Err(ReplayError::Backlog(_))));
}
