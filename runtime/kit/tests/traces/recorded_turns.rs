//! A recording says which requests were later turns of others, and replays them as such.

use std::time::Duration;

use itertools::Itertools;
use laneway_core::{Request, Rules, TokenId, Tokens};
use laneway_sim::{Profile, Sim};
use laneway_testkit::figures::{Figures, Meter};
use laneway_testkit::trace::{Generator, Recorder, Trace};
use laneway_testkit::{Call, Cue, Trial};
use serde_json::{Value, json};

use crate::recordings::Sink;
use crate::{machine, parse};

const SECOND: Duration = Duration::from_secs(1);

/// Runs `calls`, checks that their recording replays alike, and returns the `follows` and
/// `kept_tokens` of each request in order of arrival.
#[track_caller]
fn links(calls: impl IntoIterator<Item = Call>) -> Vec<Value> {
    let (sink, meter, machine) = (Sink::default(), Meter::new(), machine("page_size = 64"));
    let trial = Trial::new(Sim::from_profile(&machine)).observer(meter.clone());
    trial.observer(Recorder::new(sink.clone())).run(calls).assert_sound();
    let recording = parse(&sink.text());
    assert_eq!(recording.notes(), [""; 0]);
    let again = recording.replay(Rules::default()).simulate(&machine).unwrap();
    let essence = |it: Figures| (it.cached_tokens, it.first_token, it.latency, it.seconds);
    assert_eq!(essence(again), essence(meter.figures()));
    let lines = sink.text().lines().skip(1).map(|it| it.parse::<Value>().unwrap()).collect_vec();
    let lines = lines.into_iter().sorted_by_key(|line| line["arrival"].as_u64());
    lines.map(|line| json!([line["follows"], line["kept_tokens"]])).collect()
}

/// A first turn with a prompt of 200 tokens and an answer of 150, and all of those tokens.
fn first_turn() -> (Call, Vec<TokenId>) {
    let request = Request::new((1000..1200).collect_vec()).max_tokens(Tokens(150));
    let answer = Sim::from_profile(&machine("")).answer(&request);
    let history = request.prompt.iter().copied().chain(answer).collect();
    (Call::new(request), history)
}

/// A call whose prompt is `parts` and then 40 more tokens, a second after call 0 has ended.
fn next_turn(parts: &[&[TokenId]]) -> Call {
    let prompt = parts.concat().into_iter().chain(5000..5040).collect_vec();
    Call::new(Request::new(prompt).max_tokens(Tokens(3))).after(0, SECOND)
}

#[test]
fn a_turn_is_known_however_a_template_rewrites_its_end() {
    let (first, all) = first_turn();
    for (parts, kept) in [
        (&[&all[..]][..], None),
        // The stop token is written differently.
        (&[&all[..349]], Some(349)),
        // The answer's text gives other tokens from some point on.
        (&[&all[..300], &[1, 2], &all[301..]], Some(256)),
        // The answer's opening and its reasoning are left out.
        (&[&all[..196], &all[320..349]], Some(196)),
    ] {
        assert_eq!(links([first.clone(), next_turn(parts)])[1], json!([0, kept]));
    }
}

#[test]
fn without_its_answer_a_turn_is_known_by_its_tool_or_its_conversation() {
    let (first, all) = first_turn();
    let (next, none) = (next_turn(&[&all[..197]]), json!([null, null]));
    let named = |call: &Call, name: &str| call.clone().with(|it| it.conversation(name));
    assert_eq!(links([named(&first, "a"), named(&next, "a")])[1], json!([0, 197]));
    assert_eq!(links([named(&first, "a"), named(&next, "b")])[1], none);
    assert_eq!(links([first.clone(), next.clone()])[1], none);
    let stranger = next_turn(&[&all[..197], &[9]]).after(1, SECOND);
    assert_eq!(links([first.calling("run"), next, stranger])[1..], [json!([0, 197]), none]);
}

#[test]
fn a_repeat_a_shared_system_prompt_and_another_tenant_follow_nothing() {
    let (first, all) = first_turn();
    let (first, next) = (first.calling("run"), next_turn(&[&all]));
    for other in [
        first.clone().after(0, SECOND),
        next_turn(&[&all[..190]]),
        next.clone().with(|it| it.tenant("other")),
        next.clone().with(|it| it.cache_salt("other")),
        next.with(|it| it.variant("other")),
    ] {
        assert_eq!(links([first.clone(), other])[1], json!([null, null]));
    }
}

#[test]
fn branches_retries_and_interruptions_follow_the_right_turn() {
    let turn = |earlier| Call::sized(100, 70).continuing(earlier, SECOND);
    let calls = [Call::sized(5, 70), turn(0), turn(0), turn(1).cancel(Cue::Tokens(30)), turn(3)];
    let expected = json!([[null, null], [0, null], [0, null], [1, null], [3, 375]]);
    assert_eq!(json!(links(calls)), expected);

    let (first, all) = first_turn();
    let retries = (1..8).map(|earlier| next_turn(&[&all]).after(earlier, SECOND));
    let found = links([first, next_turn(&[&all])].into_iter().chain(retries));
    assert_eq!(found[1..], vec![json!([0, null]); 8]);
}

fn server(row: f64, rest: &str) -> Profile {
    let text =
        format!("version = 1\nseconds = {{ step = 1.37e-4, row = {row} }}\n[device]\nlayers = [3]");
    Profile::parse(&format!("{text}\nslots = 8\n{rest}")).unwrap()
}

fn agents() -> Trace {
    let generator = Generator::new(9).agents(0.8).lengths(Tokens(200), Tokens(40));
    generator.documents(0.0, Tokens(1)).per_second(10.0).trace(120)
}

fn record(trace: &Trace, machine: &Profile) -> (Figures, String) {
    let sink = Sink::default();
    let replay = trace.replay(laneway_policies::load("default").unwrap());
    (replay.observer(Recorder::new(sink.clone())).simulate(machine).unwrap(), sink.text())
}

#[test]
fn recorded_agents_replay_to_the_same_figures_and_follow_a_slower_machine() {
    for rest in ["", "pool = 8192\n[recurrence]\nstates = 24"] {
        let (fast, slow) = (server(1.234e-5, rest), server(2.345e-4, rest));
        let (first, text) = record(&agents(), &fast);
        assert!(first.cached_tokens > first.prompt_tokens / 3 && first.finished == 120);
        assert_eq!(record(&parse(&text), &fast).0, first);

        let slower = record(&parse(&text), &slow).0;
        assert!(slower.latency.mean > 5.0 * first.latency.mean);
        assert_eq!(slower, record(&agents(), &slow).0);
    }
}

#[test]
fn a_recording_that_lacks_lines_keeps_the_rest() {
    let machine = server(1e-5, "");
    let text = record(&agents(), &machine).1;
    let lines = text.lines().collect_vec();
    let start = parse(&lines[..=60].join("\n"));
    assert_eq!(start.notes(), [""; 0]);
    let end = parse(&[&lines[..1], &lines[61..]].concat().join("\n"));
    assert!(end.notes()[0].ends_with("is missing, so it comes at its timestamp"));
    assert_eq!([start, end].map(|part| record(&part, &machine).0.finished), [60, 60]);
}
