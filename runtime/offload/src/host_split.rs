//! Decides which of a decode step's absent experts are uploaded over the link, and which are
//! computed on the host's cores instead.
//!
//! The link and the cores work side by side, so the best division has them finish together. Their
//! speeds depend on what else they are doing, such as a read's uploads, so both are timed in every
//! layer.

use std::time::Duration;

use crate::planner::Wanted;

/// The weight of one layer's measurement in the moving average that estimates a speed.
const LEARNING_RATE: f64 = 0.125;

/// A measurement of more than this many times the estimate is cut down to that, since a thread may
/// just have lost its core.
const OUTLIER: f64 = 4.0;

/// The estimated time for an expert, on the link or on the host, shrinks by this factor in each
/// layer that doesn't measure it. So the link or the host is tried again after it has fallen out of
/// use.
const DECAY: f64 = 0.99;

/// A layer that splits its absent experts waits for the host's cores first, and only then for the
/// uploads. So the total time measures the link only if it is at least this many times the cores'
/// time.
const CLEARLY_LATER: f64 = 1.1;

/// Running estimates of the seconds that one expert takes on the link and on the host's cores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostSplit {
    upload: f64,
    host: f64,
}

/// How many of one layer's absent experts are uploaded, and how many are computed on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shares {
    pub(crate) uploaded: usize,
    pub(crate) hosted: usize,
}

impl HostSplit {
    /// Starts by assuming that both the link and the host take `upload` seconds for an expert.
    pub(crate) fn new(upload: f64) -> Self {
        Self { upload, host: upload }
    }

    /// Chooses the absent experts that the host computes, which are those with the fewest rows, and
    /// removes them from `wanted`. `admitted` more experts are already being uploaded into the
    /// cache. Returns the total number of uploads and the ids of the host's experts, or `None` if
    /// there are neither.
    pub(crate) fn take(
        &self,
        admitted: usize,
        wanted: &mut Vec<Wanted>,
    ) -> Option<(usize, Vec<u32>)> {
        let mut absent: Vec<_> = wanted.iter().filter(|it| it.cached.is_none()).copied().collect();
        let shares = self.divide(admitted, absent.len());
        absent.sort_by_key(|it| it.rows);
        let hosted: Vec<_> =
            absent.into_iter().take(shares.hosted).map(|it| it.expert.index).collect();
        wanted.retain(|it| !hosted.contains(&it.expert.index));
        (shares.uploaded + shares.hosted > 0).then_some((shares.uploaded, hosted))
    }

    /// The quickest way to divide `absent` experts between uploading them and computing them on the
    /// host, given that the link must also upload `admitted` other experts into the cache.
    fn divide(&self, admitted: usize, absent: usize) -> Shares {
        let time =
            |it: &Shares| (it.uploaded as f64 * self.upload).max(it.hosted as f64 * self.host);
        let shares = |hosted| Shares { uploaded: admitted + absent - hosted, hosted };
        let best = (0..=absent).map(shares).min_by(|one, other| time(one).total_cmp(&time(other)));
        best.unwrap_or(shares(0))
    }

    /// Updates the estimated time per expert on the link and on the host's cores, from one layer's
    /// timings: `host` is how long the host's cores took, and `both` is how long it took until the
    /// uploads had finished too.
    pub(crate) fn learn(&mut self, shares: Shares, host: Duration, both: Duration) {
        let (host, both) = (host.as_secs_f64(), both.as_secs_f64());
        let hosted = (shares.hosted > 0).then(|| host / shares.hosted as f64);
        self.host = updated(self.host, hosted, self.upload);
        // If the link finished before the host's cores, `upload` is only an upper bound on the time
        // to upload one expert.
        let upload = both / shares.uploaded as f64;
        let was_last = shares.hosted == 0 || both > host * CLEARLY_LATER;
        let is_news = shares.uploaded > 0 && (was_last || upload < self.upload);
        self.upload = updated(self.upload, is_news.then_some(upload), self.host);
    }
}

/// Returns the new `estimate` for one side, the link or the host, after a layer. `measured` is that
/// side's seconds for an expert, if the layer showed them, and `other` is the other side's
/// estimate.
fn updated(estimate: f64, measured: Option<f64>, other: f64) -> f64 {
    const LEAST: f64 = 1e-7;
    let next = match measured {
        // An estimate that is far too high is replaced at once, because the side that it is for,
        // the link or the host, may not be used and measured again soon.
        Some(measured) if measured * OUTLIER < estimate => measured,
        Some(measured) => estimate + LEARNING_RATE * (measured.min(OUTLIER * estimate) - estimate),
        // An unmeasured estimate decays, so that its side (the link or the host) is tried again.
        // Trying a side that is far slower than the other costs more, so its estimate decays more
        // slowly.
        None => estimate * DECAY.powf((OUTLIER * other / estimate).min(1.0)),
    };
    next.max(LEAST)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::residency::Expert;

    /// Runs 500 layers in which an expert takes `upload` or `host` microseconds. Returns their time
    /// as a multiple of the best possible.
    fn slowness(split: &mut HostSplit, upload: u64, host: u64) -> f64 {
        let time =
            |uploaded: usize, hosted: usize| (uploaded as u64 * upload).max(hosted as u64 * host);
        let (mut taken, mut least) = (0, 0);
        for absent in (1..12).cycle().take(500) {
            let shares = split.divide(0, absent);
            let both = time(shares.uploaded, shares.hosted);
            let [host, both_done] = [time(0, shares.hosted), both].map(Duration::from_micros);
            split.learn(shares, host, both_done);
            taken += both;
            least += (0..=absent).map(|hosted| time(absent - hosted, hosted)).min().unwrap();
        }
        taken as f64 / least as f64
    }

    #[test]
    fn the_division_follows_both_speeds_as_they_change() {
        let mut split = HostSplit::new(230e-6);
        for (upload, host) in [(230, 150), (700, 150), (230, 150), (60, 2000), (230, 150)] {
            // If the link or the host has fallen out of use, it takes some steps to be tried again.
            (0..4).for_each(|_| _ = slowness(&mut split, upload, host));
            let slowness = slowness(&mut split, upload, host);
            assert!(slowness < 1.2, "{slowness} at {upload} and {host}");
        }
    }

    #[test]
    fn admitted_experts_take_the_links_share_first() {
        let split = HostSplit::new(1.0);
        assert_eq!(split.divide(0, 4), Shares { uploaded: 2, hosted: 2 });
        assert_eq!(split.divide(5, 4), Shares { uploaded: 5, hosted: 4 });
        assert_eq!(split.divide(3, 0), Shares { uploaded: 3, hosted: 0 });
    }

    #[test]
    fn the_host_takes_the_absent_experts_with_the_fewest_rows() {
        let expert = |(index, rows)| {
            let cached = (index == 0).then_some(7);
            Wanted { expert: Expert { layer: 0, index }, rows, cached }
        };
        let mut wanted = [(0, 1), (1, 3), (3, 1), (4, 4), (5, 2)].map(expert).to_vec();
        assert_eq!(HostSplit::new(1.0).take(0, &mut wanted), Some((2, vec![3, 5])));
        assert!(wanted.iter().map(|it| it.expert.index).eq([0, 1, 4]));
        assert_eq!(HostSplit::new(1.0).take(0, &mut vec![expert((0, 1))]), None);
    }
}
