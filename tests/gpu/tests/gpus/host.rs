//! If asked, the host's cores take a share of a decode step's absent experts, and change only the
//! rounding.

use std::fs;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::join;
use laneway::Loader;
use laneway::device::ExpertMatmul;
use laneway_core::{Request, Token};
use laneway_cpu::Cpu;
use laneway_device::{Bytes, Rows, Tokens};
use laneway_engine::{Backend, Engine};
use laneway_gpu::{Driver, Gpu};
use laneway_models::{Checkpoint, Config, Limits, Model, ModelError};
use laneway_suite::company::{self, Company};
use laneway_suite::tiny;
use serde_json::json;

use crate::open;

fn with_cores<D: Driver>() -> Gpu<D> {
    open().host_cores(Some(Arc::new(Cpu::new(None).unwrap())))
}

fn config() -> String {
    let mut config = tiny::granite();
    let sizes = [("hidden_size", 128), ("num_attention_heads", 2), ("num_key_value_heads", 1)];
    for (key, size) in
        sizes.into_iter().chain([("num_local_experts", 32), ("num_experts_per_tok", 6)])
    {
        config[key] = json!(size);
    }
    config.to_string()
}

/// A tiny model with the fewest experts resident that can be.
fn model<D: Driver>(open: fn() -> Gpu<D>) -> Model<Gpu<D>> {
    let checkpoint = Checkpoint::random(Config::parse(&config()).unwrap(), 5);
    let load = |memory| Model::load_with(open(), &checkpoint, Some(memory), drop);
    let Err(ModelError::ExpertMemory { least, .. }) = load(Bytes::ZERO) else { panic!("it fits") };
    load(least).unwrap()
}

pub fn the_hosts_cores_take_a_share_of_the_misses<D: Driver>() {
    let models = [model::<D>(open), model::<D>(with_cores)];
    let [wanted, found] = models.each_ref().map(|model| {
        let mut probe = model.batch_probe(2, Tokens(8), Rows(2)).unwrap();
        probe.feed_each(&[&[3], &[90]]).unwrap().to_vec()
    });
    let largest = wanted.iter().fold(0.0, |most, it| it.abs().max(most));
    assert!(found.iter().zip(&wanted).all(|(it, wanted)| (it - wanted).abs() < largest / 100.0));

    for (model, has_cores) in models.iter().zip([false, true]) {
        let backend = model.backend(Limits::default().context(Tokens(64)).slots(2)).unwrap();
        assert_eq!(backend.capabilities().same_answer, !has_cores);
        let meter = backend.expert_meter();
        let (engine, driver) = Engine::builder(backend).build().unwrap();
        let answer = async move {
            let decode = engine.submit(Request::new([1, 2]).max_tokens(Tokens(6)))?.await?;
            decode.try_collect::<Vec<Token>>().await
        };
        block_on(join(answer, driver)).0.unwrap();
        let report = &meter.read()[0];
        assert_eq!(report.hosted + report.decode_uploads, report.misses);
        assert_eq!(report.hosted > 0, has_cores, "{report:?}");
    }
}

pub fn a_loader_keeps_the_same_answer_unless_told_not_to<D: Driver>() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), config()).unwrap();
    let loader = Loader::new(&folder).kernel_cache(folder.path().join("kernels"));
    let loader = loader.device(D::interface().to_lowercase().parse().unwrap());
    let loader = loader.expert_memory(Bytes(3 << 19));
    let backend = |loader: &Loader| {
        let limits = Limits::default().context(Tokens(64)).slots(2);
        loader.random_weights(5).and_then(|weights| weights.backend(limits))
    };

    let [alone, batched] = [Company::Alone, Company::Batch(1)].map(|company| {
        let backend = backend(&loader).unwrap();
        assert!(backend.capabilities().same_answer);
        company::answer(backend, company, 4).unwrap()
    });
    assert!(batched.batched > 0 && batched.cache.misses > 0, "{batched:?}");
    assert_eq!((batched.answer, batched.cache.hosted), (alone.answer, 0));

    let helped = loader.clone().host_misses(true);
    assert!(!backend(&helped).unwrap().capabilities().same_answer);
    for opted_out in [helped, loader.expert_matmul(ExpertMatmul::Sorted)] {
        let refusal = backend(&opted_out.exact(true)).unwrap_err().to_string();
        assert!(refusal.contains("no exact mode"), "{refusal}");
    }
}
