//! A tiny model under more callers than it has room for, who behave in every way that callers do.
//!
//! The driver, the model and the callers each have threads of their own, so no two runs are alike.
//! The whole soak measures the process's memory, and so must run alone:
//!
//! ```sh
//! cargo test -p laneway-suite --test engine soak -- --ignored --nocapture
//! ```

mod books;
mod caller;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway_core::{Event, Pages, Request, Sampling, Token, Tokens, View};
use laneway_cpu::Cpu;
use laneway_engine::{Engine, Shutdown};
use laneway_models::{Limits, Model};
use laneway_suite::tiny;

use self::books::Books;
use self::caller::Caller;

const SLOTS: u32 = 6;
/// A pool of seven pages. Six running requests can need eighteen, so some are preempted.
const POOL: Tokens = Tokens(7 * 64);
const QUEUE: usize = 8;
const THREADS: u64 = 2;
const CALLERS_ON_EACH: u64 = 10;

/// A request, and the tokens that it gets when it runs alone.
type Script = (Request, Vec<Token>);

/// Makes requests whose prompts share prefixes. Many prompts end just short of a page's end, so
/// that their answers need another page.
fn scripts(model: &Model<Cpu>) -> Vec<Script> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ids = |count| (0..count).map(|_| random.u32(..256)).collect::<Vec<_>>();
    let openings = [ids(64), ids(64)];
    let requests = (0..48).map(|index: usize| {
        let opening = if index.is_multiple_of(4) { &openings[index / 4 % 2][..] } else { &[] };
        let own = if index.is_multiple_of(3) { 63 - index % 5 } else { 1 + index % 23 };
        let warm = Sampling::greedy().temperature(1.0).seed(index as u64).presence_penalty(0.5);
        let sampling = if index % 5 < 2 { warm.top_k(40) } else { Sampling::greedy() };
        let request = Request::new([opening, &ids(own)].concat()).sampling(sampling);
        request.max_tokens(Tokens::of(1 + index * 7 % 13))
    });
    let (engine, driver) =
        Engine::builder(model.backend(Limits::default()).unwrap()).build().unwrap();
    let alone = async move {
        let mut scripts = Vec::new();
        for (request, salt) in requests.zip(0..) {
            let read = engine.submit(request.clone().cache_salt(format!("{salt}"))).unwrap();
            scripts.push((request, read.await.unwrap().try_collect().await.unwrap()));
        }
        scripts
    };
    block_on(join(alone, driver)).0
}

/// Runs until the engine has taken this many `requests`, and checks the records of how they ended.
fn soak(requests: usize) -> Arc<Books> {
    let cpu = Cpu::new(1.try_into().ok()).unwrap();
    let model = Model::load(cpu, &tiny::checkpoint(&tiny::chat(), 1), |_| {}).unwrap();
    let (scripts, books) = (scripts(&model), Arc::new(Books::new(requests)));
    let kept = books.clone();
    let observer = move |_: &View, event: &Event<'_>| kept.hear(event);
    let backend = model.backend(Limits::default().slots(SLOTS).pool(POOL)).unwrap();
    let builder = Engine::builder(backend).queue(QUEUE).buffer(4).observer(observer);
    let (engine, driver) = builder.build().unwrap();

    let driver = thread::spawn(|| block_on(driver));
    let call = |seed| Caller::new(&engine, &scripts, &books, seed).run();
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let seeds = thread * CALLERS_ON_EACH..(thread + 1) * CALLERS_ON_EACH;
            scope.spawn(move || block_on(join_all(seeds.map(call))));
        }
    });
    // The engine has all of its places back: one for each slot and queue entry, and no more.
    let places = block_on(join_all((0..SLOTS as usize + QUEUE).map(|_| engine.room())));
    assert!(places.iter().all(Result::is_ok) && engine.submit(Request::new([1])).is_err());
    // Wait for the pages that the policy retains, which are freed only when their time runs out.
    for _ in (0..3000).take_while(|_| engine.report().memory.held > Pages(0)) {
        thread::sleep(Duration::from_millis(10));
    }
    engine.shutdown(Shutdown::Drain);
    driver.join().unwrap();

    let report = engine.report();
    assert_eq!((report.waiting, report.running, report.free_slots), (0, 0, SLOTS));
    assert_eq!(report.memory.held, Pages(0));
    assert_eq!(report.memory.free + report.memory.cached, engine.capabilities().pages);
    assert_eq!(report.ejection, None);
    books.audit();
    books
}

#[test]
fn a_short_soak_loses_no_request() {
    let mut missed = soak(1000).missed();
    // One of the rarer `SITUATIONS` may take another soak to arise.
    for _ in 0..20 {
        if !missed.is_empty() {
            let again = soak(1000).missed();
            missed.retain(|situation| again.contains(situation));
        }
    }
    assert!(missed.is_empty(), "never arose: {missed:?}");
}

#[test]
#[ignore = "takes minutes, and must have the process to itself"]
#[cfg(target_os = "linux")]
fn a_soak_of_100_000_requests_loses_none_and_leaks_nothing() {
    let start = Instant::now();
    let books = soak(100_000);
    println!("{books}\nin {:.0?}", start.elapsed());
    assert!(books.missed().is_empty());
    // Leaking the smallest possible allocation for every second request would exceed this bound.
    let resident = books.resident();
    let (warm, later) = (resident[1], resident[2..].iter().max().unwrap());
    assert!(*later < warm + 1024, "resident memory grew: {resident:?} KiB");
}
