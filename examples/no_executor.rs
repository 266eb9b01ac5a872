//! Answers a batch of prompts with no executor at all: one thread polls one future, and sleeps
//! between polls.
//!
//! ```sh
//! cargo run --release -p laneway-examples --example no_executor -- HuggingFaceTB/SmolLM2-135M-Instruct
//! ```

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use futures::future::{join, try_join_all};
use laneway::{Limits, Loader, Message, Model, Tokens, policies};

/// Answers all of `questions` in one batch, and returns the answers in the same order.
pub fn answer_all(model: &Model, questions: &[&str]) -> Result<Vec<String>, Box<dyn Error>> {
    let (engine, driver) = model.start(policies::load("blocking")?, Limits::default())?;
    // This future owns the only handle to the engine, so the driver finishes when it ends.
    let batch = async move {
        let ask = async |question: &&str| {
            let request = engine.chat(&[Message::user(*question)])?.max_tokens(Tokens(64));
            Ok(engine.submit_waiting(request).await?.text().await?)
        };
        try_join_all(questions.iter().map(ask)).await
    };
    wait(join(batch, driver)).0
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let model = std::env::args().nth(1).ok_or("name a model: a folder, or owner/name")?;
    let questions = ["What is the capital of France?", "Name a large animal."];
    let answers = answer_all(&Loader::new(model).load()?, &questions)?;
    questions.iter().zip(answers).for_each(|(question, answer)| println!("{question}\n{answer}\n"));
    Ok(())
}
