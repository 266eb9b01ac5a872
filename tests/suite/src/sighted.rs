//! Tiny hybrid models that see pictures, and transformers' results for them, from
//! `tests/peers/tiny_pictures.py`, with the checks that any device must pass.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock, Mutex};

use futures::future::{join_all, try_join_all};
use laneway_core::{Event, Picture, PictureContent, Request, Rows, Sampling, Tokens, View};
use laneway_device::{Bytes, Device};
use laneway_models::{Checkpoint, Limits, Model, ModelError};
use serde::Deserialize;

use crate::cases::{Converted, stream};
use crate::hybrids::{ALLOWED, Hybrid};
use crate::pictures::{answer, bits, request, serve, unwatched};

/// Each tiny model, by its `model_type`.
pub static SIGHTED: LazyLock<BTreeMap<String, Sighted>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../tiny_pictures.json")).expect("the script's output")
});

/// The bytes of pixels that make one row: 16 by 16 of them.
const ROW_PIXELS: u64 = 3 * 16 * 16;

/// One tiny model, with a text that has two pictures in it.
#[derive(Deserialize)]
pub struct Sighted {
    /// The model and its results for the text.
    #[serde(flatten)]
    pub hybrid: Hybrid,
    pictures: Vec<Noise>,
    /// The first two numbers of each of the pictures' rows, in float32.
    rows: Vec<f32>,
    /// The root mean square of the differences between those and transformers' own in bf16.
    bf16_rows_error: f32,
    /// What llama.cpp's converter makes of the encoder.
    pub mmproj: Option<Converted>,
}

/// A picture whose bytes are those of [`stream`] from the index `pixels` on.
#[derive(Deserialize)]
struct Noise {
    at: u32,
    rows: u32,
    columns: NonZeroU32,
    pixels: u64,
}

/// What a model made of a [`Sighted`]'s text.
#[derive(PartialEq)]
pub struct Seen {
    logprobs: Vec<f32>,
    /// Each of the pictures' rows.
    pub rows: Vec<Vec<f32>>,
}

impl Sighted {
    /// Opens the model from a folder that is then removed.
    pub fn checkpoint(&self) -> Checkpoint {
        let folder = tempfile::tempdir().expect("a temporary folder");
        self.hybrid.save(folder.path());
        Checkpoint::open(&folder).expect("a supported model")
    }

    /// The text and its pictures, as a request for a few tokens. Any `variant` but 0 has other
    /// pixels.
    pub fn request(&self, variant: u8) -> Request {
        let picture = |it: &Noise| {
            let start = it.pixels + u64::from(variant);
            let pixels = (start..start + u64::from(it.rows) * ROW_PIXELS).map(stream).collect();
            Picture::new(Tokens(it.at), Rows(it.rows), [it.at as u8 + variant; 32])
                .columns(it.columns)
                .content(PictureContent::Tile(pixels))
        };
        let request = Request::new(self.hybrid.ids.clone()).max_tokens(Tokens(60));
        let request = request.sampling(Sampling::greedy().top_logprobs(5));
        self.pictures.iter().map(picture).fold(request, Request::picture)
    }

    /// Has `model` score the text.
    pub fn see(&self, model: &Model<impl Device>) -> Seen {
        let (backend, request) = (model.backend(limits()).expect("room"), self.request(0));
        let scored = request.clone().score_prompt(0);
        let (logprobs, steps) = serve(backend, "blocking", unwatched, async |engine| {
            let decode = engine.submit(scored).expect("it fits").await.expect("it is read");
            decode.prompt_logprobs().iter().map(|token| token.logprob).collect()
        });
        let read = steps.iter().find(|step| step.layers.contains(&0)).expect("a read");
        let rows = request.pictures.iter().flat_map(|picture| {
            let numbers = read.picture_rows(0, &picture.positions()).expect("one chunk");
            numbers.chunks(numbers.len() / picture.rows.get()).map(<[f32]>::to_vec)
        });
        Seen { logprobs, rows: rows.collect() }
    }

    /// The errors of the log-probabilities and of the pictures' rows, each as a multiple of the error
    /// of transformers in bf16.
    pub fn errors(&self, seen: &Seen) -> [f32; 2] {
        let ours = Vec::from_iter(seen.rows.iter().flat_map(|row| &row[..2]));
        assert_eq!(ours.len(), self.rows.len());
        let squares: f32 = ours.iter().zip(&self.rows).map(|(a, b)| (*a - b).powi(2)).sum();
        let rows = (squares / ours.len() as f32).sqrt() / self.bf16_rows_error;
        [self.hybrid.error(&seen.logprobs), rows]
    }
}

fn limits() -> Limits {
    Limits::default().slots(6).picture_rows(Rows(64))
}

/// Checks that each model agrees with transformers, on the devices that `open` makes.
pub fn agree_with_transformers<D: Device>(open: impl Fn() -> D) {
    for (name, case) in &*SIGHTED {
        let model = Model::load(open(), &case.checkpoint(), drop).expect("a tiny model");
        let errors = case.errors(&case.see(&model));
        println!("{name} with pictures is off by {errors:?} times the error of bf16");
        assert!(errors.iter().all(|&error| error <= ALLOWED), "{name} is off by {errors:?}");
    }
}

/// Checks that no schedule changes a bit of an answer about pictures.
pub fn keep_the_same_answer<D: Device>(open: impl Fn() -> D) {
    let (case, checkpoint) = (&SIGHTED["qwen4_exp"], SIGHTED["qwen4_exp"].checkpoint());
    let model = Model::load(open(), &checkpoint, drop).expect("a tiny model");
    let backend = |limits| model.backend(limits).expect("room");
    // The second request has its first picture on its side, so its later positions differ too.
    let mut requests = [case.request(0), case.request(1)];
    requests[1].pictures[0].columns = NonZeroU32::new(3);
    let alone = requests.clone().map(|request| {
        serve(backend(limits()), "blocking", unwatched, async |it| answer(it, request).await).0.0
    });
    assert_ne!(alone[0], alone[1]);

    let load = |memory| Model::load_with(open(), &checkpoint, Some(memory), drop);
    let Err(ModelError::ExpertMemory { least, .. }) = load(Bytes::ZERO) else {
        panic!("the model needs no memory for its experts")
    };
    let cached = load(least).expect("the least memory").backend(limits()).expect("room");
    let cramped = || backend(limits().max_rows(Rows(24)));
    for (backend, policy) in [(cramped(), "default"), (cramped(), "sliced"), (cached, "strata")] {
        let ((together, again), _) = serve(backend, policy, unwatched, async |engine| {
            let stream = |id| engine.submit(Request::new([id]).max_tokens(Tokens(60)));
            let streams = try_join_all((3..7).map(|id| stream(id).expect("it fits"))).await;
            let together = join_all(requests.clone().map(|it| answer(engine, it))).await;
            drop(streams);
            (together, answer(engine, requests[0].clone()).await)
        });
        assert!(together.iter().map(|it| &it.0).eq(&alone), "together under {policy}");
        assert!(again.0 == alone[0] && again.1 >= Tokens(128), "from a snapshot under {policy}");
    }

    // An urgent request arrives in the middle of the answer. With one slot the other is parked, and
    // with too few pages it is preempted.
    for (limits, wanted) in
        [(limits().slots(1), "parked"), (limits().pool(Tokens(256)), "preempted")]
    {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let notes = seen.clone();
        let watch = move |_: &View, event: &Event<'_>| match event {
            Event::Parked(_) => notes.lock().expect("no panic").push("parked"),
            Event::Preempted(_) => notes.lock().expect("no panic").push("preempted"),
            _ => {}
        };
        let (resumed, _) = serve(backend(limits), "default", watch, async |engine| {
            let decode = engine.submit(requests[0].clone()).expect("it fits").await;
            let mut urgent = request(150, []).priority(1);
            urgent.prompt = urgent.prompt.iter().map(|id| id % 90).collect();
            answer(engine, urgent).await;
            bits(decode.expect("it is read")).await
        });
        assert!(
            resumed == alone[0] && seen.lock().expect("no panic").contains(&wanted),
            "{wanted}"
        );
    }
}
