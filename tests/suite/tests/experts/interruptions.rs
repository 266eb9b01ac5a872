//! When a read is held up or cancelled, the other requests go on and the read's loan comes back.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use futures::future::{Either, join, select};
use futures::{StreamExt, pin_mut};
use laneway_core::{Lanes, Request, Rows};
use laneway_models::{Limits, Model, ModelBackend};
use laneway_rigged::Rigged;

use crate::rig::{self, Answers, CHUNKS, answer, cpu, run, with_engine};

/// Blocks the read lane just before it finishes a layer, until the test opens the gate.
struct Gate {
    layers_left: Arc<AtomicI64>,
    reached: UnboundedReceiver<()>,
    open: mpsc::Sender<()>,
}

fn limits() -> Limits {
    Limits::default().max_rows(Rows(16)).stream_all_from(Rows(10))
}

fn gated() -> (ModelBackend, Gate) {
    let (layers_left, (arrive, reached)) = (Arc::new(AtomicI64::new(-1)), unbounded());
    let ((open, opened), left) = (mpsc::channel(), layers_left.clone());
    let opened = Mutex::new(opened);
    let device =
        Rigged::new(cpu()).describe(|info| info.lanes = Lanes::Parallel).before(move |name| {
            let reads = thread::current().name() == Some("laneway-read");
            if reads && name == "combine" && left.fetch_sub(1, SeqCst) == 0 {
                arrive.unbounded_send(()).unwrap();
                opened
                    .lock()
                    .unwrap()
                    .recv_timeout(Duration::from_secs(120))
                    .expect("the gate opens");
            }
            Ok(())
        });
    let checkpoint = rig::checkpoint();
    let model = Model::load_with(device, &checkpoint, Some(rig::share(&checkpoint, 2)), drop);
    (model.unwrap().backend(limits()).unwrap(), Gate { layers_left, reached, open })
}

fn resident(requests: &[Request]) -> Answers {
    let model = Model::load(cpu(), &rig::checkpoint(), drop).unwrap();
    run(model.backend(limits()).unwrap(), CHUNKS, requests).0
}

#[test]
fn a_stream_uploads_its_misses_and_ends_while_a_read_stands_in_the_middle_of_its_layers() {
    let requests = [rig::request(rig::prompt(1, 4), 200), rig::request(rig::prompt(2, 32), 2)];
    for policy in ["read_beside(pause: 60s)", "read_beside(pause: 60s)\nread_by_layers"] {
        let (backend, mut gate) = gated();
        let meter = backend.expert_meter();
        // Let the short prompt through all twelve layers, and stop the long one a few layers in.
        gate.layers_left.store(12 + 3, SeqCst);
        let (stream, read) = with_engine(backend, policy, async |engine| {
            let stream = async {
                let uploads =
                    async { gate.reached.next().await.map(|()| meter.read()[0].decode_uploads) };
                let (tokens, before) = join(answer(engine, &requests[0]), uploads).await;
                assert!(Some(meter.read()[0].decode_uploads) > before, "{policy}");
                gate.open.send(()).unwrap();
                tokens
            };
            join(stream, answer(engine, &requests[1])).await
        });
        assert!([stream.unwrap(), read.unwrap()] == resident(&requests)[..], "{policy}");
    }
}

#[test]
fn a_read_by_layers_parks_for_a_short_prompt_and_uploads_little_again() {
    let requests = [rig::request(rig::prompt(1, 64), 2), rig::request(rig::prompt(2, 4), 1)];
    let (backend, mut gate) = gated();
    let meter = backend.expert_meter();
    gate.layers_left.store(4 * 5 + 1, SeqCst);
    let policy = "read_by_layers when prompt_tokens > 8\ngive_way(ratio: 2)";
    let (long, short) = with_engine(backend, policy, async |engine| {
        let short = async {
            gate.reached.next().await;
            let mut short = Box::pin(answer(engine, &requests[1]));
            assert!(futures::poll!(&mut short).is_pending());
            gate.open.send(()).unwrap();
            short.await
        };
        join(answer(engine, &requests[0]), short).await
    });
    assert!([long.unwrap(), short.unwrap()] == resident(&requests)[..]);
    let report = &meter.read()[0];
    assert!(report.loans == 3 && (13..=14).contains(&report.staged_layers), "{report:?}");
}

#[test]
fn the_loan_of_a_read_that_is_dropped_is_refilled() {
    let (backend, mut gate) = gated();
    let backend = Arc::new(backend);
    gate.layers_left.store(5, SeqCst);
    with_engine(backend.clone(), "read_by_layers", async |engine| {
        {
            let request = rig::request(rig::prompt(1, 64), 2);
            let read = answer(engine, &request);
            pin_mut!(read);
            assert!(matches!(select(read, gate.reached.next()).await, Either::Right(_)));
        }
        gate.open.send(()).unwrap();
    });
    let report = rig::reports(&backend).remove(0);
    assert!(report.staged_layers < 12 && report.largest_loan > 40, "{report:?}");
    assert_eq!(report.refills, u64::from(report.largest_loan));
}

#[test]
fn lent_slots_are_refilled_after_a_prompt_and_not_after_each_chunk() {
    let report = run(gated().0, CHUNKS, &[rig::request(rig::prompt(1, 64), 1)]).1.remove(0);
    assert_eq!((report.loans, report.refills), (4, u64::from(report.largest_loan)));
}

#[test]
fn a_back_end_that_is_dropped_during_a_refill_has_let_go_of_its_device() {
    let (checkpoint, held) = (rig::checkpoint(), Arc::new(()));
    let witness = Arc::downgrade(&held);
    let device = Rigged::new(cpu()).before(move |name| {
        let _with_the_device = &held;
        thread::sleep(Duration::from_millis((name == "settle").into()) * 20);
        Ok(())
    });
    let model = Model::load_with(device, &checkpoint, Some(rig::share(&checkpoint, 2)), drop);
    let backend = model.unwrap().backend(limits()).unwrap();
    let request = rig::request(rig::prompt(1, 16), 1);
    with_engine(backend, "read_by_layers", async |engine| answer(engine, &request).await).unwrap();
    assert_eq!(witness.strong_count(), 0);
}
