//! When a device call fails under an expert cache, only that step fails. The next request still
//! gets the right answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use laneway_core::Rows;
use laneway_device::DeviceError;
use laneway_models::{Limits, Model};
use laneway_rigged::Rigged;

use crate::rig::{self, CHUNKS, answer, cpu, run, with_engine};

#[test]
fn the_next_request_is_answered_rightly_wherever_a_step_failed() {
    let (checkpoint, requests) = (rig::checkpoint(), [rig::request(rig::prompt(1, 30), 4)]);
    let limits = Limits::default().max_rows(Rows(16)).stream_all_from(Rows(15));
    let resident = Model::load(cpu(), &checkpoint, drop).unwrap();
    let wanted = run(resident.backend(limits).unwrap(), CHUNKS, &requests).0.remove(0);

    for (operation, nth) in [
        ("borrow", 0),
        ("fetch", 0),
        ("fetch", 40),
        ("fetch", 130),
        ("settle", 0),
        ("run", 5),
        ("tallies", 1),
        ("combine", 30),
    ] {
        for policy in [CHUNKS, "read_by_layers"] {
            let countdown = Arc::new(AtomicI64::new(-1));
            let left = countdown.clone();
            let device = Rigged::new(cpu()).before(move |name| {
                let fails = name == operation && left.fetch_sub(1, Relaxed) == 0;
                if fails { Err(DeviceError::Failed(format!("a planted {name}"))) } else { Ok(()) }
            });
            let half = Some(rig::share(&checkpoint, 2));
            let backend =
                Model::load_with(device, &checkpoint, half, drop).unwrap().backend(limits);
            countdown.store(nth, Relaxed);
            with_engine(backend.unwrap(), policy, async |engine| {
                let failure = answer(engine, &requests[0]).await.unwrap_err();
                assert!(failure.contains("a planted"), "{failure}");
                let again = answer(engine, &requests[0]).await;
                assert!(
                    again.as_ref() == Ok(&wanted),
                    "after {operation} {nth} {policy}: {again:?}"
                );
            });
        }
    }
}
