//! Answers one request alone, in a batch and beside reads, with a quarter of the experts resident.
//! The model is loaded as users load it, and all else is left at its default.

use laneway::backend::Config;
use laneway::{Bytes, Limits, LoadError, Loader};
use laneway_suite::company::{self, Company};
use laneway_suite::quantised;
use serde_json::{Map, json};

use crate::Result;

/// Prints a JSON object: for each way of loading, whether other requests changed the answer.
pub fn report(config: &str, dtype: &str, [answer, streams, read]: [u32; 3]) -> Result<()> {
    let (model, folder) = (Config::read(config)?, tempfile::tempdir()?);
    let shape = model.shape();
    let layer = shape.experts.ok_or("the model has no experts")?;
    let experts = shape.layers * layer.count;
    let numbers = experts * 3 * layer.width * layer.inner;
    let is_drawn = dtype == "bf16";
    let (loader, size) = match is_drawn {
        true => (Loader::new(config), 2 * numbers),
        false => {
            let file = quantised::mixture(&shape, model.context().0).write(&folder);
            (Loader::new(file), numbers / 256 * 144)
        }
    };
    let load = |loader: Loader| -> std::result::Result<_, LoadError> {
        if is_drawn { loader.zipf_weights(0) } else { loader.load_weights() }
    };

    let resident = load(loader.clone())?.backend(Limits::default())?;
    let wanted = company::answer(resident, Company::Alone, answer)?.answer;
    let loader = loader.expert_memory(Bytes::of(size / 4));
    let mut ways = Map::new();
    for (way, loader) in [("default", loader.clone()), ("host misses", loader.host_misses(true))] {
        let (weights, mut runs) = (load(loader)?, Map::new());
        for (name, company) in [
            ("alone", Company::Alone),
            ("in a batch", Company::Batch(streams)),
            ("beside reads", Company::Reads(read)),
        ] {
            let backend = weights.backend(Limits::default())?;
            let memory = backend.memory()[0].to_string();
            let found = company::answer(backend, company, answer)?;
            let same = found.answer.iter().zip(&wanted).filter(|(it, wanted)| it == wanted);
            let run = json!({
                "memory": memory,
                "experts": experts,
                "slots": found.cache.slots,
                "same": same.count(),
                "batched": found.batched,
                "beside a read": found.beside_a_read,
                "misses": found.cache.misses,
                "hosted": found.cache.hosted,
            });
            runs.insert(name.into(), run);
        }
        ways.insert(way.into(), runs.into());
    }
    println!("{}", json!(ways));
    Ok(())
}
