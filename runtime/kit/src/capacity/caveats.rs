//! The sentences that say why a search found no rate, or why its rate may mislead.

use itertools::Itertools;

use super::{Extent, Probe, rounded};
use crate::figures::{Figures, Misses, allowed_misses};
use crate::trace::Trace;

/// A trace that allows fewer misses than this measures luck as much as capacity.
const FEWEST_MISSES: u64 = 10;

/// For a queue to settle, arrivals must last this many times as long as a request lingers.
const SETTLING: f64 = 10.0;

/// Says why the `slowest` probe, which has these `figures`, failed.
pub(super) fn no_rate(trace: &Trace, slowest: &Probe, figures: &Figures) -> String {
    if slowest.extent == Extent::Overflowed {
        return "no rate attains: even at the lowest rate, the queue grows past what a replay keeps".into();
    }
    let Misses { requests: missed, first_token, gap, unanswered } = figures.missed;
    let commonest = figures.reasons.iter().max_by_key(|(_, count)| **count);
    let reason = match commonest.filter(|(_, count)| **count >= figures.cancelled) {
        Some((reason, _)) => reason,
        None => "their callers left",
    };
    let ways = [
        (
            first_token,
            format!("on the first token (the median wait was {})", time(figures.first_token.p50)),
        ),
        (gap, format!("on a gap (the median gap was {})", time(figures.gap.p50))),
        (unanswered, format!("by going unanswered, most often because {reason}")),
    ];
    let ways = ways.iter().filter(|(count, _)| *count > 0);
    let ways = ways.map(|(count, way)| format!("{count} {way}")).join(", and ");
    let ties = match trace.has_ties() && first_token + gap > 0 {
        true => ". Requests that the trace sends at one time come together at any rate",
        false => "",
    };
    let requests = figures.requests;
    format!(
        "no rate attains: even on a machine that is otherwise idle, {missed} of the first \
         {requests} requests miss, {ways}{ties}"
    )
}

/// Says that the trace attained when it came all at once, with these `figures`.
pub(super) fn every_rate(figures: &Figures) -> String {
    format!(
        "every rate attains, even with all {} requests at once, when the longest wait for a first \
         token is {}: use a longer trace, or a tighter target for the first token",
        figures.requests,
        time(figures.first_token.max)
    )
}

/// The reasons to doubt `probes[best]`, whose judged run has these `figures`.
pub(super) fn doubts(probes: &[Probe], best: usize, figures: &Figures, wanted: f64) -> Vec<String> {
    let doubts = [
        overflow(&probes[best + 1]),
        unsettled(&probes[best], figures),
        too_few(figures.requests, wanted),
        uneven(&probes[..best]),
    ];
    doubts.into_iter().flatten().collect()
}

fn overflow(above: &Probe) -> Option<String> {
    (above.extent == Extent::Overflowed).then(|| {
        "just above this rate the queue grows past what a replay keeps, so that limit sets the \
         rate and the targets don't: use a tighter target for the first token"
            .into()
    })
}

/// A short trace can end before an overload has had time to make anything late.
fn unsettled(best: &Probe, figures: &Figures) -> Option<String> {
    let arriving = figures.requests as f64 / best.requests_per_second;
    let lingering = figures.latency.p99.max(figures.seconds - arriving);
    (arriving < SETTLING * lingering).then(|| {
        format!(
            "the trace is too short for its queue to settle: at this rate its conversations start within {}, and \
             its work lingers for {}. Lasting traffic may attain only at a lower rate, so use a \
             trace that arrives for at least {}",
            time(arriving),
            time(lingering),
            time(SETTLING * lingering)
        )
    })
}

fn too_few(requests: u64, wanted: f64) -> Option<String> {
    let allowed = allowed_misses(requests, wanted);
    // No number of requests would allow a miss at 100%, and that is what was asked for.
    (wanted < 1.0 && allowed < FEWEST_MISSES).then(|| {
        format!(
            "{requests} requests are too few to resolve an attainment of {}%, since only {allowed} \
             may miss: use at least {}",
            rounded(100.0 * wanted, 12),
            rounded(FEWEST_MISSES as f64 / (1.0 - wanted), 9).ceil()
        )
    })
}

/// Attainment needn't fall steadily with the rate, because each rate makes different batches.
fn uneven(below: &[Probe]) -> Option<String> {
    let at = below.iter().position(|probe| !probe.attains)?;
    let rate = |probe: &Probe| rounded(probe.requests_per_second, 3);
    let safe = below[..at].last().map(|it| format!(", and every probe up to {} attains", rate(it)));
    Some(format!(
        "attainment doesn't fall steadily with the rate: the lower rate of {} requests a second \
         misses{}",
        rate(&below[at]),
        safe.unwrap_or_default()
    ))
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{} ms", rounded(seconds * 1e3, 3)),
        _ => format!("{} s", rounded(seconds, 3)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_below_the_rate_and_an_overflow_above_it_are_doubts() {
        let results = [(5.0, 1.0), (9.0, 0.995), (9.5, 0.98), (10.0, 0.99), (10.1, 0.0)];
        let mut probes = results.map(|(rate, attainment)| Probe::made_up(rate, attainment));
        let figures = Figures { requests: 1000, ..Figures::default() };
        assert_eq!(doubts(&probes, 1, &figures, 0.99), [""; 0]);

        probes[4].extent = Extent::Overflowed;
        let [overflow, uneven] = &doubts(&probes, 3, &figures, 0.99)[..] else { panic!() };
        assert!(overflow.contains("past what a replay keeps"), "{overflow}");
        assert!(uneven.ends_with("9.5 requests a second misses, and every probe up to 9 attains"));
    }
}
