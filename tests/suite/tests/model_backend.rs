//! A model's back end under an engine: its sizes, its costs, and a device that fails or is slow.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{join, select, try_join_all};
use futures::{FutureExt, TryStreamExt};
use laneway_core::plan::uploads::{PIECE_WORDS, TABLE_RUN};
use laneway_core::{Bytes, Event, Failure, Fault, Request, Rows, Token, Tokens, View, Work};
use laneway_cpu::Cpu;
use laneway_device::{Device, DeviceError, Info};
use laneway_engine::{Backend, Engine, Error};
use laneway_models::{Limits, Model, ModelBackend};
use laneway_rigged::{Arguments, Rigged};
use laneway_suite::tiny;
use serde_json::json;

fn cpu() -> Rigged<Cpu> {
    Rigged::new(Cpu::new(1.try_into().ok()).unwrap())
}

fn load(device: Rigged<Cpu>) -> Model<Rigged<Cpu>> {
    Model::load(device, &tiny::checkpoint(&tiny::granite(), 1), |_| {}).unwrap()
}

async fn answer(engine: &Engine, prompt: &[u32]) -> Result<Vec<Token>, Error> {
    engine.submit(Request::new(prompt).max_tokens(Tokens(4)))?.await?.try_collect().await
}

fn serve(backend: ModelBackend, client: impl AsyncFnOnce(Engine)) {
    let (engine, driver) = Engine::builder(backend).build().unwrap();
    block_on(join(client(engine), driver));
}

/// Makes the next call of one method fail, and notes the calls that follow.
#[derive(Clone, Default)]
struct Trap(Arc<Mutex<(Option<Spring>, Vec<&'static str>)>>);

type Spring = (&'static str, fn() -> DeviceError);

impl Trap {
    fn backend(&self) -> ModelBackend {
        let trap = self.clone();
        load(cpu().before(move |call| trap.pass(call))).backend(Limits::default()).unwrap()
    }

    fn set(&self, call: &'static str, error: fn() -> DeviceError) {
        self.0.lock().unwrap().0 = Some((call, error));
    }

    fn pass(&self, call: &'static str) -> Result<(), DeviceError> {
        let mut state = self.0.lock().unwrap();
        state.1.push(call);
        let Some((_, error)) = state.0.take_if(|spring| spring.0 == call) else { return Ok(()) };
        state.1.clear();
        drop(state);
        Err(error())
    }

    fn calls_since(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().1.clone()
    }
}

#[test]
fn a_failed_call_is_fenced_and_fails_only_its_step() {
    let trap = Trap::default();
    serve(trap.backend(), async |engine| {
        let expected = answer(&engine, &[1, 2, 3]).await.unwrap();
        for call in ["begin", "upload", "embed", "attention", "experts", "logits"] {
            trap.set(call, || DeviceError::Failed("a bad launch".into()));
            let error = answer(&engine, &[1, 2, 3]).await.unwrap_err();
            assert!(matches!(error, Error::Failed(Failure::Backend(Fault::Step(_)))), "{error}");
            assert!(error.to_string().contains("a bad launch"), "{error}");
            assert_eq!(trap.calls_since(), ["finish"]);
            assert_eq!(answer(&engine, &[1, 2, 3]).await.unwrap(), expected);
        }
    });
}

#[test]
fn a_lost_device_or_a_panic_fails_every_request_with_its_cause() {
    let losses: [fn() -> DeviceError; 2] =
        [|| DeviceError::Lost("off the bus".into()), || panic!("off the {}", "bus".to_owned())];
    for loss in losses {
        let trap = Trap::default();
        serve(trap.backend(), async |engine| {
            trap.set("route", loss);
            for _ in 0..2 {
                let error = answer(&engine, &[1, 2, 3]).await.unwrap_err();
                assert!(
                    matches!(error, Error::Failed(Failure::Backend(Fault::Lost(_)))),
                    "{error}"
                );
                assert!(error.to_string().contains("off the bus"), "{error}");
            }
        });
    }
}

#[test]
fn a_device_refuses_an_operation_by_name_before_any_weight_is_loaded() {
    let device = cpu().tamper(|arguments| match arguments {
        Arguments::Prepare(program) => program.require(|op| op.name() != "route"),
        _ => panic!("the load went on"),
    });
    let error = Model::load(device, &tiny::checkpoint(&tiny::granite(), 1), drop).err().unwrap();
    assert!(error.to_string().contains("no kernel for the operation `route`"), "{error}");
}

#[test]
fn neither_a_poll_nor_a_drop_waits_for_the_device() {
    let ((entered, is_stuck), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let (armed, released) = (Arc::new(AtomicBool::new(false)), Mutex::new(released));
    let (fires, (tell, timed_out)) = (armed.clone(), mpsc::channel());
    let device = cpu().before(move |call| {
        if call == "attention" && fires.swap(false, Ordering::Relaxed) {
            entered.send(()).unwrap();
            let waited = released.lock().unwrap().recv_timeout(Duration::from_secs(20));
            tell.send(waited.is_err()).unwrap();
        }
        Ok(())
    });
    let backend = load(device).backend(Limits::default()).unwrap();
    armed.store(true, Ordering::Relaxed);

    let (engine, driver) = Engine::builder(backend).build().unwrap();
    let mut running = select(Box::pin(driver), engine.submit(Request::new([1, 2])).unwrap());
    while is_stuck.recv_timeout(Duration::from_millis(1)).is_err() {
        assert!((&mut running).now_or_never().is_none());
    }
    drop((running, engine));
    release.send(()).unwrap();
    assert!(!timed_out.recv().unwrap(), "the caller's thread waited for the step");
}

#[test]
fn only_reserving_allocates_and_dropping_frees_everything() {
    let alive = Arc::new(());
    let held = alive.clone();
    let model = load(cpu().before(move |_| {
        let _ = &held;
        Ok(())
    }));
    serve(model.backend(Limits::default()).unwrap(), async |engine| {
        answer(&engine, &[1]).await.unwrap();
        let allocations = model.device().allocations();
        answer(&engine, &[7; 500]).await.unwrap();
        assert_eq!(model.device().allocations(), allocations);
    });
    drop(model);
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn a_table_longer_than_one_upload_gives_the_same_answers() {
    let mut config = tiny::llama();
    config["num_hidden_layers"] = json!(1);
    let model = Model::load(cpu(), &tiny::checkpoint(&config, 1), |_| {}).unwrap();
    let count = TABLE_RUN / (PIECE_WORDS + 1) + 50;
    let limits = Limits::default().slots(count as u32).max_rows(Rows::of(count));
    let tallest = Arc::new(Mutex::new(0));
    let seen = tallest.clone();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Launched { step, .. } = event {
            let mut tallest = seen.lock().unwrap();
            *tallest = step.pieces.len().max(*tallest);
        }
    };
    let backend = model.backend(limits.context(Tokens(64))).unwrap();
    let (engine, driver) = Engine::builder(backend).observer(observer).build().unwrap();
    let client = async move {
        let prompts: Vec<_> = (0..count).map(|index| [index as u32 % 7]).collect();
        try_join_all(prompts.iter().map(|prompt| answer(&engine, prompt))).await.unwrap()
    };
    let (answers, ()) = block_on(join(client, driver));
    assert_eq!(*tallest.lock().unwrap(), count);
    assert!(answers.iter().zip(&answers[7..]).all(|(earlier, later)| earlier == later));
}

#[test]
fn a_prompt_that_cannot_run_is_refused_with_its_cause() {
    let limits = Limits::default().pool(Tokens(128));
    serve(load(cpu()).backend(limits).unwrap(), async |engine| {
        let prompts: [(&[u32], &[&str]); 4] = [
            (&[], &["the prompt is empty"]),
            (&[1; 513], &["513 tokens", "context of 512"]),
            (&[1; 200], &["200 tokens", "pool of 128"]),
            (&[1, 259], &["id 259", "position 1"]),
        ];
        for (prompt, causes) in prompts {
            let message = answer(&engine, prompt).await.unwrap_err().to_string();
            assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
        }
    });
}

#[test]
fn a_limit_out_of_range_is_named() {
    let (model, limits) = (load(cpu()), Limits::default());
    let cases = [
        (limits.slots(0), "slots is 0"),
        (limits.slots(u32::MAX), "slots is 4294967295"),
        (limits.pool(Tokens(0)), "pool is 0"),
        (limits.max_rows(Rows::MAX), "max_rows is 4294967295"),
        (limits.context(Tokens(513)), "context is 513, but must be from 1 to 512"),
    ];
    for (limits, cause) in cases {
        let message = model.backend(limits).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let least = limits.slots(1).pool(Tokens(1)).max_rows(Rows(1));
    serve(model.backend(least).unwrap(), async |engine| {
        assert_eq!(answer(&engine, &[1, 2, 3]).await.unwrap().len(), 4);
    });
}

#[test]
fn the_default_pool_suits_the_devices_memory() {
    // A position takes 512 bytes: a key and a value of 32 numbers in each of four layers.
    let card =
        |positions: u64| move |info: &mut Info| info.free_memory = Some(Bytes(512 * positions));
    let mut config = tiny::granite();
    config["max_position_embeddings"] = json!(6400);
    let checkpoint = tiny::checkpoint(&config, 1);
    let pool = |device| {
        let backend = Model::load(device, &checkpoint, |_| {})?.backend(Limits::default())?;
        Ok::<_, laneway_models::ModelError>(backend.capabilities().pool().0)
    };
    assert_eq!(pool(cpu()).unwrap(), 16 * 6400);
    for (free, expected) in [(1 << 30, 64 * 6400), (64_000, 32_000), (9600, 6400), (3200, 2880)] {
        assert_eq!(pool(cpu().describe(card(free))).unwrap(), expected);
    }
    let message = pool(cpu().without_slots().describe(card(2))).unwrap_err().to_string();
    assert!(message.contains(&format!("weights take {}", checkpoint.size())), "{message}");
    assert!(message.contains("room for 1024 bytes"), "{message}");
}

#[test]
#[cfg(target_os = "linux")]
fn weights_larger_than_the_machine_are_refused_before_any_is_made() {
    let mut config = tiny::granite();
    (config["hidden_size"], config["num_hidden_layers"]) = (json!(16_384), json!(1024));
    (config["num_local_experts"], config["intermediate_size"]) = (json!(256), json!(1 << 18));
    config["num_attention_heads"] = json!(128);
    let started = |_| panic!("weights began to load, though even the least cache takes 3 TB");
    let error = Model::load(cpu(), &tiny::checkpoint(&config, 1), started).unwrap_err();
    assert!(error.to_string().contains("has room for"), "{error}");
}

#[test]
fn a_few_rows_cost_a_few_experts_and_more_work_never_costs_less() {
    let mut config = tiny::granite();
    (config["num_local_experts"], config["num_experts_per_tok"]) = (json!(64), json!(2));
    let device = cpu().describe(|info| (info.flops, info.bandwidth) = (1e9, 1e7));
    let model = Model::load(device, &tiny::checkpoint(&config, 1), |_| {}).unwrap();
    let costs = model.backend(Limits::default()).unwrap().costs();
    let cost = |layers, start, rows, samples| {
        let work = Work::through(layers).with(Tokens(start)..Tokens(start + rows), samples);
        costs.predict(&work).as_secs_f64()
    };
    // A step of one row loads the weights of attention and of 2 experts. A step of 200 rows loads
    // all 64 experts, and a taller step loads no more.
    assert!(cost(4, 0, 200, false) > 10.0 * cost(4, 0, 1, false));
    assert!(cost(4, 0, 400, false) < 1.5 * cost(4, 0, 200, false));
    for rows in 1..500 {
        let more = [cost(3, 9, rows, false), cost(2, 99, rows, false), cost(2, 9, rows + 1, false)];
        let base = cost(2, 9, rows, false);
        assert!(more.into_iter().chain([cost(2, 9, rows, true)]).all(|more| more > base));
    }
}
