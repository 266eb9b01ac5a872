//! How a decode step's absent experts are divided between the link and the host's cores.
//!
//! The two work side by side, so the best division has them finish together. How long each takes
//! depends on what else it is doing, such as a read's uploads, so both are timed in every layer.

use std::time::Duration;

/// How far one layer moves an estimate towards what it measured.
const LEARNING_RATE: f64 = 0.125;

/// A time of more than this many times the estimate counts as only that much: a thread may just
/// have lost its core.
const OUTLIER: f64 = 4.0;

/// What is left of an estimate after a layer that didn't time it, so that it is tried again. For a
/// way that is far the slower, trying costs more, and it fades more slowly.
const HOPE: f64 = 0.99;

/// The link has been timed only if it ended at least this many times as late as the host.
const CLEARLY_LATER: f64 = 1.1;

/// The seconds that one expert takes each way.
#[derive(Clone, Copy, Debug)]
pub(super) struct Misses {
    upload: f64,
    host: f64,
}

/// How many of one layer's absent experts go each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shares {
    pub(super) uploaded: usize,
    pub(super) hosted: usize,
}

impl Misses {
    /// Starts by taking the host to be as quick as the link, at `upload` seconds for an expert.
    pub(super) fn new(upload: f64) -> Self {
        Self { upload, host: upload }
    }

    /// Divides a layer's experts that have `rows` and aren't `cached`, if any is absent at all.
    /// Returns the host's too, whose rows it takes away: those with the fewest.
    pub(super) fn take(
        &self,
        admitted: usize,
        cached: &[Option<u32>],
        rows: &mut [u32],
    ) -> Option<(Shares, Vec<u32>)> {
        let is_absent =
            |&expert: &u32| rows[expert as usize] > 0 && cached[expert as usize].is_none();
        let mut absent: Vec<_> = (0..rows.len() as u32).filter(is_absent).collect();
        let shares = self.divide(admitted, absent.len());
        absent.sort_by_key(|&expert| rows[expert as usize]);
        absent.truncate(shares.hosted);
        absent.iter().for_each(|&expert| rows[expert as usize] = 0);
        (shares.uploaded + shares.hosted > 0).then_some((shares, absent))
    }

    /// Divides `absent` experts, beside those that go up anyway because they are `admitted`.
    fn divide(&self, admitted: usize, absent: usize) -> Shares {
        let time =
            |it: &Shares| (it.uploaded as f64 * self.upload).max(it.hosted as f64 * self.host);
        let shares = |hosted| Shares { uploaded: admitted + absent - hosted, hosted };
        let best = (0..=absent).map(shares).min_by(|one, other| time(one).total_cmp(&time(other)));
        best.unwrap_or(shares(0))
    }

    /// Learns from a layer in which the host was done after `host`, and the link too after `both`.
    pub(super) fn learn(&mut self, shares: Shares, host: Duration, both: Duration) {
        let (host, both) = (host.as_secs_f64(), both.as_secs_f64());
        let hosted = (shares.hosted > 0).then(|| host / shares.hosted as f64);
        self.host = follow(self.host, hosted, self.upload);
        // A link that was done first has shown only that it takes no longer than this.
        let upload = both / shares.uploaded as f64;
        let was_last = shares.hosted == 0 || both > host * CLEARLY_LATER;
        let is_news = shares.uploaded > 0 && (was_last || upload < self.upload);
        self.upload = follow(self.upload, is_news.then_some(upload), self.host);
    }
}

/// The next `estimate` of one way, beside that of the `other`.
fn follow(estimate: f64, measured: Option<f64>, other: f64) -> f64 {
    const LEAST: f64 = 1e-7;
    let next = match measured {
        // One that is far too high may not be timed again for long.
        Some(measured) if measured * OUTLIER < estimate => measured,
        Some(measured) => estimate + LEARNING_RATE * (measured.min(OUTLIER * estimate) - estimate),
        None => estimate * HOPE.powf((OUTLIER * other / estimate).min(1.0)),
    };
    next.max(LEAST)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many times as long as the best division 500 layers take, at these microseconds for an expert.
    fn slowness(misses: &mut Misses, upload: u64, host: u64) -> f64 {
        let time =
            |uploaded: usize, hosted: usize| (uploaded as u64 * upload).max(hosted as u64 * host);
        let (mut taken, mut least) = (0, 0);
        for absent in (1..12).cycle().take(500) {
            let shares = misses.divide(0, absent);
            let both = time(shares.uploaded, shares.hosted);
            let [host, both_done] = [time(0, shares.hosted), both].map(Duration::from_micros);
            misses.learn(shares, host, both_done);
            taken += both;
            least += (0..=absent).map(|hosted| time(absent - hosted, hosted)).min().unwrap();
        }
        taken as f64 / least as f64
    }

    #[test]
    fn the_division_follows_both_speeds_as_they_change() {
        let mut misses = Misses::new(230e-6);
        for (upload, host) in [(230, 150), (700, 150), (230, 150), (60, 2000), (230, 150)] {
            // A way that has fallen out of use takes some steps to be tried again.
            (0..4).for_each(|_| _ = slowness(&mut misses, upload, host));
            let slowness = slowness(&mut misses, upload, host);
            assert!(slowness < 1.2, "{slowness} at {upload} and {host}");
        }
    }

    #[test]
    fn admitted_experts_take_the_links_share_first() {
        let misses = Misses::new(1.0);
        assert_eq!(misses.divide(0, 4), Shares { uploaded: 2, hosted: 2 });
        assert_eq!(misses.divide(5, 4), Shares { uploaded: 5, hosted: 4 });
        assert_eq!(misses.divide(3, 0), Shares { uploaded: 3, hosted: 0 });
    }

    #[test]
    fn the_host_takes_the_absent_experts_with_the_fewest_rows() {
        let (cached, mut rows) = ([Some(7), None, None, None, None, None], [1, 3, 0, 1, 4, 2]);
        let (_, hosted) = Misses::new(1.0).take(0, &cached, &mut rows).unwrap();
        assert_eq!((hosted, rows), (vec![3, 5], [1, 3, 0, 0, 4, 0]));
        assert_eq!(Misses::new(1.0).take(0, &cached[..1], &mut [1]), None);
    }
}
