//! Chooses the rate of a search's next probe, from the results of the earlier ones.
//!
//! The search comes down from above. A probe that is far too fast gives up almost at once, while
//! one that attains runs to the end, and takes longer the lower its rate is.

use std::time::Duration;

use super::{Extent, Probe, rounded};

/// The rate of the first probe, in requests per second. Few machines serve more.
const FIRST_RATE: f64 = 256.0;

/// Each step down divides the rate by this. Six bisections narrow such a step to [`PRECISION`].
const STEP: f64 = 1.8;

/// The search ends when a rate that attains and a higher one that doesn't are within this ratio.
const PRECISION: f64 = 1.01;

/// At the highest rate, the whole trace arrives within this many seconds.
const SHORTEST_SPAN: f64 = 1e-3;

/// At the lowest rate a request arrives once a day on average, unless the trace would then last
/// longer than [`LONGEST_SPAN`].
const DAY: f64 = 86_400.0;
const LONGEST_SPAN: f64 = 50.0 * 365.0 * DAY;

/// The most [work](Probe::work) to spend on steps down that hardly reduce the misses. After that
/// the search tries the lowest rate, to learn whether any rate can attain.
const PATIENCE: u64 = 1_000_000;

/// The survey goes on only while the whole search stays within this much work and this many probes.
const SURVEY_WORK: u64 = 30_000_000;
const SURVEY_PROBES: usize = 64;

/// The survey's rates as multiples of the best, the most useful first. Those that are just above it
/// look for a higher rate that attains.
const JUST_ABOVE: [f64; 3] = [1.02, 1.035, 1.05];
const CURVE: [f64; 6] = [1.25, 0.75, 1.1, 0.9, 1.5, 0.5];

/// The rate scales within which a search stays.
pub(super) struct Plan {
    lowest: f64,
    first: f64,
    highest: f64,
    surveys: bool,
}

/// A probe to make.
#[derive(Clone, Copy, Debug)]
pub(super) struct Next {
    pub(super) rate_scale: f64,
    /// Whether the probe must run to the end, however many requests miss.
    pub(super) is_whole: bool,
}

impl Plan {
    pub(super) fn new(requests: usize, span: Duration, surveys: bool) -> Self {
        let lasting = |seconds: f64| short(span.as_secs_f64() / seconds);
        Self {
            lowest: lasting(LONGEST_SPAN.min(requests as f64 * DAY)),
            first: lasting(requests as f64 / FIRST_RATE),
            highest: lasting(SHORTEST_SPAN),
            surveys,
        }
    }

    /// The next probe, or `None` if the search is over. `probes` are sorted by rate.
    pub(super) fn next(&self, probes: &[Probe]) -> Option<Next> {
        let Some(at) = probes.iter().rposition(|probe| probe.attains) else {
            return self.descend(probes).map(|scale| self.probe(scale, false));
        };
        let best = probes[at].rate_scale;
        let scale = match probes.get(at + 1).map(|probe| probe.rate_scale) {
            None if best >= self.highest => return None,
            // Each step up costs a whole run, so the second goes all the way.
            None if best > self.first => self.highest,
            None => best * STEP * STEP,
            // Bisecting from the lowest rate would make many of the slowest runs.
            Some(above) if best <= self.lowest && above > best * STEP * STEP => above / STEP,
            Some(above) if above > best * PRECISION => (best * above).sqrt(),
            Some(_) => return self.survey(probes, &probes[at]),
        };
        Some(self.probe(scale, false))
    }

    /// The next rate scale to try while none has attained.
    fn descend(&self, probes: &[Probe]) -> Option<f64> {
        let Some(slowest) = probes.first() else { return Some(self.first) };
        let missed = |probe: &Probe| 1.0 - probe.attainment.unwrap_or(0.0);
        let futile = probes.windows(2).take_while(|it| missed(&it[0]) > 0.75 * missed(&it[1]));
        let wasted: u64 = futile.map(|pair| pair[0].work).sum();
        let scale = if wasted > PATIENCE { self.lowest } else { slowest.rate_scale / STEP };
        (slowest.rate_scale > self.lowest).then_some(scale)
    }

    /// The next of the probes around `best` that the search can do without.
    fn survey(&self, probes: &[Probe], best: &Probe) -> Option<Next> {
        let work: u64 = probes.iter().map(|probe| probe.work).sum();
        if !self.surveys || work + best.work > SURVEY_WORK || probes.len() >= SURVEY_PROBES {
            return None;
        }
        let around = |multiple, is_whole| self.probe(best.rate_scale * multiple, is_whole);
        let wanted = JUST_ABOVE.map(|it| around(it, false)).into_iter();
        wanted.chain(CURVE.map(|it| around(it, true))).find(|next| {
            let mut usable =
                probes.iter().filter(|it| !next.is_whole || it.extent != Extent::GaveUp);
            !usable.any(|probe| (probe.rate_scale / next.rate_scale - 1.0).abs() < 0.005)
        })
    }

    fn probe(&self, scale: f64, is_whole: bool) -> Next {
        Next { rate_scale: short(scale).clamp(self.lowest, self.highest), is_whole }
    }
}

/// Rounds a rate scale, so that it can be printed briefly and read back exactly.
fn short(scale: f64) -> f64 {
    rounded(scale, 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches a trace of one request a second. `attainment` gives the result at each rate, and
    /// each probe costs `work`.
    fn search(work: u64, attainment: impl Fn(f64) -> f64) -> Vec<Probe> {
        let (plan, mut probes) = (Plan::new(1000, Duration::from_secs(1000), true), Vec::new());
        while let Some(Next { rate_scale, .. }) = plan.next(&probes) {
            probes.push(Probe { work, ..Probe::made_up(rate_scale, attainment(rate_scale)) });
            probes.sort_by(|one, other| one.rate_scale.total_cmp(&other.rate_scale));
            assert!(probes.len() < 200, "the search doesn't end");
        }
        probes
    }

    fn best(probes: &[Probe]) -> f64 {
        probes.iter().rfind(|probe| probe.attains).unwrap().rate_scale
    }

    #[test]
    fn an_edge_anywhere_is_found_to_one_percent() {
        for edge in (-110..135).map(|power| 1.107_f64.powi(power)) {
            for work in [1, SURVEY_WORK] {
                let found = best(&search(work, |rate| if rate <= edge { 1.0 } else { 0.5 }));
                assert!(found <= edge && edge < found * PRECISION, "{found} for {edge}");
            }
        }
    }

    #[test]
    fn three_probes_show_that_every_rate_attains() {
        assert_eq!(search(1, |_| 1.0).len(), 3);
    }

    #[test]
    fn the_survey_finds_a_rate_that_attains_beyond_one_that_does_not() {
        let is_good = |rate: f64| rate <= 10.0 || (10.4..=10.55).contains(&rate);
        let attainment = |rate| if is_good(rate) { 1.0 } else { 0.0 };
        assert!(best(&search(1, attainment)) > 10.4);
    }

    #[test]
    fn a_long_trace_that_never_attains_goes_straight_to_the_lowest_rate() {
        assert_eq!(search(PATIENCE + 1, |_| 0.98).len(), 3);
        // A short one can afford every step, and so would find a window of rates that attain.
        let found = best(&search(1, |rate| if (0.1..=0.2).contains(&rate) { 1.0 } else { 0.98 }));
        assert!(found > 0.19, "{found}");
    }
}
