//! How long a step takes on the stage that it has reached.

use laneway_core::{Bytes, Lane, Lanes, Step, Time};

use crate::cache::{Cache, Visit};
use crate::findings::Findings;
use crate::model::mix;
use crate::pipeline::Demand;
use crate::setup::Setup;
use crate::sharing::Bulk;
use crate::speeds::{bulk, seconds};

/// A step that starts on a stage.
pub(crate) struct Arrival<'a> {
    pub(crate) step: &'a Step,
    pub(crate) start: Time,
    /// How many of the step's layers the stage holds.
    pub(crate) layers: u32,
    /// The bytes that go to the stage through the upload ring.
    pub(crate) sent: Bytes,
    /// Whether the other lane is using the stage.
    pub(crate) is_shared: bool,
    /// The bulk of the stage's latest decode step.
    pub(crate) decoding: Bulk,
}

impl Arrival<'_> {
    /// Works out the step's time, and takes it through the stage's expert cache if there is one.
    pub(crate) fn demand(
        &self,
        setup: &Setup,
        cache: Option<&mut Cache>,
        findings: &mut Findings,
    ) -> Demand {
        let Self { step, start, .. } = *self;
        let (speeds, own) = (&setup.speeds, setup.speeds.of(step.lane));
        let is_beside = if step.lane == Lane::Read { step.beside } else { self.is_shared };
        let compute = own.compute.predict(&step.work).as_secs_f64();
        let compute = compute / step.layers.len().max(1) as f64;
        let compute = if is_beside { compute * own.beside } else { compute };
        let bulk = speeds.sharing.as_ref().map_or_else(Bulk::default, |_| {
            bulk(step.lane, &step.work, &*own.compute, setup.capabilities.layers())
        });
        let (layers, waits) = match (cache, setup.experts, &step.encoding) {
            (Some(cache), Some(experts), None) => {
                let upload = experts.size.0 as f64 * self.link_slowdown(setup, bulk) / own.link;
                cache.run(&Visit { setup, step, start, compute, upload }, findings)
            }
            _ => (f64::from(self.layers) * compute, 0.0),
        };
        let is_beside = is_beside && setup.capabilities.lanes == Lanes::Parallel;
        let jitter = speeds.jitter.factor(is_beside, mix(mix(!setup.seed, step.id.0), 0));
        let time = (self.sent.0 as f64 / own.link + layers) * jitter + waits;
        Demand { time: seconds(time), waiting: if waits > 0.0 { waits / time } else { 0.0 }, bulk }
    }

    /// How many times longer the step's experts take to upload, because of the other lane's.
    fn link_slowdown(&self, setup: &Setup, bulk: Bulk) -> f64 {
        let lanes_share = setup.capabilities.lanes == Lanes::Parallel;
        match &setup.speeds.sharing {
            _ if !(lanes_share && (self.step.beside || self.is_shared)) => 1.0,
            // Each lane gets half of the link.
            None => 2.0,
            // A read by layers uploads in the background, where the pipeline can't slow it.
            Some(sharing) if self.step.staging.is_some() => {
                sharing.slowdown(Lane::Read, Bulk { attention: 0.0, ..bulk }, self.decoding)
            }
            Some(_) => 1.0,
        }
    }
}
