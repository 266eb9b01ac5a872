//! Made-up pictures, and an engine that notes what it does with them.

use std::iter;
use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::join;
use laneway_core::{
    Event, Observer, Picture, PictureContent, Request, Rows, Sampling, Step, Tokens, View,
};
use laneway_engine::{Backend, Decode, Engine};

/// Bytes that look random, and are the same for the same `seed`.
pub fn noise(seed: u8) -> impl Iterator<Item = u8> {
    let next = |state: &u32| Some(state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453));
    iter::successors(Some(seed.into()), next).skip(1).map(|state| (state >> 24) as u8)
}

/// A tile of noise for the encoder of `backend`, at position `at`.
pub fn tile(backend: &impl Backend, at: u32, seed: u8) -> Picture {
    let encoder = backend.capabilities().encoder.expect("an encoder");
    let pixels = noise(seed).take(encoder.tile.get()).collect();
    Picture::new(Tokens(at), encoder.rows, [seed; 32]).content(PictureContent::Tile(pixels))
}

/// A picture at position `at` that is already encoded, as rows of `width` numbers.
pub fn rows(at: u32, numbers: &[f32], width: usize, hash: u8) -> Picture {
    let picture = Picture::new(Tokens(at), Rows::of(numbers.len() / width), [hash; 32]);
    picture.content(PictureContent::Rows(numbers.into()))
}

/// A request for a few tokens with their top alternatives, after `length` ids with `pictures` among them.
pub fn request(length: usize, pictures: impl IntoIterator<Item = Picture>) -> Request {
    let ids: Vec<_> = noise(length as u8).take(length).map(|id| u32::from(id) % 200).collect();
    let request = Request::new(ids).sampling(Sampling::greedy().top_logprobs(5));
    pictures.into_iter().fold(request.max_tokens(Tokens(6)), Request::picture)
}

/// Every id of an answer, and the bits of every log-probability.
pub type Bits = Vec<(u32, u32)>;

/// Returns the answer to `request`, and how many of its prompt's tokens were cached.
pub async fn answer(engine: &Engine, request: Request) -> (Bits, Tokens) {
    let decode = engine.submit(request).expect("it fits").await.expect("it is read");
    let cached = decode.cached();
    (bits(decode).await, cached)
}

/// Waits for the whole of an answer.
pub async fn bits(decode: Decode) -> Bits {
    let tokens: Vec<_> = decode.try_collect().await.expect("it is answered");
    let pairs = tokens.iter().flat_map(|it| iter::once((it.id, it.logprob)).chain(it.top.clone()));
    pairs.map(|(id, logprob)| (id, logprob.to_bits())).collect()
}

/// Runs `client` on an engine with this `policy`. Returns the client's result, and the steps that
/// the engine launched.
pub fn serve<T>(
    backend: impl Backend,
    policy: &str,
    observer: impl Observer,
    client: impl AsyncFnOnce(&Engine) -> T,
) -> (T, Vec<Step>) {
    let steps = Arc::new(Mutex::new(Vec::new()));
    let launched = steps.clone();
    let note = move |_: &View, event: &Event<'_>| {
        if let Event::Launched { step, .. } = *event {
            launched.lock().expect("no panic").push(step.clone());
        }
    };
    let builder =
        Engine::builder(backend).policy(laneway_policies::parse(policy).expect("a policy"));
    let builder = builder.buffer(usize::MAX).observer(note).observer(observer);
    let (engine, driver) = builder.build().expect("room");
    let client = async move {
        let result = client(&engine).await;
        assert_eq!(engine.report().ejection, None);
        result
    };
    let (result, ()) = block_on(join(client, driver));
    (result, std::mem::take(&mut steps.lock().expect("no panic")))
}

/// An observer that does nothing.
pub fn unwatched(_: &View, _: &Event<'_>) {}
