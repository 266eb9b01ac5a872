//! A model of your own under Laneway's scheduler. This one continues a rhyme letter by letter; yours
//! would call candle, ONNX Runtime or a C library in the same place.
//!
//! ```sh
//! cargo run -p laneway-examples --example own_model
//! ```

use std::error::Error;

use futures::executor::block_on;
use futures::future::{join, try_join_all};
use laneway::{Adapter, Backend, Engine, Fault, TextEngine, TokenId, Tokenizer, Tokens, policies};
use serde_json::{Value, json};

/// The text that the model continues, by Edward Lear.
const RHYME: &[u8] = b"the owl and the pussy-cat went to sea in a beautiful pea-green boat. \
                       they took some honey, and plenty of money, wrapped up in a five-pound note.";

/// Appends `ids` to `seen`, which holds one request's text so far, as a KV cache would. Returns a
/// logit for each byte: the length of the longest ending of `seen` that the byte follows in the
/// rhyme.
fn forward(seen: &mut Vec<u8>, ids: &[TokenId]) -> Result<Vec<f32>, Fault> {
    seen.extend(ids.iter().map(|&id| id as u8));
    let mut logits = vec![f32::NEG_INFINITY; 256];
    for (at, &next) in RHYME.iter().enumerate() {
        let alike = RHYME[..at].iter().rev().zip(seen.iter().rev()).take_while(|(a, b)| a == b);
        let logit = &mut logits[usize::from(next)];
        *logit = logit.max(alike.count() as f32);
    }
    Ok(logits)
}

/// Makes a back end of `forward`. The adapter runs it on a thread of its own, keeps a `seen` for
/// each request, and samples from the logits.
pub fn backend() -> Result<impl Backend, Fault> {
    Adapter::new(256, Tokens(256)).slots(4).same_answer(true).spawn(forward)
}

/// A tokenizer with one token for each byte. A real model would use `Tokenizer::from_folder`.
fn tokenizer() -> Result<Tokenizer, laneway::TextError> {
    let vocab: Value = (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte)).collect();
    let model = json!({"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true});
    let description = json!({"model": model, "decoder": {"type": "ByteFallback"}});
    Tokenizer::from_json(&description.to_string(), None)
}

/// Continues each opening to the end of its sentence.
pub fn complete_all(openings: &[&str]) -> Result<Vec<String>, Box<dyn Error>> {
    let (engine, driver) =
        Engine::builder(backend()?).policy(policies::load("default")?).build()?;
    let engine = TextEngine::new(engine, tokenizer()?);
    let batch = async move {
        let complete = async |opening: &&str| {
            Ok(engine.submit(engine.complete(opening)?)?.stop_at(["."]).text().await?)
        };
        try_join_all(openings.iter().map(complete)).await
    };
    block_on(join(batch, driver)).0
}

fn main() -> Result<(), Box<dyn Error>> {
    let openings = ["the owl", "they took"];
    openings.iter().zip(complete_all(&openings)?).for_each(|(from, on)| println!("{from}{on}"));
    Ok(())
}
