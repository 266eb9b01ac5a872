//! Loading and serving a model takes little more memory than its weights and its KV pages.
//!
//! The peak is the whole process's, so this file holds one test.

#![cfg(target_os = "linux")]

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway::{DeviceChoice, Engine, Event, Limits, Loader, Request, Tokens, View};
use laneway_models::Checkpoint;

/// The most bytes that this process has had resident, mapped files included.
fn peak_resident() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

#[test]
#[ignore = "downloads a model of 2.7 GB"]
fn granite_takes_at_most_a_quarter_more_than_its_weights() {
    let folder = laneway::locate("ibm-granite/granite-3.1-1b-a400m-instruct", |_| {}).unwrap();
    let model = Loader::new(&folder).device(DeviceChoice::Cpu).load().unwrap();
    let positions = Arc::new(AtomicU32::new(0));
    let most = positions.clone();
    let observer = move |view: &View, _: &Event<'_>| {
        let pages = view.jobs().map(|job| job.pages().len() as u32).sum::<u32>();
        most.fetch_max(pages * view.capabilities().page_size.0, Ordering::Relaxed);
    };
    let builder = Engine::builder(model.weights().backend(Limits::default()).unwrap());
    let policy = laneway::policies::load("default").unwrap();
    let (engine, driver) = builder.policy(policy).observer(observer).build().unwrap();

    let answers = join_all([21, 22, 23, 24, 2048].map(|length| {
        let prompt: Vec<_> = (length..2 * length).collect();
        let read = engine.submit(Request::new(prompt).max_tokens(Tokens(16))).unwrap();
        async { read.await.unwrap().try_collect::<Vec<_>>().await.unwrap() }
    }));
    drop(engine);
    block_on(join(answers, driver));

    let (weights, shape) =
        (Checkpoint::open(folder).unwrap().size().0, model.weights().config().shape());
    let position = (2 * size_of::<half::bf16>() * shape.heads.kv_width() * shape.layers) as u64;
    let (peak, pages) = (peak_resident(), position * u64::from(positions.load(Ordering::Relaxed)));
    let ratio = (peak - pages) as f64 / weights as f64;
    println!("{peak} bytes at the peak: {pages} of KV pages, and {ratio:.3} times the weights");
    assert!((1.0..=1.25).contains(&ratio));
}
