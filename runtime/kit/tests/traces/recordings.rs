//! A trace recorded from an engine replays the same traffic, and holds none of the requests' text.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use laneway_core::{Event, Job, Picture, Policy, ReplyFormat, Request, Rows, Rules, Tokens, View};
use laneway_sim::Sim;
use laneway_testkit::figures::Meter;
use laneway_testkit::trace::{Format, Generator, Recorder};
use laneway_testkit::{Call, Cue, Trial};

use crate::{arrivals, machine, parse};

#[derive(Clone, Default)]
pub struct Sink(Arc<Mutex<Vec<u8>>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink {
    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

#[test]
fn a_recording_replays_to_the_same_figures() {
    let (sink, machine) = (Sink::default(), machine("slots = 4"));
    let recorder = Recorder::new(sink.clone());
    let trace = Generator::new(5).per_second(1.0).documents(0.0, Tokens(1)).trace(80);
    let first =
        trace.replay(Rules::default()).observer(recorder.clone()).simulate(&machine).unwrap();
    recorder.finish().unwrap();

    let recording = parse(&sink.text());
    assert_eq!(recording.format(), Format::Recording);
    assert!(first.cached_tokens > 0);
    assert_eq!(recording.replay(Rules::default()).simulate(&machine).unwrap(), first);
}

#[test]
fn all_that_a_policy_can_know_comes_back_and_the_prompt_does_not() {
    let second = Duration::from_secs(1);
    let dress = |request: Request| {
        let request = request.tenant("a \"b\"\n").priority(-2).label("plan", "<free>").variant("v");
        let request = request.reply_format(ReplyFormat::calling("look\"up")).score_prompt(0);
        let request = request.first_token_target(second).per_token_target(second / 8);
        request.timeout(second * 90).conversation("c").picture(Picture::new(
            Tokens(3),
            Rows(9),
            [0; 32],
        ))
    };
    let secret = Request::new([123_456; 200]).max_tokens(Tokens(50)).cache_salt("pepper");
    let calls = [
        Call::new(dress(secret.clone())),
        Call::sized(10, 50).at(second).cancel(Cue::Tokens(7)),
        Call::sized(900, 5).at(second * 2).cancel(Cue::After(second / 4)),
    ];
    let (sink, meter, machine) = (Sink::default(), Meter::new(), machine("picture_row = 64"));
    let trial = Trial::new(Sim::from_profile(&machine)).observer(meter.clone());
    trial.observer(Recorder::new(sink.clone())).run(calls).assert_sound();
    let text = sink.text();
    assert!(!text.contains("123456,") && !text.contains("pepper"), "{text}");

    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Arrived(job) = event {
            log.lock().unwrap().push(Request::clone(&job.request));
        }
    };
    let again =
        parse(&text).replay(Rules::default()).observer(observer).simulate(&machine).unwrap();
    let replayed = arrivals.lock().unwrap().remove(0);
    assert_eq!(replayed, dress(Request::new(replayed.prompt.clone()).max_tokens(Tokens(50))));
    assert!(replayed.prompt.len() == 200 && replayed.prompt != secret.prompt);
    assert_eq!((again.finished, again.cancelled, again.output_tokens), (1, 2, 57));
    assert_eq!(again.seconds, meter.figures().seconds);
}

#[test]
fn an_answer_that_ends_early_is_recorded_with_its_length_and_its_max_tokens() {
    let (sink, mut calls) = (Sink::default(), [Call::sized(10, 500), Call::sized(20, 500)]);
    calls.iter_mut().for_each(|call| call.stop_after = Some(Tokens(4)));
    calls[1].request.max_tokens = None;
    Trial::new(Sim::from_profile(&machine(""))).observer(Recorder::new(sink.clone())).run(calls);
    let recording = parse(&sink.text());
    assert!(recording.requests().all(|(_, _, answer)| answer == Tokens(4)));
    let seen = arrivals(&recording).into_iter().map(|job| job.request.max_tokens);
    assert_eq!(Vec::from_iter(seen), [Some(Tokens(500)), None]);
}

struct AwaitTools;

impl Policy for AwaitTools {
    fn retain(&self, _: &View, job: &Job) -> Option<Duration> {
        job.tool.as_ref().map(|_| Duration::from_secs(60))
    }
}

#[test]
fn a_recorded_agent_holds_one_pin_at_a_time_in_the_replay() {
    let (sink, machine) = (Sink::default(), machine("page_size = 64"));
    let later = (0..5).map(|turn| Call::sized(100, 5).continuing(turn, Duration::from_secs(1)));
    let turns = [Call::sized(300, 5)].into_iter().chain(later).map(|turn| turn.calling("run"));
    Trial::new(Sim::from_profile(&machine)).observer(Recorder::new(sink.clone())).run(turns);

    let pinned = Arc::new(Mutex::new(Vec::new()));
    let log = pinned.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Ended { .. } = event {
            log.lock().unwrap().push(view.retained().count());
        }
    };
    parse(&sink.text()).replay(AwaitTools).observer(observer).simulate(&machine).unwrap();
    assert_eq!(*pinned.lock().unwrap(), [4, 6, 8, 9, 11, 12]);
}

#[test]
fn a_full_disk_is_reported_and_stops_no_request() {
    let recorder = Recorder::new(io::Cursor::new([0; 100]));
    let trace = Generator::new(0).documents(0.0, Tokens(1)).trace(60);
    let figures = trace.replay(Rules::default()).observer(recorder.clone()).simulate(&machine(""));
    assert_eq!(figures.unwrap().finished, 60);
    assert_eq!(recorder.finish().unwrap_err().kind(), io::ErrorKind::WriteZero);
}

#[test]
fn a_recording_that_is_cut_off_anywhere_keeps_its_whole_lines() {
    let sink = Sink::default();
    let trial = Trial::new(Sim::from_profile(&machine("")));
    trial.observer(Recorder::new(sink.clone())).run([Call::sized(70, 2), Call::sized(70, 3)]);
    let text = sink.text();
    let last_line = text.trim_end().rfind('\n').unwrap() + 1;
    for end in last_line + 1..text.len() - 1 {
        let recording = parse(&text[..end]);
        assert_eq!(recording.requests().len(), 1);
        assert!(recording.notes()[0].contains("cut off"), "{:?}", recording.notes());
        let damaged =
            laneway_testkit::trace::Trace::parse(format!("{}\n", &text[..end]).as_bytes());
        assert!(damaged.unwrap_err().to_string().starts_with("line 3"));
    }
}
