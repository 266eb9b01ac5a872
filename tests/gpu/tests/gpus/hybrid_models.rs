//! On a GPU, the hybrid models agree with transformers, and keep their bits under every schedule.

use laneway_gpu::Driver;
use laneway_models::{Checkpoint, Model};
use laneway_suite::hybrids::{ALLOWED, HYBRIDS};
use laneway_suite::{schedules, tiny};

use crate::open;

pub fn hybrid_models_agree_with_transformers<D: Driver>() {
    for (name, case) in &*HYBRIDS {
        let folder = tempfile::tempdir().unwrap();
        case.save(folder.path());
        let model = Model::load(open::<D>(), &Checkpoint::open(&folder).unwrap(), drop).unwrap();
        let errors = [case.read_error(&model), case.decode_error(&model)];
        println!("{name}: {errors:.2?} times the error of bf16");
        assert!(errors.iter().all(|&error| error <= ALLOWED), "{name} is off by {errors:?}");
    }
}

pub fn qwen3_5_moe_keeps_its_bits<D: Driver>() {
    schedules::give_the_same_bits(tiny::qwen3_5_moe(), open::<D>);
}

pub fn qwen4_exp_keeps_its_bits<D: Driver>() {
    schedules::give_the_same_bits(tiny::qwen4_exp(), open::<D>);
}

pub fn hybrid_models_see_pictures_as_transformers_does<D: Driver>() {
    laneway_suite::sighted::agree_with_transformers(open::<D>);
}

pub fn hybrid_answers_about_pictures_keep_their_bits<D: Driver>() {
    laneway_suite::sighted::keep_the_same_answer(open::<D>);
}
