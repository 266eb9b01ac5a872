//! Where and when a model's back end prepares and carries out each row's draw.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use laneway_core::{Bytes, Failure, Lanes, NoToken, Request, Sampler, Tokens};
use laneway_cpu::Cpu;
use laneway_device::DeviceError;
use laneway_engine::Error;
use laneway_models::{Limits, Model, ModelBackend, ModelError, Split};
use laneway_rigged::Rigged;
use laneway_suite::draws::{Masking, requests, serve};
use laneway_suite::tiny;

fn cpu(lanes: Lanes) -> Rigged<Cpu> {
    Rigged::new(Cpu::new(1.try_into().ok()).unwrap()).describe(|it| it.lanes = lanes)
}

fn backend(device: Rigged<Cpu>, limits: Limits) -> ModelBackend {
    let model = Model::load(device, &tiny::checkpoint(&tiny::granite(), 1), drop).unwrap();
    model.backend(limits).unwrap()
}

#[test]
fn only_a_row_with_a_hook_is_left_to_the_host_and_no_answer_changes() {
    let requests = requests(12);
    let alone = serve(backend(cpu(Lanes::Shared), Limits::default().slots(1)), &requests, &[]);
    let failure = Failure::NoToken(NoToken::Constraint("it panicked: a bug".into()));
    assert_eq!(alone[4], Err(Error::Failed(failure)));
    assert!(alone[..4].iter().all(|answer| answer.as_ref().is_ok_and(|it| it.len() == 12)));

    let drawn = Arc::new(AtomicUsize::new(0));
    let drawing = |lanes| {
        let drawn = drawn.clone();
        cpu(lanes).sampler(move |logits, draw| {
            drawn.fetch_add(1, SeqCst);
            Sampler::default().draw(logits, draw)
        })
    };
    for lanes in [Lanes::Shared, Lanes::Parallel] {
        assert_eq!(serve(backend(drawing(lanes), Limits::default()), &requests, &[]), alone);
        assert_eq!(drawn.swap(0, SeqCst), 3 * 12 + 2);
    }

    let (checkpoint, limits) =
        (tiny::checkpoint(&tiny::granite(), 1), Limits::default().max_guesses(3));
    let card = || cpu(Lanes::Parallel);
    let split = Split::default().stage(card(), None).stage(drawing(Lanes::Parallel), None);
    let Err(ModelError::ExpertMemory { least, .. }) =
        Model::load_with(card(), &checkpoint, Some(Bytes::ZERO), drop)
    else {
        panic!("an expert cache of no memory was not refused");
    };
    let cached = Model::load_with(drawing(Lanes::Parallel), &checkpoint, Some(least), drop);
    for backend in [
        backend(drawing(Lanes::Parallel), limits),
        split.load(&checkpoint, drop).unwrap().backend(limits.batch_groups(2)).unwrap(),
        cached.unwrap().backend(limits).unwrap(),
    ] {
        assert_eq!(serve(backend, &requests, &alone), alone);
        assert!(drawn.swap(0, SeqCst) > 3 * 12 + 2, "no row of a wrong guess was drawn");
    }
}

#[test]
fn a_mask_is_computed_while_the_layers_run() {
    // Each step's head waits until the constraint has been asked for that step's mask.
    let ((masked, has_masked), is_serving) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
    let (has_masked, waits) = (Mutex::new(has_masked), is_serving.clone());
    let device = cpu(Lanes::Parallel).before(move |call| {
        if call != "logits" || !waits.load(SeqCst) {
            return Ok(());
        }
        let waited = has_masked.lock().unwrap().recv_timeout(Duration::from_secs(20));
        waited.map_err(|_| DeviceError::Failed("the mask has not been started".into()))
    });
    let backend = backend(device, Limits::default());
    is_serving.store(true, SeqCst);
    let constraint = Masking::new(move |_, _| masked.send(()).map_err(|it| it.to_string()));
    let request = Request::new([1, 2]).max_tokens(Tokens(3)).constraint(constraint);
    assert_eq!(serve(backend, &[request], &[]).remove(0).map(|it| it.len()), Ok(3));
}
