//! A log has a line for each row of a trace, whose times add up and agree with the figures.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use laneway_core::{Admit, Job, Policy, Purpose, Rules, Tokens, View};
use laneway_policies::{PRESETS, load};
use laneway_testkit::requests::{Line, Outcome, RequestLog, Story, Subject, csv, json_lines};
use laneway_testkit::timeline::Timeline;
use laneway_testkit::trace::{Generator, Replay};
use serde_json::Value;

use crate::stories::{row, text, with};
use crate::{machine, parse};

fn logged(rows: &[Value], policy: &str) -> RequestLog {
    let (log, policy) = (RequestLog::new("it"), laneway_policies::parse(policy).unwrap());
    let machine = machine("slots = 1\ncontext = 1000");
    parse(&text(rows)).replay(policy).log(log.clone()).simulate(&machine).unwrap();
    log
}

#[test]
fn every_row_has_a_line_whose_id_is_its_place_in_the_file() {
    let rows = [
        with(row(30.0, 20, 2), "cancel_after_ms", 5),
        with(row(0.0, 5000, 1), "tenant", "too, \"long\""),
        row(10.0, 100, 3),
        row(20.0, 40, 1),
    ];
    let log = logged(&rows, "wait_limit(50ms)");
    let brief = |it: &Line| (it.id, it.arrival, it.prompt_tokens, it.ending, it.engine_id);
    let expected = [
        (0, 0.03, 20, Outcome::Cancelled, Some(2)),
        (1, 0.0, 5000, Outcome::Refused, None),
        (2, 0.01, 100, Outcome::Finished, Some(0)),
        (3, 0.02, 40, Outcome::Refused, Some(1)),
    ];
    let lines = log.lines();
    assert_eq!(Vec::from_iter(lines.iter().map(brief)), expected);
    assert_eq!(Vec::from_iter(lines.iter().map(|it| it.attained)), [false, false, true, false]);
    let Line { first_token, latency, longest_gap, .. } = lines[2];
    assert_eq!([first_token, latency, longest_gap], [0.1, 0.102, 0.001].map(Some));

    let (logs, mut json, mut table) = ([log], Vec::new(), Vec::new());
    json_lines(&logs, &mut json).and(csv(&logs, &mut table)).unwrap();
    let json = serde_json::Deserializer::from_slice(&json).into_iter::<Value>();
    let mut table = ::csv::Reader::from_reader(&table[..]);
    let header = table.headers().unwrap().clone();
    for (object, record) in itertools::zip_eq(json, table.records()) {
        let (object, record) = (object.unwrap(), record.unwrap());
        assert!(object.as_object().unwrap().keys().eq(&header));
        for (key, cell) in header.iter().zip(&record) {
            let cell = if cell.is_empty() { "null" } else { cell };
            assert_eq!(object[key], serde_json::from_str(cell).unwrap_or(Value::from(cell)));
        }
    }
}

#[test]
fn the_worst_is_furthest_past_a_target_or_else_waited_longest() {
    let worst = |targets: [(&str, f64); 3]| {
        let rows = [row(0.0, 100, 5), row(1.0, 100, 1), row(2.0, 100, 1)].into_iter().zip(targets);
        let rows = Vec::from_iter(rows.map(|(row, (key, time))| with(row, key, time)));
        logged(&rows, "chunk_limit(500)").line(Subject::Worst).unwrap().id
    };
    let first = |time| ("first_token_target_ms", time);
    assert_eq!(worst([first(1e4); 3]), 2);
    assert_eq!(worst([first(50.0), first(100.0), first(300.0)]), 1);
    assert_eq!(worst([("per_token_target_ms", 0.5), first(1e4), first(1e4)]), 0);
}

#[test]
fn a_refused_request_is_worse_than_one_that_met_its_targets() {
    let met = with(row(0.0, 100, 1), "first_token_target_ms", 1000);
    let log = logged(&[met, row(1.0, 5000, 1)], "chunk_limit(500)");
    assert_eq!(log.line(Subject::Worst).unwrap().ending, Outcome::Refused);
}

#[test]
fn a_tenants_name_stays_text_in_a_spreadsheet() {
    let (rows, mut table) = ([with(row(0.0, 1, 1), "tenant", "=1+1\u{1b}")], Vec::new());
    csv(&[logged(&rows, "chunk_limit(500)")], &mut table).unwrap();
    assert!(String::from_utf8(table).unwrap().contains(r",'=1+1\u{1b},"));
}

#[test]
fn a_caller_with_two_reasons_to_leave_goes_at_the_first() {
    let tokens = |after_ms| {
        let row =
            with(with(row(0.0, 100, 99), "cancel_after_tokens", 9), "cancel_after_ms", after_ms);
        logged(&[row], "chunk_limit(500)").lines()[0].output_tokens
    };
    assert_eq!([50, 5000].map(tokens), [0, 9]);
}

fn assert_close(parts: impl IntoIterator<Item = f64>, whole: f64, what: &impl std::fmt::Debug) {
    assert!((parts.into_iter().sum::<f64>() - whole).abs() < 1e-9, "{what:#?}");
}

fn assert_adds_up(story: &Story) {
    let periods = || [&story.first_token].into_iter().chain(&story.worst_gaps);
    periods().for_each(|it| assert_close(it.parts.iter().map(|it| it.seconds), it.seconds, story));
    let times = periods().map(|period| period.seconds).chain([story.other_gaps_seconds]);
    assert_close(times, story.request.seconds, story);
    assert_eq!(Some(story.first_token.seconds), story.request.first_token);
    assert_eq!(story.worst_gaps.first().map(|gap| gap.seconds), story.request.longest_gap);
}

/// `fair` and `default` have rules that keep state.
#[test]
fn under_every_preset_the_times_add_up_and_explaining_changes_no_figure() {
    let generator = Generator::new(5).per_second(12.0).lengths(Tokens(40), Tokens(30));
    let mut count = 0;
    let trace = generator.documents(0.05, Tokens(300)).trace(60).adapt(|request| {
        count += 1;
        request.priority = i32::from(count % 7 == 0);
    });
    let machines = ["slots = 3", "pool = 1024\npage_size = 16"].map(machine);
    let (mut parked, mut preempted) = (0.0, 0.0);
    for (&preset, machine) in itertools::iproduct!(PRESETS, &machines) {
        let run = |log: Option<&RequestLog>| {
            let policy: Rules = load(preset).unwrap();
            let replay = trace.replay(policy).first_token_target(Duration::from_millis(300));
            let replay = log.into_iter().fold(replay, |replay, log| replay.log(log.clone()));
            replay.simulate(machine).unwrap()
        };
        let (figures, log) = (run(None), RequestLog::explaining(preset, Subject::Worst));
        assert_eq!(run(Some(&log)), figures, "{preset}");

        let lines = log.lines();
        assert!(lines.iter().map(|line| line.id).eq(0..60));
        for it in &lines {
            let slotless = [it.queued, it.parked, it.preempted, it.awaiting_caller];
            let running = [it.awaiting_read, it.reading, it.awaiting_decode, it.decoding];
            assert_close(slotless.into_iter().chain(running), it.seconds, it);
            (parked, preempted) = (parked + it.parked, preempted + it.preempted);
        }
        let total =
            |of: fn(&Line) -> u32| lines.iter().map(|line| u64::from(of(line))).sum::<u64>();
        assert_eq!(total(|it| it.attained.into()), figures.attained);
        assert_eq!(total(|it| it.cached_tokens), figures.cached_tokens);
        assert_eq!(total(|it| it.output_tokens), figures.output_tokens);
        let first_tokens = lines.iter().filter_map(|line| line.first_token);
        let count = figures.first_token.count as f64;
        assert_close(first_tokens.map(|it| it / count), figures.first_token.mean, &preset);

        let worst = log.story().unwrap();
        assert_adds_up(&worst);
        let again = RequestLog::explaining(preset, Subject::Request(worst.request.id));
        assert_eq!((run(Some(&again)), again.story()), (figures, Some(worst)), "{preset}");
    }
    assert!(parked > 0.0 && preempted > 0.0, "the traffic is too light to test much");
}

/// Counts how often it is asked to admit or to rank.
struct Counting(Arc<AtomicU64>);

impl Policy for Counting {
    fn admit(&self, _: &View, _: &Job) -> Option<Admit> {
        self.0.fetch_add(1, Relaxed);
        None
    }

    fn rank(&self, _: &View, _: &Job, _: Purpose) -> Option<f64> {
        Some(-(self.0.fetch_add(1, Relaxed) as f64))
    }
}

/// The command takes a simulation's figures from such a run, so that not even a rule that counts
/// its questions can tell that a request is being explained.
#[test]
fn a_log_of_lines_and_a_timeline_ask_the_policy_nothing() {
    let trace = parse(&text(&[0.0, 1.0, 2.0, 3.0].map(|at| row(at, 50, 5))));
    let questions = |watch: fn(Replay<'_>) -> Replay<'_>| {
        let count = Arc::new(AtomicU64::new(0));
        watch(trace.replay(Counting(count.clone()))).simulate(&machine("slots = 1")).unwrap();
        count.load(Relaxed)
    };
    let plain = questions(|it| it);
    assert_eq!(questions(|it| it.log(RequestLog::new("it")).timeline(Timeline::new("it"))), plain);
    assert!(questions(|it| it.log(RequestLog::explaining("it", Subject::Request(3)))) > plain);
}
