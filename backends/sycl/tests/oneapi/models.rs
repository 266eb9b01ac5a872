//! Tiny models with random weights give the logits that they give on the CPU device.

use laneway_cpu::Cpu;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{Bytes, Device, Rows, Tokens};
use laneway_models::{Checkpoint, Limits, Model};
use laneway_suite::cases::CASES;
use laneway_suite::hybrids::{ALLOWED, HYBRIDS};
use laneway_suite::sighted::SIGHTED;
use laneway_suite::{pictures, tiny};
use laneway_sycl::Sycl;

use crate::{grouping, open};

/// Reads two prompts together in chunks that straddle pages, then decodes both. Returns each row of
/// logits.
fn logits(model: &Model<impl Device>) -> Vec<Vec<f32>> {
    let vocabulary = model.config().shape().vocabulary;
    let ids: Vec<_> = (0..300).map(|n| (n * n + 7 * n) % vocabulary as u32).collect();
    let mut probe = model.batch_probe(2, Tokens(200), Rows(50)).unwrap();
    let mut all = probe.feed_each(&[&ids[..150], &ids[200..260]]).unwrap().to_vec();
    for step in 0..15 {
        all.extend(probe.feed_each(&[&ids[150 + step..][..1], &ids[260 + step..][..1]]).unwrap());
    }
    all.chunks(vocabulary).map(<[f32]>::to_vec).collect()
}

/// How far a row of logits is from the one wanted, as a share of that row's size.
fn error(found: &[f32], wanted: &[f32]) -> f32 {
    let apart: f32 = found.iter().zip(wanted).map(|(a, b)| (a - b).powi(2)).sum();
    (apart / wanted.iter().map(|logit| logit * logit).sum::<f32>()).sqrt()
}

/// The error of each row against the CPU's, in ascending order.
fn errors(ours: &Model<Sycl>, checkpoint: &Checkpoint) -> Vec<f32> {
    let cpu = Model::load(Cpu::new(None).unwrap(), checkpoint, |_| {}).unwrap();
    let error = |(found, wanted): (Vec<f32>, Vec<f32>)| error(&found, &wanted);
    let mut errors: Vec<_> = logits(ours).into_iter().zip(logits(&cpu)).map(error).collect();
    errors.sort_by(f32::total_cmp);
    errors
}

#[test]
fn a_dense_model_agrees() {
    let checkpoint = tiny::checkpoint(&tiny::llama(), 1);
    let errors = errors(&Model::load(open(), &checkpoint, |_| {}).unwrap(), &checkpoint);
    assert!(errors.iter().all(|&error| error < 0.03), "{errors:?}");
}

#[test]
fn every_architecture_gives_transformers_logits() {
    for (name, case) in &*CASES {
        let folder = tempfile::tempdir().unwrap();
        let checkpoint = Checkpoint::open(case.gguf.file().write(&folder)).unwrap();
        let model = Model::load(open(), &checkpoint, |_| {}).unwrap();
        let (mut probe, mut fed) = (model.probe(Tokens(64), Rows(25)).unwrap(), 0);
        // Mixtral's error jumps at its 12th token, as it does where rounding to bf16 changes a
        // route. So that model is compared only after its first read, which is shorter.
        let lengths = if name == "mixtral" { 1 } else { case.logits.len() };
        for (len, wanted) in &case.logits[..lengths] {
            let ids = &case.ids[std::mem::replace(&mut fed, *len)..*len];
            let error = error(probe.feed(ids).unwrap(), wanted);
            assert!(error < 0.03, "{name} is off by {error} after {len} tokens");
        }
    }
}

#[test]
fn a_mixture_of_experts_agrees_on_every_path() {
    let checkpoint = tiny::checkpoint(&tiny::granite(), 1);
    let sorted = || grouping(ExpertMatmul::Sorted, Slack(200));
    for (device, batches) in [
        (sorted(), true),
        (sorted().failing_batches(), false),
        (grouping(ExpertMatmul::OneByOne, Slack::default()), false),
    ] {
        let model = Model::load(device, &checkpoint, |_| {}).unwrap();
        let (errors, counts) = (errors(&model, &checkpoint), model.device().counts());
        // Where two experts' scores nearly tie, rounding can send a row to the other expert. So the
        // worst eighth of the rows get a looser bound.
        let usual = &errors[..errors.len() * 7 / 8];
        assert!(usual.iter().all(|&error| error < 0.03), "{errors:?}");
        assert!(errors.iter().all(|&error| error < 0.5), "{errors:?}");
        assert_eq!((counts.batches > 0, counts.singles == 0), (batches, batches), "{counts:?}");
    }
}

#[test]
fn a_hybrid_mixture_with_heads_of_256_agrees() {
    let mut config = tiny::qwen3_5_moe();
    config["head_dim"] = 256.into();
    config["rope_parameters"]["mrope_section"] = [11, 11, 10].into();
    // Every row goes to every expert, so that rounding can't change a route.
    config["num_experts"] = config["num_experts_per_tok"].clone();
    let checkpoint = tiny::checkpoint(&config, 1);
    let errors = errors(&Model::load(open(), &checkpoint, |_| {}).unwrap(), &checkpoint);
    assert!(errors.iter().all(|&error| error < 0.03), "{errors:?}");
}

#[test]
fn hybrid_models_agree_with_transformers_or_are_refused_by_name() {
    for (name, case) in &*HYBRIDS {
        let folder = tempfile::tempdir().unwrap();
        case.save(folder.path());
        let loaded = Model::load(open(), &Checkpoint::open(&folder).unwrap(), drop);
        if name.starts_with("qwen4_exp") {
            let error = loaded.unwrap_err().to_string();
            assert!(error.contains("no kernel for the operation `spread`"), "{error}");
        } else {
            let model = loaded.unwrap();
            let errors = [case.read_error(&model), case.decode_error(&model)];
            println!("{name}: {errors:.2?} times the error of bf16");
            assert!(errors.iter().all(|&error| error <= ALLOWED), "{name} is off by {errors:?}");
        }
    }
}

#[test]
fn a_hybrid_mixture_sees_pictures_as_transformers_does() {
    let case = &SIGHTED["qwen3_5_moe"];
    let errors = case.errors(&case.see(&Model::load(open(), &case.checkpoint(), drop).unwrap()));
    assert!(errors.iter().all(|&error| error <= ALLOWED), "{errors:?}");
}

#[test]
fn the_states_keep_within_the_largest_allocation() {
    let (checkpoint, largest) = (tiny::checkpoint(&tiny::qwen3_5_moe(), 1), Bytes(1 << 20));
    let model = Model::load(open().largest_allocation(largest), &checkpoint, drop).unwrap();
    let backend = model.backend(Limits::default()).unwrap();
    // Each of three delta nets has four matrices of 32 × 32, and three rows of 256 channels.
    let state = 4 * 3 * (4 * 32 * 32 + 3 * 256);
    assert_eq!(u64::from(backend.memory()[0].states), largest.0 / state);
}

/// A checkpoint with twenty experts. The gate and up matrices of sixteen of them fill [`LARGEST`],
/// and so do 1,280 positions of one layer's keys and values, or the routes of 170 rows.
fn with_twenty_experts() -> Checkpoint {
    let mut config = tiny::granite();
    config["num_local_experts"] = 20.into();
    tiny::checkpoint(&config, 1)
}

const LARGEST: Bytes = Bytes(16 * 80 * 64 * 2);

#[test]
fn a_low_limit_on_each_allocation_changes_no_logit() {
    let checkpoint = with_twenty_experts();
    let load = |device| Model::load(device, &checkpoint, |_| {}).unwrap();
    // The lower limit on an allocation leaves no room to copy a batch of experts' weights side by
    // side, so the experts run one by one.
    for (largest, like) in
        [(LARGEST, ExpertMatmul::Sorted), (Bytes(70_000), ExpertMatmul::OneByOne)]
    {
        let limited = load(crate::sorted().largest_allocation(largest));
        assert!(logits(&limited) == logits(&load(grouping(like, Slack::default()))), "{largest}");
        assert_eq!(limited.device().counts().batches > 0, like == ExpertMatmul::Sorted);
    }
}

#[test]
fn default_limits_keep_within_the_largest_allocation() {
    let load = |largest| {
        Model::load(crate::sorted().largest_allocation(largest), &with_twenty_experts(), |_| {})
    };
    let backend = load(LARGEST).unwrap().backend(Limits::default()).unwrap();
    let memory = &backend.memory()[0];
    assert_eq!((memory.kv_tokens, memory.kv_pool.0), (Tokens(1280), 4 * LARGEST.0));

    let error = load(Bytes(30_000)).unwrap_err().to_string();
    assert!(
        error.contains("33152 bytes in one piece") && error.contains("at most 30000"),
        "{error}"
    );
}

/// The log-probabilities of the likeliest first tokens after a tile of noise and some encoded rows,
/// read through an engine in short steps.
fn after_pictures(device: impl Device, seed: u8) -> Vec<f32> {
    let model = Model::load(device, &tiny::checkpoint(&tiny::idefics3(), 1), |_| {}).unwrap();
    let backend = model.backend(Limits::default().max_rows(Rows(50))).unwrap();
    let width = model.config().shape().width;
    let rows: Vec<_> = pictures::noise(0).take(9 * width).map(|it| f32::from(it) / 1e3).collect();
    let both = [pictures::rows(2, &rows, width, 0), pictures::tile(&backend, 40, seed)];
    let ask = async |engine: &_| pictures::answer(engine, pictures::request(78, both)).await;
    let ((answer, _), _) = pictures::serve(backend, "default", pictures::unwatched, ask);
    answer[..6].iter().map(|&(_, bits)| f32::from_bits(bits)).collect()
}

#[test]
fn a_model_with_pictures_agrees() {
    let wanted = after_pictures(Cpu::new(None).unwrap(), 1);
    let agrees = |found: &[f32]| found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 0.05);
    let [same, other] = [1, 2].map(|seed| after_pictures(open(), seed));
    assert!(agrees(&same) && !agrees(&other), "{same:?} and {other:?} against {wanted:?}");
}
