//! The n-gram table: its hash's constants, its shards, and that it stays in its file.

use std::fs::File;

use laneway_core::{Bytes, Picture, PictureContent, Request, Rows, Rules, Share, Tokens};
use laneway_device::DeviceError;
use laneway_engine::Backend;
use laneway_models::{Checkpoint, Limits, Model, ModelError};
use laneway_suite::cases::Recipe;
use laneway_suite::hybrids::{HYBRIDS, Hybrid};
use laneway_suite::runs::{Cutter, run};
use laneway_suite::tiny;
use serde_json::json;

use crate::{assert_names, cpu, load, saved};

/// The model with two tables, after `change`.
fn changed(change: impl FnOnce(&mut Hybrid)) -> Hybrid {
    let mut case = HYBRIDS["qwen4_exp_text"].clone();
    change(&mut case);
    case
}

fn tensor<'a>(case: &'a mut Hybrid, suffix: &str) -> &'a mut Recipe {
    case.saved.iter_mut().find(|it| it.name.ends_with(suffix)).unwrap()
}

#[test]
fn the_hashs_constants_are_the_checkpoints_own_or_else_those_that_transformers_derives() {
    let logprobs = |change: &dyn Fn(&mut Hybrid)| {
        let case = changed(change);
        load(cpu(), &case).logprobs(&case.ids[..30], 0).unwrap()
    };
    let forget = |case: &mut Hybrid| case.saved.retain(|it| it.integers.is_empty());
    let reseed = |case: &mut Hybrid| {
        (case.config["seed"], case.config["ngram_vocab_size_base"]) = (json!(8), json!(50));
    };
    let wanted = logprobs(&|_| {});
    assert!(logprobs(&forget) == wanted && logprobs(&reseed) == wanted);
    assert!(logprobs(&|case| [forget, reseed].iter().for_each(|it| it(case))) != wanted);
    // A product that overflows still leads to one of the table's rows.
    assert!(logprobs(&|case| tensor(case, "multipliers").integers[1] = i64::MAX - 2) != wanted);
}

#[test]
fn a_flawed_table_is_refused_when_the_checkpoint_is_opened() {
    type Flaw = (fn(&mut Hybrid), &'static [&'static str]);
    let flaws: [Flaw; 6] = [
        (|it| it.saved.retain(|it| !it.name.contains("shard_1")), &["no tensor", "shard_1"]),
        (|it| it.saved.retain(|it| !it.name.contains("shard")), &["no tensor", "ngram_embedding"]),
        (|it| tensor(it, "shard_2.weight").shape.reverse(), &["shard_2", "shape"]),
        (|it| tensor(it, "heads_offsets").integers[0] = 1 << 30, &["no tensor", "shard_3"]),
        (|it| tensor(it, "vocab_sizes").integers[0] = 0, &["vocab_sizes", "numbers from 1"]),
        (|it| tensor(it, "multipliers").shape = vec![2, 2], &["multipliers", "4 whole numbers"]),
    ];
    for (flaw, causes) in flaws {
        assert_names(Checkpoint::open(saved(&changed(flaw))).unwrap_err(), causes);
    }
}

#[test]
fn rows_are_read_when_they_are_needed_and_a_changed_file_loses_the_model() {
    let case = changed(|_| {});
    let folder = saved(&case);
    let model = Model::load(cpu(), &Checkpoint::open(&folder).unwrap(), drop).unwrap();
    let file = File::options().write(true).open(folder.path().join(Checkpoint::SINGLE));
    file.unwrap().set_len(100).unwrap();
    let error = model.logprobs(&case.ids, 0).unwrap_err();
    assert!(matches!(error, ModelError::Device(DeviceError::Lost(_))), "{error}");
    assert_names(error, &["n-gram table", "truncated"]);
}

#[test]
fn a_random_table_of_a_terabyte_takes_no_memory() {
    let mut config = tiny::qwen4_exp();
    let small = tiny::checkpoint(&config, 1).size();
    (config["ngram_vocab_size_base"], config["heads_per_ngram"]) = (json!(1 << 30), json!(1));
    config["ple_embed_dim"] = json!(512);
    let checkpoint = tiny::checkpoint(&config, 1);
    assert!(checkpoint.size() < small + small);
    let model = Model::load(cpu().spending(Bytes(64 << 20)), &checkpoint, drop).unwrap();
    let backend = model.backend(Limits::default()).unwrap();
    assert_eq!(backend.capabilities().lookups[0].row, Bytes(4 * 512));
    assert!(model.logprobs(&[1, 2, 3], 0).unwrap().iter().all(|it| it.is_finite()));
}

#[test]
fn a_step_with_more_rows_than_one_upload_holds_gives_the_same_bits() {
    let mut config = tiny::qwen4_exp();
    config["ple_embed_dim"] = json!(1 << 14);
    let model = Model::load(cpu(), &tiny::checkpoint(&config, 1), drop).unwrap().into();
    // An upload holds 64 rows. The long prompt is read in one step with the other request's stream.
    let request = |len| Request::new(Vec::from_iter(0..len)).max_tokens(Tokens(8));
    let requests = [request(3), request(150).score_prompt(0)];
    let with = |rows, share, waves: &[&[Request]]| {
        let cutter = Cutter { rows: Rows(rows), layers: 4, share, slice: None };
        run(&model, Limits::default().max_rows(Rows(512)), cutter.into(), waves)
    };
    let together = with(512, Share::Mixed, &[&requests]);
    assert!(together.steps.iter().any(|step| step.pieces.len() == 2 && step.rows() > Rows(128)));
    let apart = with(64, Share::Blocking, &[&requests[..1], &requests[1..]]);
    assert!(together.answers == apart.answers);
}

#[test]
fn a_pictures_rows_count_as_the_picture_token_whatever_ids_the_prompt_has_there() {
    let answer = |picture_token: u32, placeholder: u32| {
        let config = json!({
            "model_type": "qwen4_exp", "text_config": tiny::qwen4_exp(),
            "image_token_id": picture_token,
        });
        let model = Model::load(cpu(), &tiny::checkpoint(&config, 1), drop).unwrap().into();
        let mut request = Request::new([5, placeholder, placeholder, 6]).max_tokens(Tokens(2));
        let rows = PictureContent::Rows([0.25; 2 * 64].into());
        request.pictures.push(Picture::new(Tokens(1), Rows(2), [0; 32]).content(rows));
        run(&model, Limits::default(), Rules::default(), &[&[request]]).answers
    };
    assert!(answer(200, 0) == answer(200, 200));
    assert!(answer(201, 200) != answer(200, 200));
}
