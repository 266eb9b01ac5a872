//! Checks that a device which chooses tokens itself gives what the host's sampler gives, to the
//! bit.

use laneway_core::Sampler;

use super::Shape;
use super::case::{Case, SpanSpec};
use super::harness::{Harness, SPANS};
use super::outcome::{Fault, Verdict, require};
use super::refusals::refused;
use crate::{Device, Draw, Drawn, Op, Queue, Sampling};

/// The temperature, `top_k`, `top_p` and `min_p` of a draw. A `top_k` of 0 keeps all.
const FILTERS: [(f32, u32, f32, f32); 15] = [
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
    (0.0, 300, 1.0, 0.0),
    (1.0, 1, 1.0, 0.0),
    (0.6, 20, 0.8, 0.01),
    (9.0, 256, 1.0, 0.0),
    (9.0, 257, 1.0, 0.0),
];

/// The repetition, presence and frequency penalties of a draw.
const PENALTIES: [[f32; 3]; 7] = [
    [1.3, 0.0, 0.0],
    [1.0, 1.5, 0.0],
    [1.0, 0.0, -0.7],
    [1.1, 0.3, 0.2],
    [0.3, -2.0, 0.9],
    [f32::MAX, f32::MAX, f32::MAX],
    [f32::MIN_POSITIVE, f32::MIN, f32::MIN],
];

/// The scale of the logits, and one of the gains of the norm before the head. In order, they make
/// logits that are usual, nearly equal, far apart, all equal, partly infinite, all infinite, and
/// NaN.
const LOGITS: [(f32, f32); 7] = [
    (1.0, 0.5),
    (0.01, 0.5),
    (40.0, 0.5),
    (0.0, 0.5),
    (3e38, 0.5),
    (1.0, f32::INFINITY),
    (1.0, f32::NAN),
];

/// How many steps draw from each kind of logits. The first has only plain draws.
const ROUNDS: usize = 5;

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    left_to_host(harness).map(drop)
}

/// Runs the check, and returns the draws that the device did not carry out.
pub fn left_to_host<D: Device>(harness: &mut Harness<D>) -> Verdict<Vec<Draw>> {
    let (Shape { width, vocabulary, .. }, spans) = (harness.shape, vec![harness.span(1); SPANS]);
    let ((x, _), (head, _)) = (harness.hidden(width), harness.matrix(vocabulary, width));
    for (scale, gain) in LOGITS {
        let mut gains = harness.rng.numbers(width, 1.0);
        gains[0] = gain;
        let gains = harness.vector_of(gains);
        harness.builder.section([Op::Logits { x, gains, epsilon: 1e-5, head, scale }]);
    }
    let (mut case, mut filters) = (harness.load()?, FILTERS.into_iter().cycle());

    let (mut left, mut offered) = (Vec::new(), 0);
    for section in 0..LOGITS.len() {
        let logits = case.step(&spans, section)?;
        for round in 0..ROUNDS {
            // In later rounds some rows have no draw, as when their requests have hooks.
            let draws = filters.by_ref().take(SPANS).map(|filters| match round {
                0 => Some(Draw::new(&filtered(harness, filters), &[], &[], vocabulary)),
                _ => (harness.rng.below(8) > 0).then(|| varied(harness, filters)),
            });
            let draws: Vec<_> = draws.collect();
            offered += draws.iter().flatten().count();
            left.extend(judge_step(&mut case, (&spans, section), &logits, &draws)?);
        }
    }
    if left.len() == offered {
        return Err(Fault::Skipped("the device leaves sampling to the host".into()));
    }

    let mut long_mask = Draw::new(&Sampling::greedy(), &[], &[], vocabulary);
    long_mask.allowed = Some(vec![u32::MAX; vocabulary.div_ceil(32) + 1]);
    for (what, draws) in [("no draws", &[][..]), ("too long a mask", &[Some(&long_mask); SPANS])] {
        case.begin(&spans, &[])?;
        case.run(0..1)?;
        refused(&format!("`sample` with {what}"), case.queue.sample(draws))?;
        case.queue.finish()?;
    }
    Ok(left)
}

fn filtered<D: Device>(harness: &mut Harness<D>, filters: (f32, u32, f32, f32)) -> Sampling {
    let (temperature, top_k, top_p, min_p) = filters;
    let sampling = Sampling::default().seed(harness.rng.below(1 << 30) as u64);
    let sampling = sampling.temperature(temperature).top_p(top_p).min_p(min_p);
    if top_k > 0 { sampling.top_k(top_k) } else { sampling }
}

/// A draw that may have any of a mask, penalties, alternatives and a token to score.
fn varied<D: Device>(harness: &mut Harness<D>, filters: (f32, u32, f32, f32)) -> Draw {
    let (vocabulary, mut sampling) = (harness.shape.vocabulary, filtered(harness, filters));
    let rng = &mut harness.rng;
    sampling.top_logprobs = [0, 0, 0, 1, 5, 5, 20, Sampling::MAX_TOP_LOGPROBS][rng.below(8)];
    if let Some(&[repetition, presence, frequency]) = PENALTIES.get(rng.below(12)) {
        sampling = sampling.repetition_penalty(repetition);
        sampling = sampling.presence_penalty(presence).frequency_penalty(frequency);
    }
    // A mask allows no token, a few, half of them or all.
    let few = 32 / (1 + vocabulary / 256) + 1;
    let allowed = match rng.below(10) {
        0 => Some(0),
        1 | 2 => Some(few),
        3 | 4 => Some(128),
        5 => Some(256),
        _ => None,
    };
    let allowed = allowed.map(|in_256| {
        let mut word = || (0..32).fold(0, |word, _| word << 1 | u32::from(rng.below(256) < in_256));
        (0..vocabulary.div_ceil(32)).map(|_| word()).collect()
    });
    // The history has a good share of the vocabulary, and repeats some of it.
    let length = vocabulary.div_ceil(2).min(20_000);
    let mut draw = Draw::new(&sampling, &harness.ids(length), &harness.ids(length), vocabulary);
    draw.allowed = allowed;
    draw.scored = (harness.rng.below(5) == 0).then(|| harness.ids(1)[0]);
    draw
}

/// Offers `draws` to the device in a step whose logits are `logits`. Returns those that it left.
fn judge_step<D: Device>(
    case: &mut Case<D>,
    (spans, section): (&[SpanSpec], usize),
    logits: &[f32],
    draws: &[Option<Draw>],
) -> Verdict<Vec<Draw>> {
    case.begin(spans, &[])?;
    case.run(section..section + 1)?;
    case.queue.flush()?;
    let drawn = case.queue.sample(&Vec::from_iter(draws.iter().map(Option::as_ref)))?;
    let returned = case.queue.finish()?;
    require(drawn.len() == SPANS, || format!("`sample` gave {} results", drawn.len()))?;

    let (mut left, mut undrawn) = (Vec::new(), Vec::<f32>::new());
    for ((row, draw), found) in logits.chunks(logits.len() / SPANS).zip(draws).zip(drawn) {
        let Some(found) = found else {
            undrawn.extend(row);
            left.extend(draw.clone());
            continue;
        };
        let unasked = || Fault::Wrong(format!("`sample` gave {found:?} for a row with no draw"));
        let draw = draw.as_ref().ok_or_else(unasked)?;
        let wanted = Sampler::default().draw(row, draw);
        require(bits(&found) == bits(&wanted), || {
            let (mask, sampling) =
                (if draw.allowed.is_some() { "a" } else { "no" }, &draw.sampling);
            format!("`sample` gave {found:?}, not {wanted:?}, for {mask} mask and {sampling:?}")
        })?;
    }
    let is_same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits();
    require(returned.len() == undrawn.len() && returned.iter().zip(&undrawn).all(is_same), || {
        let (given, wanted) = (returned.len(), undrawn.len());
        format!("`finish` gave {given} logits that are not the {wanted} of the rows left undrawn")
    })?;
    Ok(left)
}

/// The id and the bits of the log-probability of a token, and then of each of its alternatives.
fn bits(drawn: &Drawn) -> Result<Vec<(u32, u32)>, &crate::NoToken> {
    let token = drawn.as_ref()?;
    let all = [(token.id, token.logprob)].into_iter().chain(token.top.iter().copied());
    Ok(all.map(|(id, logprob)| (id, logprob.to_bits())).collect())
}
