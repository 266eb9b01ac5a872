//! Serves the same requests with all experts resident and with an expert cache that holds a quarter
//! of them, and compares the logits.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Mutex};

use laneway_core::Sampling;
use laneway_cuda::Cuda;
use laneway_device::{Bytes, Device, Rows};
use laneway_models::{Checkpoint, Config, Limits, Model};
use serde_json::{Map, json};

use crate::{Result, open, served};

const LONG: usize = 20_000;
const BY_CHUNKS: &str = "chunk_limit(auto: 16_384)\nread_beside(pause: 4 steps)";

/// Prints a JSON object: for each way of reading, how it differs from a run with no cache.
pub fn report(config: &str) -> Result<()> {
    let checkpoint = Checkpoint::zipf(Config::read(config)?, 0);
    let shape = checkpoint.config().shape();
    let layer = shape.experts.ok_or("the model has no experts")?;
    let quarter = Bytes::of(shape.layers * layer.count / 4 * 3 * layer.width * layer.inner * 2);
    let resident = Model::load(open()?, &checkpoint, |_| {})?;
    let cached = Model::load_with(open()?, &checkpoint, Some(quarter), |_| {})?;

    let limits = served::limits();
    let plain = serve(&resident, limits, BY_CHUNKS)?.seen;
    let mut ways = Map::new();
    for (way, limits, policy) in [
        ("streaming every expert", limits, BY_CHUNKS),
        ("moving only routed experts", limits.stream_all_from(Rows::MAX), BY_CHUNKS),
        ("by layers", limits, &format!("{BY_CHUNKS}\nread_by_layers")),
    ] {
        let Run { seen, mut counts } = serve(&cached, limits, policy)?;
        let allocations = || seen.values().map(|it| it.allocations);
        let differs = |(at, it): &(&(usize, usize), &Seen)| {
            seen.get(at).is_none_or(|own| own.hash != it.hash)
        };
        counts["rows"] = plain.len().into();
        counts["different"] = plain.iter().filter(differs).count().into();
        let [fewest, most] = [allocations().min(), allocations().max()].map(|it| it.unwrap_or(0));
        counts["allocations"] = (most - fewest).into();
        ways.insert(way.into(), counts);
    }
    println!("{}", json!(ways));
    Ok(())
}

/// What was observed when one token was sampled.
#[derive(Clone, Copy)]
struct Seen {
    /// A hash of the bits of all the token's logits.
    hash: u64,
    allocations: u64,
}

struct Run {
    /// What was observed for each token, keyed by the request's number and the token's index in its
    /// answer.
    seen: BTreeMap<(usize, usize), Seen>,
    counts: serde_json::Value,
}

fn serve(model: &Model<Cuda>, limits: Limits, policy: &str) -> Result<Run> {
    let seen = Arc::new(Mutex::new(BTreeMap::new()));
    let sampling = |request| {
        let (seen, model) = (seen.clone(), model.clone());
        Sampling::default().temperature(1.0).seed(1).hook(move |answer, logits| {
            assert!(logits.iter().all(|logit| logit.is_finite()));
            let mut hasher = DefaultHasher::new();
            logits.iter().for_each(|logit| hasher.write_u32(logit.to_bits()));
            let now = Seen { hash: hasher.finish(), allocations: model.device().allocations() };
            seen.lock().unwrap().insert((request, answer.len()), now);
        })
    };
    let backend = model.backend(limits)?;
    let meter = backend.expert_meter();
    served::together_under(backend, laneway_policies::parse(policy)?, LONG, sampling)?;
    let counts = meter.read().pop().map_or(json!({}), |cache| {
        json!({
            "moved": cache.read_uploads + cache.decode_uploads,
            "stream-all walks": cache.stream_all_walks,
            "staged layers": cache.staged_layers,
        })
    });
    let seen = seen.lock().unwrap().clone();
    Ok(Run { seen, counts })
}
