//! Runs requests through an engine over a model, and records their answers' bits and what the
//! scheduler did.

use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway_core::{
    Cut, Draft, Event, Job, Lane, Limit, Policy, Request, Rows, Rules, Share, Step, Token, Tokens,
    View, Work,
};
use laneway_engine::{Builder, Decode, Engine};
use laneway_models::{ExpertReport, Limits, SplitModel};
use laneway_sim::VirtualClock;

/// How many positions a page holds, on every device.
pub const PAGE: u32 = 64;

/// A rule that cuts every read into the same numbers of rows and layers.
#[derive(Clone, Copy, Debug)]
pub struct Cutter {
    /// The rows in a chunk.
    pub rows: Rows,
    /// The layers in a step.
    pub layers: u32,
    /// What the streams do during a read.
    pub share: Share,
    /// Limits a step to the time of this many rows in one layer, so that it holds part of a chunk.
    pub slice: Option<Tokens>,
}

impl Policy for Cutter {
    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        Some(Cut::rows(self.rows.min(limit)).layers(self.layers))
    }

    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(self.share)
    }

    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        let slice = self.slice.filter(|_| draft.lane == Lane::Read)?;
        let work = Work::through(1).with(Tokens(PAGE)..Tokens(PAGE) + slice, false);
        Some(Limit::time(view.predict(Lane::Read, &work)))
    }
}

/// What an engine did with some requests.
#[derive(Default)]
pub struct Run {
    /// For each request, every id and log-probability of its scores and its answer, as bits.
    pub answers: Vec<Vec<(u32, u32)>>,
    /// Every step, in the order of launch.
    pub steps: Vec<Step>,
    /// How much of each request's prompt came from the prefix cache.
    pub cached: Vec<Tokens>,
    /// How many times a request was parked after its first token.
    pub parked_streams: usize,
    /// How many times a request was preempted after its first token.
    pub preempted_streams: usize,
    /// The report of each expert cache.
    pub experts: Vec<ExpertReport>,
}

impl Run {
    /// How many times a layer's experts were uploaded for a read by layers.
    pub fn staged_layers(&self) -> u64 {
        self.experts.iter().map(|report| report.staged_layers).sum()
    }
}

/// Submits each wave of requests at once, when the wave before it has ended.
pub fn run(model: &SplitModel, limits: Limits, policy: Rules, waves: &[&[Request]]) -> Run {
    run_with(model, limits, waves, |builder| builder.policy(policy))
}

/// As [`run`], on an engine that `configure` sets up. No answer is taken until every request of its
/// wave has had a first token, so a small output buffer makes the streams stall.
pub fn run_with(
    model: &SplitModel,
    limits: Limits,
    waves: &[&[Request]],
    configure: impl FnOnce(Builder) -> Builder,
) -> Run {
    let run = Arc::new(Mutex::new(Run::default()));
    let seen = run.clone();
    let observer = move |_: &View, event: &Event<'_>| {
        let mut seen = seen.lock().unwrap();
        let streams = |job: &Job| usize::from(job.length() > job.request.prompt_len());
        match *event {
            Event::Launched { step, .. } => seen.steps.push(step.clone()),
            Event::Parked(job) => seen.parked_streams += streams(job),
            Event::Preempted(job) => seen.preempted_streams += streams(job),
            _ => {}
        }
    };
    let backend = model.backend(limits).unwrap();
    let meter = backend.expert_meter();
    // Nothing advances this clock, so the scheduler measures no step times, and cuts the same steps
    // on every run.
    let builder = Engine::builder(backend).clock(VirtualClock::default()).observer(observer);
    let (engine, driver) = configure(builder).build().unwrap();
    let client = async move {
        let mut answers = Vec::new();
        for wave in waves {
            let reads = wave.iter().map(|request| engine.submit(request.clone()).unwrap());
            let answer = |decode: Decode| async {
                let (cached, scores) = (decode.cached(), decode.prompt_logprobs().to_vec());
                (cached, bits(&[scores, decode.try_collect().await.unwrap()].concat()))
            };
            let decodes = join_all(reads).await.into_iter().map(Result::unwrap);
            answers.extend(join_all(decodes.map(answer)).await);
        }
        assert_eq!(engine.report().ejection, None);
        answers
    };
    let (cached, answers) = block_on(join(client, driver)).0.into_iter().unzip();
    Run { answers, cached, experts: meter.read(), ..std::mem::take(&mut run.lock().unwrap()) }
}

fn bits(tokens: &[Token]) -> Vec<(u32, u32)> {
    let pairs =
        tokens.iter().flat_map(|token| [vec![(token.id, token.logprob)], token.top.clone()]);
    pairs.flatten().map(|(id, logprob)| (id, logprob.to_bits())).collect()
}
