//! A model whose layers are on several devices: what each holds, and how steps pass through them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use laneway_core::{Bytes, Failure, Fault, Lane, Lanes, Request, Rows, Tokens, Work};
use laneway_cpu::Cpu;
use laneway_device::{DeviceError, Info};
use laneway_engine::{Backend, Engine, Error};
use laneway_models::{Checkpoint, Limits, Split, SplitModel};
use laneway_rigged::Rigged;
use laneway_suite::pictures::{Bits, answer, request, serve, tile, unwatched};
use laneway_suite::tiny;
use serde_json::{Value, json};

type Outcome = Result<(), DeviceError>;

fn cpu() -> Rigged<Cpu> {
    Rigged::new(Cpu::new(1.try_into().ok()).unwrap())
}

/// Loads a model with one stage for each count in `layers`. Before each of its methods, a stage's
/// device calls `hook` with the stage's index and the method's name.
fn hooked(
    config: &Value,
    layers: &[u32],
    hook: impl Fn(usize, &'static str) -> Outcome + Send + Sync + 'static,
) -> SplitModel {
    let hook = Arc::new(hook);
    let split = layers.iter().enumerate().fold(Split::default(), |split, (stage, &layers)| {
        let hook = hook.clone();
        split.stage(cpu().before(move |call| hook(stage, call)), Some(layers))
    });
    split.load(&tiny::checkpoint(config, 1), |_| {}).unwrap()
}

fn split(config: &Value, layers: &[u32]) -> SplitModel {
    hooked(config, layers, |_, _| Ok(()))
}

/// Granite on two devices whose `Info` is edited by `first` and by `second`.
fn described(first: impl FnOnce(&mut Info), second: impl FnOnce(&mut Info)) -> Split {
    Split::default().stage(cpu().describe(first), Some(3)).stage(cpu().describe(second), None)
}

fn granite() -> Checkpoint {
    tiny::checkpoint(&tiny::granite(), 1)
}

fn alone(model: &SplitModel, request: Request) -> Bits {
    let backend = model.backend(Limits::default()).unwrap();
    serve(backend, "blocking", unwatched, async |engine| answer(engine, request).await).0.0
}

async fn four_streams(engine: &Engine) -> Vec<Bits> {
    let streams = (10..14).map(|length| answer(engine, request(length, [])));
    join_all(streams).await.into_iter().map(|(bits, _)| bits).collect()
}

#[test]
fn each_stage_holds_and_runs_only_its_own_layers_and_no_step_allocates() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let noted = calls.clone();
    let model = hooked(&tiny::granite(), &[1, 2, 1], move |stage, call| {
        noted.lock().unwrap().push((stage, call));
        Ok(())
    });
    let count = |call| {
        let calls = calls.lock().unwrap();
        [0, 1, 2].map(|stage| calls.iter().filter(|&&it| it == (stage, call)).count())
    };
    assert_eq!(count("experts"), [1, 2, 1]);
    // Each layer loads three matrices. The first and last stages also load the embedding table,
    // since it is the head too.
    assert_eq!(count("matrix"), [4, 6, 4]);

    serve(model.backend(Limits::default()).unwrap(), "blocking", unwatched, async |engine| {
        answer(engine, request(1, [])).await;
        calls.lock().unwrap().clear();
        answer(engine, request(100, [])).await;
    });
    // The request took one read step and five decode steps.
    assert_eq!(count("attention"), [6, 12, 6]);
    assert_eq!((count("embed"), count("logits")), ([6, 0, 0], [0, 0, 6]));
    assert_eq!((count("download_rows"), count("upload_rows")), ([6, 6, 0], [0, 6, 6]));
    assert_eq!(["pinned", "hidden", "operand", "cache"].map(count), [[0; 3]; 4]);
}

#[test]
fn a_batch_group_runs_on_the_first_stage_while_another_is_on_the_second() {
    let config = tiny::granite();
    let whole = split(&config, &[4]).backend(Limits::default()).unwrap();
    let (expected, _) = serve(whole, "default", unwatched, four_streams);

    // Block the second stage in its first decode step until the first stage has finished two. That
    // can only happen if the stages run at the same time.
    let (handed_on, met) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
    let seen = met.clone();
    let model = hooked(&config, &[2, 2], move |stage, call| {
        let deadline = Instant::now() + Duration::from_secs(20);
        match (thread::current().name() == Some("laneway-decode"), stage, call) {
            (true, 0, "download_rows") => _ = handed_on.fetch_add(1, SeqCst),
            (true, 0, "embed") if handed_on.load(SeqCst) == 1 => {
                while !seen.load(SeqCst) && Instant::now() < deadline {
                    thread::yield_now();
                }
            }
            (true, 1, "upload_rows") if !seen.swap(true, SeqCst) => {
                while handed_on.load(SeqCst) < 2 {
                    assert!(Instant::now() < deadline, "the first stage stood still");
                    thread::yield_now();
                }
            }
            _ => {}
        }
        Ok(())
    });
    let backend = Arc::new(model.backend(Limits::default().batch_groups(2)).unwrap());
    let (answers, steps) = serve(backend.clone(), "default", unwatched, four_streams);
    assert_eq!(answers, expected);
    let decodes: Vec<_> = steps.iter().filter(|step| step.lane == Lane::Decode).collect();
    assert!(met.load(SeqCst) && decodes.iter().all(|step| step.pieces.len() <= 2));
    let counts = backend.stage_counts(Lane::Decode);
    assert!(counts.iter().all(|stage| stage.steps == decodes.len() as u64));
    assert!(counts.iter().any(|stage| stage.overlaps > 0));

    let backend = Arc::new(split(&config, &[2, 2]).backend(Limits::default()).unwrap());
    assert_eq!(serve(backend.clone(), "default", unwatched, four_streams).0, expected);
    assert!(backend.stage_counts(Lane::Decode).iter().all(|stage| stage.overlaps == 0));
}

#[test]
fn pictures_are_encoded_and_embedded_on_the_first_stage() {
    let config = tiny::idefics3();
    let model = hooked(&config, &[1, 2], |stage, call| match (stage, call) {
        (1, "upload_pixels" | "layer_norm") => Err(DeviceError::Failed("no encoder".into())),
        _ => Ok(()),
    });
    for policy in ["default", "strata", "sliced"] {
        let backend = model.backend(Limits::default().max_rows(Rows(16))).unwrap();
        let prompt = request(100, [tile(&backend, 5, 1), tile(&backend, 45, 2)]);
        let expected = alone(&split(&config, &[3]), prompt.clone());
        let ((bits, _), _) = serve(backend, policy, unwatched, async |engine| {
            let stream = |id| engine.submit(Request::new([id]).max_tokens(Tokens(500))).unwrap();
            let _streams = try_join_all((0..2).map(stream)).await.unwrap();
            answer(engine, prompt).await
        });
        assert_eq!(bits, expected, "under {policy}");
    }
}

#[test]
fn wide_rows_cross_in_several_runs() {
    let mut config = tiny::llama();
    (config["hidden_size"], config["num_hidden_layers"]) = (json!(2560), json!(2));
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let model = hooked(&config, &[1, 1], move |_, call| {
        counted.fetch_add((call == "download_rows").into(), SeqCst);
        Ok(())
    });
    // One transfer between stages holds 409 rows of this width, so 450 rows take two.
    let prompt = request(450, []).max_tokens(Tokens(1));
    assert_eq!(alone(&model, prompt.clone()), alone(&split(&config, &[2]), prompt));
    assert_eq!(runs.load(SeqCst), 2);
}

#[test]
fn a_text_scores_the_same_on_any_split() {
    let mut config = tiny::granite();
    config["max_position_embeddings"] = json!(1024);
    // Scoring this many ids takes one step of the greatest height, and then a step of one row.
    let ids: Vec<_> = (0..514).map(|at| at * 7 % 259).collect();
    let whole = split(&config, &[4]).logprobs(&ids, 3).unwrap();
    assert_eq!(whole.len(), 511);
    assert_eq!(split(&config, &[1, 2, 1]).logprobs(&ids, 3).unwrap(), whole);
    assert!(split(&config, &[2, 2]).logprobs(&[5], 0).unwrap().is_empty());
}

#[test]
fn a_stage_that_fails_is_named_and_fails_only_its_step_unless_it_is_lost() {
    let trap = Arc::new(Mutex::new(None::<((usize, &str), DeviceError)>));
    let set = trap.clone();
    let model = hooked(&tiny::granite(), &[1, 2, 1], move |stage, call| {
        set.lock().unwrap().take_if(|it| it.0 == (stage, call)).map_or(Ok(()), |it| Err(it.1))
    });
    let backend = model.backend(Limits::default().batch_groups(3)).unwrap();
    serve(backend, "default", unwatched, async |engine| {
        let fault = async |at, error| {
            *trap.lock().unwrap() = Some((at, error));
            match engine.submit(request(9, [])).unwrap().await.unwrap_err() {
                Error::Failed(Failure::Backend(fault)) => fault,
                other => panic!("{other}"),
            }
        };
        let expected = answer(engine, request(9, [])).await;
        for at in [(0, "download_rows"), (1, "upload_rows"), (1, "attention"), (2, "logits")] {
            let cause = format!("on stage {}, a device call failed: a bad launch", at.0);
            let found = fault(at, DeviceError::Failed("a bad launch".into())).await;
            assert_eq!(found, Fault::step(cause));
            assert_eq!(answer(engine, request(9, [])).await, expected);
        }
        let found = fault((1, "route"), DeviceError::Lost("off the bus".into())).await;
        assert_eq!(found, Fault::lost("on stage 1, off the bus"));
    });
}

#[test]
fn a_request_that_is_cancelled_between_stages_keeps_its_page_until_the_last() {
    let ((entered, mut is_stuck), (release, released)) =
        (futures::channel::mpsc::unbounded(), mpsc::channel());
    let (armed, released) = (Arc::new(AtomicBool::new(false)), Mutex::new(released));
    let fires = armed.clone();
    let model = hooked(&tiny::granite(), &[2, 2], move |stage, call| {
        if (stage, call) == (1, "upload_rows") && fires.swap(false, SeqCst) {
            entered.unbounded_send(()).unwrap();
            released.lock().unwrap().recv().unwrap()
        }
        Ok(())
    });
    let expected = alone(&model, request(30, []));
    let backend = model.backend(Limits::default().pool(Tokens(64))).unwrap();
    armed.store(true, SeqCst);
    serve(backend, "default", unwatched, async |engine| {
        let doomed = engine.submit(request(40, [])).unwrap();
        futures::StreamExt::next(&mut is_stuck).await;
        drop(doomed);
        let release = async { release.send(()).unwrap() };
        let ((bits, _), ()) = futures::join!(answer(engine, request(30, [])), release);
        assert_eq!(bits, expected);
    });
}

#[test]
fn a_split_promises_what_all_its_devices_do() {
    let card = |info: &mut Info| {
        // A position's key and value take 128 bytes in each layer.
        (info.lanes, info.free_memory) = (Lanes::Parallel, Some(Bytes(2 * 128 * 3 * 1280)));
    };
    let backend = |split: Split| split.load(&granite(), |_| {})?.backend(Limits::default());
    let cards = backend(described(card, card)).unwrap().capabilities();
    assert_eq!((cards.lanes, cards.slots, cards.same_answer), (Lanes::Parallel, 64, true));
    assert_eq!(cards.stages.iter().map(|stage| stage.layers).collect::<Vec<_>>(), [3, 1]);
    assert_eq!(cards.pool(), Tokens(1280), "half of what the fuller card has free");
    let mixed = backend(described(card, |it| it.same_answer = false)).unwrap().capabilities();
    assert_eq!((mixed.lanes, mixed.slots, mixed.same_answer), (Lanes::Shared, 16, false));

    let slow = |info: &mut Info| (info.flops, info.bandwidth) = (1e6, 1e6);
    let costs = backend(described(|_| {}, slow)).unwrap().costs();
    let cost = |layers| costs.predict(&Work::through(layers).with(Tokens(0)..Tokens(9), false));
    assert!(cost(1) < cost(4) && cost(4) < 2 * cost(1), "one layer may be the slow one");
}

#[test]
fn a_split_that_cannot_run_is_refused_before_any_weight_is_read() {
    let refusal = |split: Split| {
        split.load(&granite(), |_| panic!("the weights began to load")).unwrap_err().to_string()
    };
    let small = refusal(described(|_| {}, |it| it.free_memory = Some(Bytes(1000))));
    assert!(small.starts_with("on stage 1 (layers 3 to 3), the weights take"), "{small}");
    assert!(small.contains("room for 1000 bytes"), "{small}");
    let odd = refusal(described(|_| {}, |it| it.page_size = Tokens(16)));
    assert!(odd.contains("hold 64 tokens") && odd.contains("hold 16 tokens"), "{odd}");

    let groups = split(&tiny::granite(), &[2, 2]).backend(Limits::default().batch_groups(3));
    assert_eq!(groups.unwrap_err().to_string(), "batch_groups is 3, but must be from 1 to 2");
}

#[test]
fn a_stage_with_no_room_for_its_buffers_or_its_pool_is_named() {
    for full in ["hidden", "cache"] {
        let model = hooked(&tiny::granite(), &[1, 3], move |stage, call| match (stage, call) {
            (1, purpose) if call == full => {
                Err(DeviceError::OutOfMemory { purpose, size: Bytes(9) })
            }
            _ => Ok(()),
        });
        let message = model.backend(Limits::default()).unwrap_err().to_string();
        assert_eq!(
            message,
            format!("on stage 1 (layers 1 to 3), out of memory: 9 bytes for {full}")
        );
    }
}

#[test]
fn progress_runs_once_over_all_stages() {
    let (checkpoint, mut reports) = (granite(), Vec::new());
    described(|_| {}, |_| {}).load(&checkpoint, |at| reports.push((at.done, at.total))).unwrap();
    let total = checkpoint.size() + Bytes(259 * 64 * 2);
    assert!(reports.is_sorted() && reports.iter().all(|report| report.1 == total));
    assert_eq!(reports.last(), Some(&(total, total)));
}

#[test]
fn a_load_that_is_told_to_stop_reads_nothing_more() {
    let mut asked = 0;
    let stopped = described(|_| {}, |_| {}).load_while(&granite(), |_| {
        asked += 1;
        asked < 5
    });
    assert!(stopped.unwrap_err().to_string().ends_with("the load was cancelled") && asked == 5);
}
