//! A hub that fails, and processes that race or are killed.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::mock::{Fault, files_in};
use super::{FIRST, Hub, RUN, TEMPLATE, WEIGHTS, sharded};
use crate::tiny::Tiny;

/// Checks that a load that meets `fault` fails with `cause` and doesn't cache `file`, and that the
/// next load succeeds.
fn is_refused(tiny: &Tiny, file: &'static str, fault: Fault, cause: &str) {
    let hub = Hub::serve(tiny);
    hub.spoil(file, fault);
    hub.run().fails_with(&["can't download acme/tiny", file, cause]);
    assert!(!hub.snapshot(FIRST).contains_key(file));
    hub.run_offline().fails_with(&["HF_HUB_OFFLINE"]);
    hub.heal();
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    assert!(hub.snapshot(FIRST) == files_in(tiny.path()));
}

#[test]
fn an_error_page_never_becomes_the_template() {
    let tiny = &Tiny::new();
    thread::scope(|scope| {
        for (fault, cause) in [
            (Fault::Status(503), "503"),
            (Fault::Status(404), "404"),
            (Fault::Status(403), "HF_TOKEN"),
            (Fault::WrongPage, "length"),
        ] {
            scope.spawn(move || is_refused(tiny, TEMPLATE, fault, cause));
        }
    });
}

#[test]
fn a_file_of_the_right_length_and_wrong_bytes_is_refused() {
    for file in [WEIGHTS, TEMPLATE] {
        is_refused(&Tiny::new(), file, Fault::WrongByte(0.9), "hash");
    }
}

#[test]
fn an_interrupted_download_of_any_file_is_finished_by_the_next_run() {
    let tiny = &sharded("shard.safetensors");
    thread::scope(|scope| {
        for file in [TEMPLATE, "tokenizer.json", "shard.safetensors"] {
            scope.spawn(move || is_refused(tiny, file, Fault::Cut(0.0), "connection"));
        }
    });
}

#[test]
fn retries_resume_and_go_on_for_as_long_as_they_gain_something() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    let mut faults = [Fault::Cut(0.5); 5].into_iter();
    hub.fail(move |request| request.gets(WEIGHTS).then(|| faults.next())?);
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    let requests = hub.requests().into_iter().filter(|request| request.gets(WEIGHTS));
    let starts: Vec<_> = requests.map(|request| request.from).collect();
    assert!(starts.len() == 6 && starts.is_sorted_by(|a, b| a < b), "{starts:?}");
}

#[test]
fn a_hub_that_ignores_ranges_is_read_from_the_start() {
    let tiny = Tiny::new();
    let hub = Hub::serve(&tiny);
    let mut faults = [Fault::Cut(0.5), Fault::NoRanges].into_iter();
    hub.fail(move |request| request.gets(WEIGHTS).then(|| faults.next())?);
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    assert_eq!(hub.downloads().iter().filter(|file| *file == WEIGHTS).count(), 2);
}

/// Waits for the process to end, and kills it if it seems to hang.
fn ends(mut child: Child) -> (bool, String) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while child.try_wait().unwrap().is_none() {
        if Instant::now() > deadline {
            child.kill().unwrap();
            panic!("it is still waiting");
        }
        thread::sleep(Duration::from_millis(20));
    }
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn silence_in_mid_file_times_out_by_default_and_is_resumed() {
    let tiny = Tiny::new();
    let (hub, mut stall) = (Hub::serve(&tiny), Some(Fault::Stall(0.5)));
    hub.fail(move |request| stall.take_if(|_| request.gets(WEIGHTS)));
    let (succeeded, log) = ends(hub.run().0.spawn().unwrap());
    assert!(
        succeeded && log.contains("model.safetensors again") && log.contains("timed out"),
        "{log}"
    );
    let half = fs::read(tiny.file(WEIGHTS)).unwrap().len() / 2;
    assert_eq!(hub.requests().pop().unwrap().from, Some(half));
}

#[test]
fn a_hub_that_stays_silent_fails_the_load() {
    let tiny = &Tiny::new();
    thread::scope(|scope| {
        for (method, variable) in
            [("HEAD", "HF_HUB_ETAG_TIMEOUT"), ("GET", "HF_HUB_DOWNLOAD_TIMEOUT")]
        {
            scope.spawn(move || {
                let hub = Hub::serve(tiny);
                hub.fail(move |request| {
                    let is_hit = request.method == method && request.path.ends_with("/config.json");
                    is_hit.then_some(Fault::Silence)
                });
                let (succeeded, log) = ends(hub.run_with(&[(variable, "0.2")]).0.spawn().unwrap());
                let last = log.lines().last().unwrap();
                assert!(
                    !succeeded && last.contains("config.json") && last.contains("timed out"),
                    "{log}"
                );
            });
        }
    });
}

#[test]
fn a_second_process_says_that_it_waits_and_takes_over_from_one_that_is_killed() {
    let tiny = Tiny::new();
    let (hub, (stalled, has_stalled)) = (Hub::serve(&tiny), channel());
    hub.fail(move |request| {
        request.gets(WEIGHTS).then(|| stalled.send(()).map(|()| Fault::Stall(0.5)).unwrap())
    });
    let mut first = hub.run_with(&[("HF_HUB_DOWNLOAD_TIMEOUT", "600")]).0.spawn().unwrap();
    has_stalled.recv().unwrap();
    hub.heal();

    let mut second = hub.run().0.spawn().unwrap();
    let (log, (said, lines)) = (BufReader::new(second.stderr.take().unwrap()), channel());
    thread::spawn(move || log.lines().try_for_each(|line| said.send(line.unwrap())));
    let line = lines.recv_timeout(Duration::from_secs(60));
    let has_weights = hub.snapshot(FIRST).contains_key(WEIGHTS);
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(ends(second).0 && !has_weights);
    assert_eq!(line.unwrap(), "Waiting for another process that is downloading acme/tiny");
    assert!(hub.snapshot(FIRST) == files_in(tiny.path()));
}

#[test]
fn a_later_process_resumes_what_a_failed_one_left() {
    let tiny = Tiny::new();
    let (hub, mut cut) = (Hub::serve(&tiny), Some(Fault::Cut(0.5)));
    hub.fail(move |request| {
        request.gets(WEIGHTS).then(|| cut.take().unwrap_or(Fault::Status(404)))
    });
    hub.run().fails_with(&[WEIGHTS, "404"]);
    hub.heal();
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    assert!(hub.requests().pop().unwrap().from.is_some());
}

#[test]
fn six_processes_on_one_empty_cache_all_load_and_download_each_file_once() {
    let tiny = Tiny::new();
    let expected = tiny.laneway(RUN).json();
    for _ in 0..3 {
        let hub = Hub::serve(&tiny);
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| assert_eq!(hub.run().json(), expected));
            }
        });
        assert_eq!(hub.downloads().len(), files_in(tiny.path()).len());
    }
}
