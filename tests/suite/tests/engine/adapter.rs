//! A blocking `forward` function under the engine, and under the text layer.

use std::sync::Arc;
use std::thread;

use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway::{Message, TextEngine, TextError, Tokenizer};
use laneway_core::{Failure, Fault, Finish, NoToken, Request, Rows, TokenId, Tokens};
use laneway_engine::{Adapter, Backend, Engine, Error, Health};
use laneway_suite::tiny;

use crate::answer;

const VOCABULARY: u32 = 260;

fn says(id: TokenId) -> Vec<f32> {
    (0..VOCABULARY).map(|other| f32::from(other == id)).collect()
}

fn adapter() -> Adapter {
    Adapter::new(VOCABULARY, Tokens(64)).max_rows(Rows(4))
}

fn serve(backend: impl Backend, host: impl AsyncFnOnce(Engine)) {
    let (engine, driver) = Engine::builder(backend).build().unwrap();
    block_on(join(host(engine), driver));
}

async fn ask(engine: &Engine, prompt: &[TokenId]) -> Result<Vec<TokenId>, Error> {
    answer(engine.submit(Request::new(prompt).max_tokens(Tokens(3)))?).await
}

/// A model that predicts the last id plus one. Each of the ids below makes it fail in its own way.
fn brittle((): &mut (), ids: &[TokenId]) -> Result<Vec<f32>, Fault> {
    match ids.iter().max() {
        Some(100) => Err(Fault::step("a bad input")),
        Some(110) => panic!("a bug"),
        Some(120) => Ok(vec![0.0; 3]),
        Some(130) => Ok(vec![f32::NAN; VOCABULARY as usize]),
        Some(140) => Err(Fault::lost("no power")),
        _ => Ok(says(ids[ids.len() - 1] + 1)),
    }
}

#[test]
fn a_forward_that_fails_for_one_request_fails_no_other() {
    let step = |message| Failure::Backend(Fault::step(message));
    let cases: [(&[TokenId], _); 5] = [
        (&[99], step("a bad input")),
        (&[1, 100, 1, 1, 1, 1, 1, 1, 1, 1], step("a bad input")),
        (&[109], step("forward panicked: a bug")),
        (&[119], step("forward gave 3 logits for a vocabulary of 260")),
        (&[129], Failure::NoToken(NoToken::BadLogits)),
    ];
    serve(adapter().spawn(brittle).unwrap(), async |engine| {
        for (prompt, failure) in cases {
            let answers = join_all([&[1], prompt, &[5]].map(|prompt| ask(&engine, prompt))).await;
            assert_eq!(
                answers,
                [Ok(vec![2, 3, 4]), Err(Error::Failed(failure)), Ok(vec![6, 7, 8])]
            );
        }
        assert_eq!(engine.health(), Health::Serving);
    });
}

#[test]
fn a_forward_that_reports_a_loss_fails_all_for_good() {
    serve(adapter().spawn(brittle).unwrap(), async |engine| {
        let lost = Err(Error::Failed(Failure::Backend(Fault::lost("no power"))));
        let answers = join(ask(&engine, &[1]), ask(&engine, &[139])).await;
        assert_eq!(answers, (lost.clone(), lost.clone()));
        assert_eq!(ask(&engine, &[1]).await, lost);
        assert_eq!(engine.health(), Health::Lost(Fault::lost("no power")));
    });
}

#[test]
fn forward_has_a_thread_and_a_state_is_dropped_when_its_request_ends() {
    let (states, host) = (Arc::new(()), thread::current().id());
    let forward = move |state: &mut Option<Arc<()>>, ids: &[TokenId]| {
        assert!(thread::current().id() != host && ids.len() <= 4);
        state.get_or_insert_with(|| states.clone());
        Ok(says(Arc::strong_count(&states) as TokenId - 1))
    };
    serve(adapter().spawn(forward).unwrap(), async |engine| {
        assert_eq!(join(ask(&engine, &[1]), ask(&engine, &[1])).await.1, Ok(vec![2, 2, 2]));
        drop(engine.submit(Request::new([1])).unwrap().await);
        assert_eq!(ask(&engine, &[1; 9]).await.unwrap()[2], 1);
    });
}

#[test]
fn the_text_layer_works_over_it() {
    const ASSISTANT: TokenId = 258;
    // This model repeats the user's message, including the token that ends the message.
    let parrot = |seen: &mut Vec<TokenId>, ids: &[TokenId]| {
        seen.extend(ids);
        let turn = seen.iter().position(|&id| id == ASSISTANT);
        Ok(says(turn.map_or(0, |turn| seen[seen.len() - turn])))
    };
    serve(adapter().spawn(parrot).unwrap(), async |engine| {
        let tokenizer = Tokenizer::from_json(&tiny::tokenizer(), Some(tiny::TEMPLATE)).unwrap();
        let engine = TextEngine::new(engine, tokenizer).with_stop_tokens(&[259]);
        let request = engine.chat_async([Message::user("naïve 歪")]).await.unwrap();
        let mut made_here = engine.chat(&[Message::user("naïve 歪")]).unwrap();
        assert!(made_here.waited.is_zero() && !request.waited.is_zero());
        // Like a hook, a reply's format equals only its clones.
        assert!(made_here.reply_format.is_some() && request.reply_format.is_some());
        (made_here.waited, made_here.reply_format) = (request.waited, request.reply_format.clone());
        assert_eq!(request, made_here);

        let mut answer = engine.submit_waiting(request).await.unwrap();
        assert_eq!(answer.text().await.unwrap(), "naïve 歪");
        assert_eq!((answer.finish(), answer.prompt_tokens()), (Some(Finish::Stop), Tokens(13)));
        assert_eq!(engine.complete_async("ab").await.unwrap().prompt, [97, 98]);
        assert_eq!(engine.chat_async([]).await, Err(TextError::NoMessages));
    });
}
