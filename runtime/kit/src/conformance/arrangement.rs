//! The arrangements: different ways to schedule the probes (test requests that record their
//! logits). No arrangement may change those logits.

use std::future::poll_fn;
use std::task::Poll;

use futures::FutureExt;
use futures::future::try_join_all;
use laneway_core::{
    Capabilities, Cut, Displace, Ending, Event, Failure, Job, Lane, Lanes, NoToken, Pages, Policy,
    Purpose, Request, Rows, Sampling, Share, Step, Tokens, View,
};
use laneway_engine::{Engine, Error};

use super::Cause;
use super::harness::Harness;
use super::probe::{Logits, Probe, Probes, answer};

pub(super) struct Arrangement {
    pub(super) name: &'static str,
    /// What the back end needs for this way of scheduling: a test that its capabilities must pass,
    /// a number of slots, and the number of probes (test requests) that its pages must hold.
    needs: (fn(&Capabilities) -> bool, u32, u32),
    /// Whether the engine is given only the slots and pages in `needs`, and a recurrent state for
    /// each of those probes, so that requests compete for them.
    is_tight: bool,
    cutter: Cutter,
    traffic: Traffic,
    /// Recognises an event which shows that the test requests really were scheduled in this way.
    situation: fn(&Event<'_>) -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Traffic {
    /// Each test request (probe) is sent when the one before it has ended.
    OneByOne,
    Together,
    /// Each test request is sent when the one before it has its first token.
    Staggered,
    /// As `Staggered`, and each probe (test request) may reuse the earlier probes' pages.
    Sharing,
    /// As `Staggered`, and each test request has a higher priority than the earlier ones.
    Rising,
    /// The test requests follow two cancelled requests: one cancelled in mid-read, and one in
    /// mid-answer.
    AfterCancels,
    /// The probes (the requests whose logits are compared) run beside another request, which fails
    /// because its logits hook rules every token out.
    BesideFailure,
}

pub(super) const WHOLE: Cutter = Cutter { rows: Rows::MAX, layers: None, share: Share::Blocking };
/// Chunks of five rows, so that cuts fall inside pages and inside kernels' tiles.
pub(super) const CHUNKS: Cutter = Cutter { rows: Rows(5), ..WHOLE };

const PLAIN: Arrangement = Arrangement {
    name: "in_turn",
    needs: (|_| true, 1, 1),
    is_tight: false,
    cutter: WHOLE,
    traffic: Traffic::OneByOne,
    situation: |_| true,
};

pub(super) const ARRANGEMENTS: [Arrangement; 11] = [
    Arrangement { is_tight: true, ..PLAIN },
    Arrangement {
        name: "batched",
        needs: (|it| it.slots > it.batch_groups, 2, 3),
        traffic: Traffic::Together,
        situation: |event| launches(event, |step| step.pieces.len() > 1),
        ..PLAIN
    },
    Arrangement {
        name: "chunked",
        cutter: CHUNKS,
        traffic: Traffic::Together,
        situation: |event| launches(event, |step| !step.pieces[0].samples),
        ..PLAIN
    },
    Arrangement {
        name: "by_layers",
        needs: (|it| it.hidden_buffers > 0 && it.layers() > 1, 1, 1),
        cutter: Cutter { rows: Rows(13), layers: Some(1), share: Share::Beside },
        traffic: Traffic::Staggered,
        situation: |event| launches(event, |step| step.layers.start > 0),
        ..PLAIN
    },
    Arrangement {
        name: "mixed",
        needs: (|it| it.max_rows > Rows(1), 2, 3),
        cutter: Cutter { share: Share::Mixed, ..CHUNKS },
        traffic: Traffic::Staggered,
        situation: |event| {
            launches(event, |it| it.lane == Lane::Read && it.pieces.iter().any(|it| it.decodes))
        },
        ..PLAIN
    },
    Arrangement {
        name: "beside",
        needs: (|it| it.lanes == Lanes::Parallel, 2, 3),
        cutter: Cutter { share: Share::Beside, ..CHUNKS },
        traffic: Traffic::Staggered,
        situation: |event| launches(event, |step| step.beside),
        ..PLAIN
    },
    Arrangement {
        name: "cached",
        // With few states, the probes' own would displace the snapshots that a hit needs.
        needs: (|it| it.shared_pages && states(it) >= 2 * Probes::COUNT, 1, 1),
        traffic: Traffic::Sharing,
        situation: |event| matches!(event, Event::Started(job) if job.cached > Tokens::ZERO),
        ..PLAIN
    },
    Arrangement {
        name: "parked",
        needs: (|_| true, 2, 5),
        is_tight: true,
        traffic: Traffic::Rising,
        situation: |event| matches!(event, Event::Parked(_)),
        ..PLAIN
    },
    Arrangement {
        name: "preempted",
        is_tight: true,
        traffic: Traffic::Rising,
        situation: |event| matches!(event, Event::Preempted(job) if job.first_token.is_some()),
        ..PLAIN
    },
    Arrangement {
        name: "cancelled",
        is_tight: true,
        cutter: CHUNKS,
        traffic: Traffic::AfterCancels,
        situation: |event| matches!(event, Event::Ended { ending: Ending::Cancelled, .. }),
        ..PLAIN
    },
    Arrangement { name: "one_fails", traffic: Traffic::BesideFailure, ..PLAIN },
];

fn launches(event: &Event<'_>, kind: fn(&Step) -> bool) -> bool {
    matches!(event, Event::Launched { step, .. } if kind(step))
}

/// How many requests and snapshots the back end's recurrent states allow at once.
fn states(capabilities: &Capabilities) -> u32 {
    capabilities.recurrence.map_or(u32::MAX, |it| it.states)
}

impl Arrangement {
    pub(super) fn suits(&self, capabilities: &Capabilities, probes: &Probes) -> bool {
        let (is_able, slots, holders) = self.needs;
        is_able(capabilities)
            && capabilities.slots >= slots
            && states(capabilities) >= holders
            && capabilities.pages >= self.pool(probes)
    }

    pub(super) fn run(&self, mut harness: Harness, probes: &Probes) -> Result<Vec<Logits>, Cause> {
        if self.is_tight {
            (harness.capabilities.slots, harness.capabilities.pages) =
                (self.needs.1, self.pool(probes));
            harness.capabilities.recurrence.iter_mut().for_each(|it| it.states = self.needs.2);
        }
        harness.situation = self.situation;
        harness.run(self.cutter.into(), async |engine| self.traffic.send(engine, probes).await)
    }

    fn pool(&self, probes: &Probes) -> Pages {
        Pages(probes.pages.0 * self.needs.2)
    }
}

impl Traffic {
    async fn send(self, engine: &Engine, probes: &Probes) -> Result<Vec<Logits>, Cause> {
        let stranger = probes.request(Probes::COUNT);
        if self == Self::AfterCancels {
            cancel_twice(engine, &stranger).await?;
        }
        let doom = Sampling::greedy().hook(|answer, logits| {
            if answer.len() == 2 {
                logits.fill(f32::NEG_INFINITY);
            }
        });
        let doomed = (self == Self::BesideFailure).then(|| engine.submit(stranger.sampling(doom)));

        let (mut logits, mut live) = (Vec::new(), Vec::new());
        for index in 0..Probes::COUNT {
            let mut probe = probes.start(engine, self.adjust(probes.request(index), index))?;
            if matches!(self, Self::Staggered | Self::Sharing | Self::Rising) {
                probe.begun().await;
            }
            match self {
                Self::OneByOne => logits.push(probe.finish().await?),
                _ => live.push(probe),
            }
        }
        logits.extend(try_join_all(live.into_iter().map(Probe::finish)).await?);
        let Some(doomed) = doomed else { return Ok(logits) };
        match answer(doomed?).await {
            Err(Error::Failed(Failure::NoToken(NoToken::AllMasked))) => Ok(logits),
            other => Err(format!("a hook ruled every token out, and got {other:?}").into()),
        }
    }

    fn adjust(self, request: Request, index: u32) -> Request {
        match self {
            Self::Sharing => request.cache_salt("shared"),
            Self::Rising => request.priority(index as i32),
            _ => request,
        }
    }
}

async fn cancel_twice(engine: &Engine, request: &Request) -> Result<(), Error> {
    let mut read = engine.submit(request.clone())?;
    // Nothing wakes this future when the read's progress changes. It still sees the change, because
    // it is joined with the driver and so is polled at each fence.
    poll_fn(|cx| match read.progress().read {
        Tokens::ZERO => read.poll_unpin(cx).map(drop),
        _ => Poll::Ready(()),
    })
    .await;
    drop(read);
    engine.submit(request.clone())?.await.map(drop)
}

/// A policy that cuts every read alike, and lets a request of higher priority evict one of lower.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cutter {
    pub(super) rows: Rows,
    pub(super) layers: Option<u32>,
    pub(super) share: Share,
}

impl Policy for Cutter {
    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        (purpose == Purpose::Serve).then_some(-f64::from(job.priority))
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        (job.priority > holder.priority).then_some(Displace::Evict)
    }

    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        let cut = Cut::rows(self.rows.min(limit));
        Some(self.layers.map_or(cut, |layers| cut.layers(layers)))
    }

    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(self.share)
    }
}
