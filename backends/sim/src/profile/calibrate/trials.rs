//! The batches of requests that calibration runs, called trials here, and the times of their steps.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::{Either, select, try_join_all};
use laneway_core::{
    Capabilities, Cut, Event, Job, Lane, Lanes, Observer, Policy, Request, Rows, Share, StepId,
    TokenId, Tokens, View, Work,
};
use laneway_engine::{Engine, Error, Read};
use parking_lot::Mutex;

use crate::model::mix;

/// The prompt length for trials that only time decode steps.
const SHORT: u32 = 32;

/// How many tokens a timed stream generates, which is enough for a median of its steps.
const STEPS: u32 = 12;

/// The measured time of one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) lane: Lane,
    pub(super) work: Work,
    pub(super) took: Duration,
    /// Whether the step had the device to itself.
    pub(super) alone: bool,
    /// Whether the step was a read beside streams, or ended while such a read ran.
    pub(super) beside: bool,
}

/// Times every step.
#[derive(Clone, Debug, Default)]
pub(super) struct Stopwatch(Arc<Mutex<Laps>>);

#[derive(Debug, Default)]
struct Laps {
    timings: Vec<Timing>,
    /// The step that was launched last, if no other was in flight at its launch.
    alone: Option<StepId>,
}

impl Observer for Stopwatch {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let mut laps = self.0.lock();
        match *event {
            Event::Launched { step, .. } => {
                laps.alone = (view.in_flight().len() == 1).then_some(step.id);
            }
            Event::Stepped { step, took, .. } => {
                let beside = step.beside || view.in_flight().any(|(other, _)| other.beside);
                let alone = laps.alone == Some(step.id) && !beside;
                laps.timings.push(Timing { lane: step.lane, work: step.work, took, alone, beside });
            }
            _ => {}
        }
    }
}

/// A policy that gives every read the same cut and the same share of the device.
struct Cutting(Cut, Share);

impl Policy for Cutting {
    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        let mut cut = self.0;
        cut.rows = cut.rows.min(limit);
        Some(cut)
    }

    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(self.1)
    }
}

pub(super) struct Trials {
    engine: Engine,
    stopwatch: Stopwatch,
    /// The most positions that one request can have.
    most_positions: u32,
    /// The seed of the next prompt's token ids.
    prompts: u64,
}

impl Trials {
    pub(super) fn new(engine: Engine, stopwatch: Stopwatch) -> Self {
        let Tokens(most_positions) =
            engine.capabilities().context.min(engine.capabilities().pool());
        Self { engine, stopwatch, most_positions, prompts: 0 }
    }

    /// Runs all the workloads whose steps are timed for calibration. Their prompts grow until one
    /// takes `longest` to read.
    pub(super) async fn run(mut self, longest: Duration) -> Result<Vec<Timing>, Error> {
        let Capabilities { slots, lanes, recurrence, .. } = *self.engine.capabilities();
        // A request can't use its slot without a recurrent state.
        let slots = recurrence.map_or(slots, |it| it.states.min(slots));
        let whole = Cut::rows(Rows::MAX);
        self.trial(whole, 2, SHORT, 4).await?;
        self.stopwatch.0.lock().timings.clear();

        for streams in (0..=slots.ilog2()).map(|power| 1 << power) {
            self.trial(whole, streams, SHORT, STEPS).await?;
        }
        for rows in [16, 32, 64] {
            self.trial(Cut::rows(Rows(rows)), 1, 5 * rows, 1).await?;
            self.trial(whole.layers(1), 1, 4 * rows, 1).await?;
        }
        // Each of these prompts begins with the one before it. With a prefix cache only the new
        // half is read, so the same time reaches twice the context. Long contexts are needed to fit
        // how a stream slows down as it grows.
        let (text, mut length) = (self.prompts, 128);
        while self.trial(whole, 1, length, 2 * STEPS).await? < longest
            && length < self.most_positions / 2
        {
            (self.prompts, length) = (text, 2 * length);
        }
        if lanes == Lanes::Parallel && slots > 1 {
            self.beside((slots - 1).min(4), length / 2).await?;
        }
        Ok(std::mem::take(&mut self.stopwatch.0.lock().timings))
    }

    /// Runs `requests` requests together to their ends, and returns the total time of their read
    /// steps.
    async fn trial(
        &mut self,
        cut: Cut,
        requests: u32,
        prompt: u32,
        answer: u32,
    ) -> Result<Duration, Error> {
        self.engine.set_policy(Cutting(cut, Share::Blocking));
        let before = self.stopwatch.0.lock().timings.len();
        let reads = (0..requests).map(|_| self.submit(prompt, answer));
        try_join_all(reads.collect::<Result<Vec<_>, _>>()?.into_iter().map(finish)).await?;
        let timings = &self.stopwatch.0.lock().timings[before..];
        Ok(timings.iter().filter(|it| it.lane == Lane::Read).map(|it| it.took).sum())
    }

    /// Reads a prompt beside streams that keep decoding until the read is done.
    async fn beside(&mut self, streams: u32, prompt: u32) -> Result<(), Error> {
        self.engine.set_policy(Cutting(Cut::rows(Rows::MAX), Share::Beside));
        let reads = (0..streams).map(|_| self.submit(SHORT, u32::MAX));
        let decodes = try_join_all(reads.collect::<Result<Vec<_>, _>>()?).await?;
        let streams = decodes.into_iter().map(|it| it.try_for_each(|_| async { Ok(()) }));
        match select(self.submit(prompt, 1)?, try_join_all(streams)).await {
            Either::Left((read, _)) => read.map(drop),
            Either::Right((streams, _)) => streams.map(drop),
        }
    }

    /// Submits a request with the next generated prompt. `prompt` and `answer` are lengths in
    /// tokens, and are shortened to fit the back end.
    fn submit(&mut self, prompt: u32, answer: u32) -> Result<Read, Error> {
        let prompt = prompt.min(self.most_positions.saturating_sub(STEPS)).max(1);
        let (vocabulary, seed) = (self.engine.capabilities().vocabulary, mix(self.prompts, 0));
        self.prompts += 1;
        let id = |position: u32| (mix(seed, position.into()) % u64::from(vocabulary)) as TokenId;
        let request = Request::new((0..prompt).map(id).collect::<Vec<_>>());
        self.engine.submit(request.max_tokens(Tokens(answer.min(self.most_positions - prompt))))
    }
}

async fn finish(read: Read) -> Result<(), Error> {
    read.await?.try_for_each(|_| async { Ok(()) }).await
}
