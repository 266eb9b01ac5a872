//! Fits each lane's costs and link, and the encoder's cost, to the steps that ran alone.

use std::collections::BTreeMap;

use laneway_core::{Capabilities, CostModel, Lane, Lanes, Supply, Work};

use super::seconds::{self, DECLARED, Sample};
use super::{FEWEST_STEPS, rounded, shapes, weight};
use crate::profile::costs::Seconds;
use crate::profile::file::File;
use crate::timing::Timing;

/// A read was limited by the link if each of its uploads took at most the first of these times the
/// least that any did, and by computing if more than the second.
const LINK_BOUND: f64 = 1.25;
const COMPUTE_BOUND: f64 = 2.0;

/// The steps that had the device to themselves.
pub(super) struct Alone<'a> {
    timings: &'a [Timing],
    /// The costs that the back end declared.
    estimate: &'a Seconds,
    device: &'a Capabilities,
}

impl<'a> Alone<'a> {
    pub(super) fn new(
        timings: &'a [Timing],
        estimate: &'a Seconds,
        device: &'a Capabilities,
    ) -> Self {
        Self { timings, estimate, device }
    }

    pub(super) fn fit(&self, file: &mut File) {
        // A step that begins a layer of a read by layers may wait for uploads that another began.
        // That is no computing, if the profile times uploads apart.
        let waits = |it: &Timing| file.experts.is_some() && it.work.supply == Supply::Staging;
        let reads = self.of(Lane::Read).filter(|it| !waits(it));
        let (encodings, reads): (Vec<_>, Vec<_>) = reads.partition(|it| it.work.encoded > 0);
        let overlaps = self.device.lanes == Lanes::Parallel;
        let (seconds, upload) = match overlaps {
            true => self.overlapping(&reads),
            false => self.adding(Lane::Read, reads),
        };
        // A decode step's uploads wait for its routes, so they can't overlap its computing.
        let (decode, decode_upload) = self.adding(Lane::Decode, self.of(Lane::Decode).collect());

        let encoded = encodings.iter().map(|it| it.took.as_secs_f64()).sum::<f64>()
            / encodings.iter().map(|it| it.work.encoded as f64).sum::<f64>();
        let encoded =
            if encodings.is_empty() { self.estimate.encoded } else { Some(rounded(encoded)) };
        (file.seconds, file.decode_seconds) = (Seconds { encoded, ..seconds }, Some(decode));
        if let Some(experts) = &mut file.experts {
            let rate = |upload: f64| rounded(experts.size as f64 / upload);
            file.bytes_per_second.link = rate(upload);
            file.bytes_per_second.decode_link = (decode_upload > 0.0).then(|| rate(decode_upload));
            (experts.overlap, experts.decode_overlap) = (f64::from(overlaps), Some(0.0));
        }
    }

    fn of(&self, lane: Lane) -> impl Iterator<Item = Timing> {
        self.timings.iter().copied().filter(move |it| it.lane == lane && it.shared.is_zero())
    }

    /// Fits the costs, and the seconds for an upload, of reads that compute while their experts go
    /// up. Such a read takes the longer of the two times.
    fn overlapping(&self, reads: &[Timing]) -> (Seconds, f64) {
        let streams = |it: &Timing| it.uploads > 0 && it.work.supply == Supply::Streamed;
        let each = |it: &Timing| it.took.as_secs_f64() / f64::from(it.uploads);
        let whole = reads.iter().filter(|it| streams(it) && it.work.layers == self.device.layers());
        let least = whole.clone().map(each).fold(f64::INFINITY, f64::min);
        let upload = median(whole.map(each).filter(|&it| it <= LINK_BOUND * least)).unwrap_or(0.0);
        let computing = reads.iter().filter(|it| !streams(it) || each(it) > COMPUTE_BOUND * least);
        let computing = computing.map(|&it| Timing { uploads: 0, ..it });
        (self.adding(Lane::Read, computing.collect()).0, upload)
    }

    /// Fits the costs, and the seconds for an upload, of steps whose uploads add to their time.
    fn adding(&self, lane: Lane, mut steps: Vec<Timing>) -> (Seconds, f64) {
        // On a busy server, the only read that ran alone may be the first, which is slow.
        if steps.len() < FEWEST_STEPS {
            steps.clear();
        }
        // One long read can be hundreds of like steps, which mustn't outweigh all other shapes.
        let shape = |it: &Timing| (it.work.layers, it.work.rows, it.work.context.checked_ilog2());
        let mut alike = BTreeMap::<_, f64>::new();
        steps.iter().for_each(|it| *alike.entry(shape(it)).or_default() += 1.0);
        let sample = |it: &Timing| Sample {
            work: it.work,
            seconds: it.took.as_secs_f64(),
            uploads: it.uploads.into(),
            weight: weight(it, self.device) / alike[&shape(it)].sqrt(),
        };
        let scale = self.scale(&steps);
        let declared = |work| Sample {
            work,
            seconds: scale * self.predict(&work),
            uploads: 0.0,
            weight: DECLARED,
        };
        let declared = shapes::of(lane, self.device).into_iter().map(declared);
        seconds::fit(
            lane,
            &Vec::from_iter(steps.iter().map(sample).chain(declared)),
            self.device.lanes,
        )
    }

    /// How many times longer than declared a lane's lone `steps` took. The declared costs are right
    /// only in proportion, so a lane with no such steps goes by the other's, or else by all steps.
    fn scale(&self, steps: &[Timing]) -> f64 {
        let lone = Vec::from_iter(self.of(Lane::Read).chain(self.of(Lane::Decode)));
        let others = if lone.len() < FEWEST_STEPS { self.timings } else { &lone };
        let typical = |steps: &[Timing]| {
            let computing = steps.iter().filter(|it| it.uploads == 0);
            median(computing.map(|it| it.took.as_secs_f64() / self.predict(&it.work)))
        };
        typical(steps).or_else(|| typical(others)).unwrap_or(1.0)
    }

    fn predict(&self, work: &Work) -> f64 {
        self.estimate.predict(work).as_secs_f64().max(1e-9)
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
