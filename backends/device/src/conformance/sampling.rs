//! Checks that a device which chooses tokens itself chooses those that the host's sampler would.

use laneway_core::SplitMix;

use super::Shape;
use super::harness::{Harness, SPANS};
use super::outcome::{Fault, Verdict, require};
use super::refusals::refused;
use crate::{Device, Draw, Drawn, Op, Queue};

/// The temperature, `top_k`, `top_p` and `min_p` of each row of a step.
const SETTINGS: [(f32, u32, f32, f32); SPANS] = [
    (0.0, 0, 1.0, 0.0),
    (1.0, 0, 1.0, 0.0),
    (0.5, 0, 1.0, 0.0),
    (1.0, 0, 0.4, 0.0),
    (1.0, 0, 1.0, 0.3),
    (9.0, 3, 1.0, 0.0),
    (0.7, 20, 0.8, 0.05),
    (2.0, 0, f32::MIN_POSITIVE, 0.0),
];

/// The gains of the final norm. In order, they make logits that are ordinary, far apart, all equal
/// and all NaN.
const GAINS: [f32; 4] = [1.0, 30.0, 0.0, f32::NAN];

/// How many times each row of logits is drawn from.
const ROUNDS: usize = 4;

/// The relative error allowed in a device's probabilities.
const TOLERANCE: f64 = 2e-5;

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    let (Shape { width, vocabulary, .. }, spans) = (harness.shape, vec![harness.span(1); SPANS]);
    let ((x, _), (head, _)) = (harness.hidden(width), harness.matrix(vocabulary, width));
    for gain in GAINS {
        let gains = harness.vector_of(vec![gain; width]);
        harness.builder.section([Op::Logits { x, gains, epsilon: 1e-5, head, scale: 1.0 }]);
    }
    let (mut case, mut seeds) = (harness.load()?, SplitMix(0));

    for section in 0..GAINS.len() {
        let logits = case.step(&spans, section)?;
        for _ in 0..ROUNDS {
            let draws = SETTINGS.map(|(temperature, top_k, top_p, min_p)| Draw {
                rng_state: seeds.bits(),
                temperature,
                top_k,
                top_p,
                min_p,
            });
            case.begin(&spans, &[])?;
            case.run(section..section + 1)?;
            let drawn = case.queue.sample(&draws)?.map(<[Drawn]>::to_vec);
            let left = case.queue.finish()?.len();
            let wanted = if drawn.is_some() { 0 } else { logits.len() };
            require(left == wanted, || format!("`finish` gave {left} logits, not {wanted}"))?;

            let on_host = || Fault::Skipped("the device leaves sampling to the host".into());
            let drawn = drawn.ok_or_else(on_host)?;
            require(drawn.len() == SPANS, || format!("`sample` gave {} tokens", drawn.len()))?;
            let mut rows = logits.chunks(vocabulary).zip(draws).zip(drawn);
            rows.try_for_each(|((logits, draw), found)| judge(logits, draw, found))?;
        }
    }
    case.begin(&spans, &[])?;
    case.run(0..1)?;
    refused("`sample` with no draws", case.queue.sample(&[]))?;
    Ok(case.queue.finish().map(drop)?)
}

fn judge(logits: &[f32], draw: Draw, found: Drawn) -> Verdict {
    let wanted = reference_draw(logits, draw);
    let is_right = if wanted.total == 0.0 {
        found.total == 0.0
    } else {
        // A draw that falls within the tolerance of a boundary between two tokens may go either
        // way.
        let near = [-TOLERANCE, TOLERANCE].map(|error| choose(logits, draw, 1.0 + error));
        let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        (found.id == wanted.id || near.contains(&Some(found.id as usize)))
            && found.log_weight == logits[found.id as usize] - peak
            && (found.total / wanted.total - 1.0).abs() <= TOLERANCE
    };
    require(is_right, || format!("`sample` gave {found:?}, not {wanted:?}, for {draw:?}"))
}

/// What [`Queue::sample`] should give for one row of `logits`, computed in float64.
pub fn reference_draw(logits: &[f32], draw: Draw) -> Drawn {
    let Some(id) = choose(logits, draw, 1.0) else {
        return Drawn { id: 0, log_weight: 0.0, total: 0.0 };
    };
    let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights = logits.iter().map(|&logit| f64::from(logit - peak).exp());
    let total = weights.filter(|weight| !weight.is_nan()).sum();
    Drawn { id: id as u32, log_weight: logits[id] - peak, total }
}

/// Chooses a token as the engine's sampler does. Every threshold is multiplied by `error` first.
fn choose(logits: &[f32], draw: Draw, error: f64) -> Option<usize> {
    let is_likelier = |a: usize, b: usize| logits[a] > logits[b] || logits[a] == logits[b] && a < b;
    let mut ids: Vec<_> = (0..logits.len()).filter(|&id| logits[id] > f32::NEG_INFINITY).collect();
    let best = ids.iter().copied().reduce(|a, b| if is_likelier(a, b) { a } else { b })?;
    if draw.temperature == 0.0 {
        return Some(best);
    }
    // A random point picks a token from the candidates' cumulative weights. The candidates are in
    // the order of their ids or, when `top_k` applies, from likeliest to least likely.
    if (1..logits.len()).contains(&(draw.top_k as usize)) {
        ids.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
        ids.truncate(draw.top_k as usize);
    }
    let weight = |id: usize| f64::from((logits[id] - logits[best]) / draw.temperature).exp();
    let total = |ids: &[usize]| ids.iter().map(|&id| weight(id)).sum::<f64>();
    let allowed = f64::from(draw.top_p) * total(&ids) * if draw.top_p < 1.0 { error } else { 1.0 };
    ids.retain(|&id| id == best || weight(id) >= f64::from(draw.min_p) * error);

    // `top_p` is applied by rejection sampling. A drawn token is accepted if the total weight of
    // the likelier tokens is less than `allowed`. Otherwise the draw is repeated among those
    // likelier tokens.
    let mut rng = SplitMix(draw.rng_state);
    loop {
        let (before, mut end) = (total(&ids), 0.0);
        let point = rng.fraction() * before * error;
        let holds_point = |&&id: &&usize| {
            end += weight(id);
            point < end
        };
        let chosen = *ids.iter().find(holds_point).or(ids.last())?;
        ids.retain(|&id| is_likelier(id, chosen));
        if before <= allowed || total(&ids) < allowed {
            return Some(chosen);
        }
    }
}
