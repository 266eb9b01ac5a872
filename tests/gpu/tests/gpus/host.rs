//! The host's cores take a share of a decode step's absent experts, and change only the rounding.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::join;
use laneway_cpu::Cpu;
use laneway_device::{Bytes, Rows, Tokens};
use laneway_engine::{Backend, Engine, Request, Token};
use laneway_gpu::{Driver, Gpu};
use laneway_models::{Checkpoint, Config, Limits, Model, ModelError};
use laneway_suite::tiny;
use serde_json::json;

use crate::open;

fn with_cores<D: Driver>() -> Gpu<D> {
    open().host_cores(Some(Arc::new(Cpu::new(None).unwrap())))
}

/// A tiny model with the fewest experts resident that can be.
fn model<D: Driver>(open: fn() -> Gpu<D>) -> Model<Gpu<D>> {
    let mut config = tiny::granite();
    let sizes = [("hidden_size", 128), ("num_attention_heads", 2), ("num_key_value_heads", 1)];
    for (key, size) in
        sizes.into_iter().chain([("num_local_experts", 32), ("num_experts_per_tok", 6)])
    {
        config[key] = json!(size);
    }
    let checkpoint = Checkpoint::random(Config::parse(&config.to_string()).unwrap(), 5);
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
