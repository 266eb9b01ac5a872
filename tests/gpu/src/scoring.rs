//! Times a prompt's read with and without scoring its tokens.

use std::time::Instant;

use futures::executor::block_on;
use futures::future::join;
use laneway::{Engine, Limits, Loader, Request, Tokens, policies};
use serde_json::json;

use crate::Result;
use crate::same_answer::scrambled;

/// Prints a JSON list with the seconds of each round's plain read, and of its scored read, of a
/// prompt of `prompt` tokens.
pub fn report(config: &str, [prompt, rounds]: [usize; 2]) -> Result<()> {
    let limits = Limits::default().slots(32).pool(Tokens::of(4 * prompt));
    let backend = Loader::new(config).random_weights(0)?.backend(limits)?;
    let (engine, driver) = Engine::builder(backend).policy(policies::load("default")?).build()?;
    let timings = async move {
        let (vocabulary, mut seconds) = (engine.capabilities().vocabulary as usize, Vec::new());
        // The first round only warms up. Each request has its own salt, so none is cached.
        for at in 0..2 * (rounds + 1) {
            let request = Request::new(scrambled(at / 2, prompt, vocabulary)).max_tokens(Tokens(1));
            let request = if at % 2 == 1 { request.score_prompt(1) } else { request };
            let start = Instant::now();
            drop(engine.submit(request.cache_salt(at.to_string()))?.await?);
            seconds.push(start.elapsed().as_secs_f64());
        }
        Result::Ok(seconds)
    };
    println!("{}", json!(Vec::from_iter(block_on(join(timings, driver)).0?[2..].chunks(2))));
    Ok(())
}
