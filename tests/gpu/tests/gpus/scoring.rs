//! A GPU scores batched prompts with the logits that it gives each prompt alone, token by token.

use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway_core::{Request, Token, TokenId};
use laneway_device::{Bytes, Device, Rows, Tokens};
use laneway_engine::{Engine, Sampler};
use laneway_gpu::Driver;
use laneway_models::{Checkpoint, Limits, Model, ModelError};
use laneway_suite::cases::CASES;

use crate::open;

const ALTERNATIVES: u32 = 2;

fn token_by_token(model: &Model<impl Device>, ids: &[TokenId]) -> Vec<Token> {
    let mut probe = model.probe(Tokens(64), Rows(1)).unwrap();
    let score = |pair: &[TokenId]| {
        Sampler::default().score(probe.feed(&pair[..1]).unwrap(), pair[1], ALTERNATIVES).unwrap()
    };
    ids.windows(2).map(score).collect()
}

fn scheduled(model: &Model<impl Device>, prompts: [&[TokenId]; 2]) -> Vec<Vec<Token>> {
    let limits = Limits::default().slots(2).max_rows(Rows(64)).pool(Tokens(256));
    let (engine, driver) = Engine::builder(model.backend(limits).unwrap()).build().unwrap();
    let caller = async move {
        let request = |ids| Request::new(ids).score_prompt(ALTERNATIVES).max_tokens(Tokens(1));
        let decodes = join_all(prompts.map(|ids| engine.submit(request(ids)).unwrap())).await;
        decodes.into_iter().map(|decode| decode.unwrap().prompt_logprobs().to_vec()).collect()
    };
    block_on(join(caller, driver)).0
}

pub fn a_prompts_scores_are_those_of_its_own_logits<D: Driver>() {
    let (case, folder) = (&CASES["qwen2_moe"], tempfile::tempdir().unwrap());
    let checkpoint = Checkpoint::open(case.gguf.file().write(&folder)).unwrap();
    let load = |memory| Model::load_with(open::<D>(), &checkpoint, memory, drop);
    let Err(ModelError::ExpertMemory { least, .. }) = load(Some(Bytes::ZERO)) else {
        panic!("it needs no memory for its experts")
    };
    // The second prompt has more rows than go through the output head at once.
    let (resident, prompts) = (load(None).unwrap(), [&case.ids[..5], &case.ids[..40]]);
    let wanted = token_by_token(&resident, prompts[1]);
    for model in [resident, load(Some(least)).unwrap()] {
        assert_eq!(scheduled(&model, prompts), [&wanted[..4], &wanted[..]]);
    }
}
