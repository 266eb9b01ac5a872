//! A token that the card draws must be the host's, to the bit.

use std::collections::HashSet;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::join;
use laneway_core::{Request, Sampling, Token};
use laneway_device::{
    Batch, Bytes, Device, DeviceError, Draw, Drawn, Dtype, Lane, Op, ProgramBuilder, Queue, Rows,
    Target, Tensor, Tokens, Weights, Workspace,
};
use laneway_engine::{Engine, Sampler};
use laneway_gpu::{Driver, Gpu};
use laneway_models::{Checkpoint, Config, Limits, Model};
use laneway_suite::tiny;
use serde_json::json;

use super::open;

/// Each row's temperature, `top_k`, `top_p` and `min_p`.
const SETTINGS: [(f32, u32, f32, f32); 14] = [
    (0.0, 0, 1.0, 0.0),
    (1.0, 0, 1.0, 0.0),
    (0.7, 0, 1.0, 0.0),
    (1.0, 0, 0.9, 0.0),
    (0.6, 0, 0.05, 0.0),
    (1.0, 0, 1.0, 0.3),
    (1.5, 0, 0.5, 0.1),
    (2.0, 0, f32::MIN_POSITIVE, 1.0),
    (1e-42, 0, 1.0, 0.0),
    (f32::MAX, 0, 0.99, 0.0),
    (0.0, 5, 1.0, 0.0),
    (1.0, 1, 1.0, 0.0),
    (0.6, 20, 0.8, 0.01),
    (9.0, 256, 1.0, 0.0),
];
const ROWS: usize = SETTINGS.len();

/// Each case has the scale of the logits, and a value for one of the gains of the norm before the
/// head. The cases make logits that are nearly equal, usual, far apart, all equal, partly infinite,
/// all infinite, and NaN.
const CASES: [(f32, f32); 7] = [
    (0.01, 0.5),
    (1.0, 0.5),
    (40.0, 0.5),
    (0.0, 0.5),
    (3e38, 0.5),
    (1.0, f32::INFINITY),
    (1.0, f32::NAN),
];

fn noise(count: usize) -> Vec<f32> {
    let number = |at: u64| ((at * at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as i32 as f32;
    (0..count as u64).map(|at| number(at) / 2e9).collect()
}

fn bits(token: Token) -> (u32, u32) {
    (token.id, token.logprob.to_bits())
}

/// The settings with which a device draws a token under `sampling`, when three tokens have come
/// before it.
fn draw(sampling: &Sampling) -> Draw {
    let &Sampling { temperature, top_k, top_p, min_p, .. } = sampling;
    let rng_state = Sampler::random_stream_for_device(sampling, 3).unwrap();
    Draw { rng_state, temperature, top_k: top_k.unwrap_or(0), top_p, min_p }
}

pub fn the_card_draws_the_samplers_tokens<D: Driver>() {
    let (mut gpu, mut batch, rows) = (open::<D>(), Batch::default(), Rows::of(ROWS));
    batch.reset(ROWS);
    (0..rows.0).for_each(|page| batch.push(0, 1, [page], true));
    let (mut seeds, mut seen) = (0.., HashSet::new());
    for vocabulary in [1, 301, 17_003] {
        // The program has a section for each entry of `CASES`.
        let mut it = ProgramBuilder::default();
        let (x, gains, head) = (it.hidden(64), it.vector(64), it.matrix((vocabulary, 64)));
        for (scale, _) in CASES {
            it.push(Op::Logits { x, gains, epsilon: 1e-5, head, scale });
            it.end_section();
        }
        let program = it.build().unwrap();
        gpu.prepare(&program).unwrap();
        let table_words = batch.table().len();
        let workspace = Workspace { rows, spans: ROWS, context: Tokens(64), table_words };
        let queue: &mut dyn Queue<Gpu<D>> =
            &mut gpu.queue(Lane::Decode, &program, &workspace).unwrap();
        let bytes: Vec<_> = noise(vocabulary * 64).into_iter().flat_map(f32::to_le_bytes).collect();
        let mut weights = Weights::<Gpu<D>>::new(&program);
        let matrix = Tensor::new(Dtype::F32, vocabulary, 64, &bytes).unwrap();
        weights.load_matrix(&gpu, head, &[matrix]).unwrap();
        let mut buffers = program.buffers(&gpu, rows).unwrap();
        let mut slot = gpu.pinned(Bytes::of(4 * ROWS * 64)).unwrap();
        queue.upload_rows(&mut slot, &noise(ROWS * 64), &mut buffers[x], 0).unwrap();
        let mut step = |queue: &mut dyn Queue<Gpu<D>>, case: usize| {
            let mut numbers = noise(64);
            numbers[1] = CASES[case].1;
            weights.load_vector(&gpu, gains, &numbers).unwrap();
            queue.begin(&batch, false).unwrap();
            queue.upload(&mut slot, batch.table(), Target::Table, 0).unwrap();
            queue.run(&program, case..case + 1, &weights, &mut buffers, None).unwrap();
        };

        for (case, (scale, gain)) in CASES.into_iter().enumerate() {
            let samplings = SETTINGS.map(|(temperature, top_k, top_p, min_p)| {
                let sampling = Sampling::default().seed(seeds.next().unwrap());
                let sampling = sampling.temperature(temperature).top_p(top_p).min_p(min_p);
                if top_k > 0 { sampling.top_k(top_k) } else { sampling }
            });
            let draws = samplings.each_ref().map(draw);
            step(queue, case);
            let on_host =
                |(row, sampling)| Sampler::default().sample(row, sampling, &[0, 0], &[0]).map(bits);
            let logits = queue.finish().unwrap().chunks(vocabulary);
            let wanted: Vec<_> = logits.zip(&samplings).map(on_host).collect();

            step(queue, case);
            let token =
                |it: &Drawn| Sampler::drawn_on_device(it.id, it.log_weight, it.total).map(bits);
            let found: Vec<_> = queue.sample(&draws).unwrap().unwrap().iter().map(token).collect();
            assert_eq!(
                (found.len(), &found),
                (ROWS, &wanted),
                "{vocabulary} logits, times {scale}, with a gain of {gain}"
            );
            assert!(queue.finish().unwrap().is_empty());
            seen.extend(found.into_iter().flatten().map(|(id, _)| id));
        }

        step(queue, 1);
        let too_many = draw(&Sampling::default().temperature(1.0).top_k(257));
        assert_eq!(queue.sample(&[too_many; ROWS]).unwrap(), None);
        assert_eq!(queue.finish().unwrap().len(), ROWS * vocabulary);
        step(queue, 1);
        assert!(matches!(queue.sample(&[]), Err(DeviceError::BadArguments(_))));
        queue.finish().unwrap();
    }
    assert!(seen.len() > 3 * ROWS, "only {} tokens were ever drawn", seen.len());
}

pub fn a_seeded_answer_is_the_same_whoever_draws_it<D: Driver>() {
    let mut config = tiny::granite();
    for (key, size) in [("hidden_size", 64), ("num_attention_heads", 1), ("num_key_value_heads", 1)]
    {
        config[key] = json!(size);
    }
    let checkpoint = Checkpoint::random(Config::parse(&config.to_string()).unwrap(), 5);
    let model = Model::load(open::<D>(), &checkpoint, drop).unwrap();
    let backend = model.backend(Limits::default().context(Tokens(64)).slots(1)).unwrap();
    let (engine, driver) = Engine::builder(backend).build().unwrap();
    let answers = async move {
        let answer = async |sampling: Sampling| {
            let request = Request::new([1, 2]).max_tokens(Tokens(6));
            let request = request.sampling(sampling.temperature(2.0).top_k(40).top_p(0.9));
            let decode = engine.submit(request).unwrap().await.unwrap();
            decode.map_ok(bits).try_collect::<Vec<_>>().await.unwrap()
        };
        let seeded = |seed| Sampling::default().seed(seed);
        // A request for `top_logprobs` is sampled on the host, so the second answer checks the
        // card's draws against the host's.
        [answer(seeded(7)).await, answer(seeded(7).top_logprobs(1)).await, answer(seeded(8)).await]
    };
    let [on_card, on_host, other] = block_on(join(answers, driver)).0;
    assert_eq!(on_card, on_host);
    assert_ne!(on_card, other);
}
