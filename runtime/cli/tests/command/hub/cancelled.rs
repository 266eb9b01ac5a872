//! Dropping `Loader::load_async` stops a download wherever it waits, and the next load finishes it.

use std::fs::{self, File};
use std::process::Command;
use std::{env, thread};

use laneway::{DeviceChoice, LoadProgress, Loader};

use super::mock::{Fault, files_in};
use super::{FIRST, Hub, RUN, WEIGHTS};
use crate::loading::{Moment, cancel_when};
use crate::tiny::Tiny;

const CHILD: &str = "LANEWAY_TEST_CANCELS";

/// The hub's address comes from the environment, so the load needs a process of its own. This runs
/// the current test again there, and returns `None` in that process. Otherwise it returns the hub,
/// once the cancelled load has ended.
fn cancelled<T>(
    tiny: &Tiny,
    prepare: impl FnOnce(&Hub) -> T,
    moment: Moment,
    is_time: impl Fn(&LoadProgress) -> bool,
) -> Option<Hub> {
    if env::var_os(CHILD).is_some() {
        cancel_when(Loader::new("acme/tiny").device(DeviceChoice::Cpu), moment, is_time);
        return None;
    }
    let (hub, mut child) = (Hub::serve(tiny), Command::new(env::current_exe().unwrap()));
    let _prepared = prepare(&hub);
    hub.isolate(&mut child);
    // With this timeout, nothing but the cancellation can end a stall in time.
    child.env(CHILD, "1").env("HF_HUB_DOWNLOAD_TIMEOUT", "600");
    let output = child.args(["--exact", thread::current().name().unwrap()]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    assert!(!hub.cached("snapshots").join(FIRST).join(WEIGHTS).exists());
    Some(hub)
}

fn loads_whole(hub: &Hub, tiny: &Tiny) {
    hub.heal();
    assert_eq!(hub.run().json(), tiny.laneway(RUN).json());
    assert!(hub.snapshot(FIRST) == files_in(tiny.path()));
}

fn has_notice(words: &str) -> impl Fn(&LoadProgress) -> bool {
    move |progress| progress.notice.as_ref().is_some_and(|line| line.contains(words))
}

#[test]
fn in_the_middle_of_a_file_that_has_stalled() {
    let tiny = Tiny::new();
    let half = fs::read(tiny.file(WEIGHTS)).unwrap().len() / 2;
    let is_half =
        |it: &LoadProgress| it.download.as_deref() == Some(WEIGHTS) && it.done.get() == half;
    let stall = |hub: &Hub| hub.spoil(WEIGHTS, Fault::Stall(0.5));
    let Some(hub) = cancelled(&tiny, stall, Moment::Stuck, is_half) else { return };
    loads_whole(&hub, &tiny);
    assert_eq!(hub.requests().pop().unwrap().from, Some(half));
}

#[test]
fn between_two_attempts() {
    let tiny = Tiny::new();
    let refuse = |hub: &Hub| hub.spoil(WEIGHTS, Fault::Status(503));
    let Some(hub) = cancelled(&tiny, refuse, Moment::Reporting, has_notice("again")) else {
        return;
    };
    assert_eq!(hub.downloads().iter().filter(|file| *file == WEIGHTS).count(), 1);
    loads_whole(&hub, &tiny);
}

#[test]
fn while_another_process_has_the_lock() {
    let tiny = Tiny::new();
    let lock = |hub: &Hub| {
        let folder = hub.home.path().join("hf/hub/.locks/models--acme--tiny");
        fs::create_dir_all(&folder).unwrap();
        let file = File::create(folder.join("laneway.lock")).unwrap();
        file.lock().unwrap();
        file
    };
    let Some(hub) = cancelled(&tiny, lock, Moment::Stuck, has_notice("Waiting")) else { return };
    assert!(hub.requests().is_empty());
    loads_whole(&hub, &tiny);
}
