//! A token that the card draws must be the host's, to the bit.

use laneway_core::Tokens;
use laneway_device::conformance::{self, Shape};
use laneway_gpu::Driver;
use laneway_models::{Checkpoint, Config, Limits, Model};
use laneway_suite::{draws, tiny};
use serde_json::json;

use super::{open, shape};

/// Runs the conformance suite's check. Returns how many draws the card left to the host because of
/// their `top_k`, and how many because its lists of penalised tokens were full.
fn left_to_host<D: Driver>(vocabulary: usize) -> (usize, usize) {
    let shape = Shape { vocabulary, ..shape(64, 64, [1, 1, 64], 2) };
    let left = conformance::sampling(&mut open::<D>(), &shape);
    let (ranked, others): (Vec<_>, Vec<_>) =
        left.iter().partition(|draw| draw.sampling.top_k == Some(257));
    assert!(others.iter().all(|draw| !draw.penalised.is_empty()), "{:?}", others[0].sampling);
    (ranked.len(), others.len())
}

/// The largest vocabulary takes the kernel more than one round of each of its loops.
pub fn the_card_draws_the_samplers_tokens<D: Driver>() {
    let left = [1, 301, 33_003].map(left_to_host::<D>);
    assert!(matches!(left, [(0, 0), (1.., 0), (1.., 1..)]), "{left:?}");
}

pub fn the_card_draws_from_a_real_vocabulary<D: Driver>() {
    let (_, overflowed) = left_to_host::<D>(151_936);
    assert!(overflowed < 10, "{overflowed} draws with penalties were left to the host");
}

pub fn a_seeded_answer_is_the_same_whoever_draws_it<D: Driver>() {
    let mut config = tiny::granite();
    for (key, size) in [("hidden_size", 64), ("num_attention_heads", 1), ("num_key_value_heads", 1)]
    {
        config[key] = json!(size);
    }
    let checkpoint = Checkpoint::random(Config::parse(&config.to_string()).unwrap(), 5);
    let model = Model::load(open::<D>(), &checkpoint, drop).unwrap();
    let backend = || model.backend(Limits::default().context(Tokens(64)).slots(5).max_guesses(2));

    // A request with a hook is sampled on the host, even if the hook does nothing.
    let requests = draws::requests(6);
    let mut hooked = requests.clone();
    hooked[1..].iter_mut().for_each(|it| it.sampling = it.sampling.clone().hook(|_, _| {}));
    let on_host = draws::serve(backend().unwrap(), &hooked, &[]);
    assert_eq!(on_host.iter().flatten().map(Vec::len).collect::<Vec<_>>(), [6; 4]);
    assert_eq!(draws::serve(backend().unwrap(), &requests, &on_host), on_host);
}
