//! Streams one answer, on smol.
//!
//! ```sh
//! cargo run --release -p laneway-examples --example smol_chat -- HuggingFaceTB/SmolLM2-135M-Instruct
//! ```

use std::error::Error;
use std::io::{self, Write};

use laneway::{Limits, Loader, Message, Model, Tokens, policies};
use smol::stream::StreamExt;

/// Writes each part of the answer to `out` as it comes.
pub fn chat(model: &Model, question: &str, mut out: impl Write) -> Result<(), Box<dyn Error>> {
    let (engine, driver) = model.start(policies::load("default")?, Limits::default())?;
    smol::spawn(driver).detach();

    smol::block_on(async {
        let request = engine.chat_async([Message::user(question)]).await?;
        let mut answer = engine.submit(request.max_tokens(Tokens(64)))?;
        while let Some(delta) = answer.next().await {
            write!(out, "{}", delta?.text)?;
            out.flush()?;
        }
        Ok(writeln!(out)?)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let model = std::env::args().nth(1).ok_or("name a model: a folder, or owner/name")?;
    chat(&Loader::new(model).load()?, "Why is the sky blue?", io::stdout())
}
