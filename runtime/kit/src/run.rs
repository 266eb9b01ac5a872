//! What a trial came to.

use std::ops::Range;
use std::time::Duration;

use laneway_core::{
    Correction, Ejection, Ending, Lane, RequestId, Rows, StepId, Time, TokenId, Tokens,
};
use laneway_engine::Report;

use crate::Violation;

/// All that happened in a [`Trial`](crate::Trial).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Run {
    /// One for each call, in the workload's order, and then one for each repeat.
    pub records: Vec<Record>,
    /// Every step, in the order of their launches.
    pub steps: Vec<StepRecord>,
    /// The advice that the guard corrected.
    pub corrections: Vec<Correction>,
    /// Why a policy was ejected, if one was.
    pub ejection: Option<Ejection>,
    /// The invariants and promises that were broken in spite of the guard.
    pub violations: Vec<Violation>,
    /// The engine's last report.
    pub report: Report,
    /// When nothing was left to do.
    pub ended: Time,
    /// The earliest violation, correction or ejection.
    pub(crate) first_fault: Option<Violation>,
}

/// What became of one request. Its times are the engine's, however slow its caller.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Its call's place in the workload.
    pub call: usize,
    /// Its name in events, unless it was refused at once.
    pub id: Option<RequestId>,
    /// The length of its prompt.
    pub prompt: Tokens,
    /// How much of that the prefix cache supplied to its first read.
    pub cached: Tokens,
    /// The tokens that its caller took.
    pub tokens: Vec<TokenId>,
    /// When each token was generated.
    pub token_times: Vec<Time>,
    /// How it ended. Only a run with a violation leaves a request without an ending.
    pub ending: Option<Ending>,
    /// When it was sent.
    pub arrived: Time,
    /// When it first had a slot.
    pub admitted: Option<Time>,
    /// When its first step was launched.
    pub started: Option<Time>,
    /// When it got its first token.
    pub first_token: Option<Time>,
    /// When it ended.
    pub ended: Option<Time>,
    /// Its longest wait between two tokens, less any time that it was parked, preempted or stalled.
    pub longest_pause: Duration,
    /// Its caller's longest wait between two tokens, including any time parked or preempted.
    pub longest_gap: Duration,
    /// How many steps with rows of it reached their fences.
    pub steps: u32,
    /// How often it lost its slot and kept its pages.
    pub parkings: u32,
    /// How often it lost both.
    pub preemptions: u32,
    /// How often its read let another go first.
    pub gave_way: u32,
}

/// One step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepRecord {
    /// Its name in events.
    pub id: StepId,
    /// Where it ran.
    pub lane: Lane,
    /// The layers that it ran.
    pub layers: Range<u32>,
    /// The picture and the parts of its encoding that it ran, if it did so in place of layers.
    pub encodes: Option<(usize, Range<u32>)>,
    /// Its height.
    pub rows: Rows,
    /// Whether streams decoded beside it.
    pub beside: bool,
    /// The expert-cache slots that it borrowed, by stage.
    pub loans: Vec<u32>,
    /// The rows of its reads, each with its request's place in [`Run::records`].
    pub reads: Vec<(usize, Range<Tokens>)>,
    /// The places of the streams that it advanced.
    pub streams: Vec<usize>,
    /// When it was launched.
    pub launched: Time,
    /// When it reached its fence, or failed.
    pub fenced: Option<Time>,
}

impl Run {
    /// The heights of the steps that took the prompt of `records[record]` into the first layer.
    pub fn chunks(&self, record: usize) -> Vec<u32> {
        let entering = self.steps.iter().filter(|step| step.layers.contains(&0));
        let reads = entering.flat_map(|step| &step.reads).filter(|(whose, _)| *whose == record);
        reads.map(|(_, positions)| (positions.end - positions.start).0).collect()
    }

    /// Panics if anything was violated, or if the guard had to step in.
    #[track_caller]
    pub fn assert_sound(&self) -> &Self {
        match &self.first_fault {
            Some(fault) => panic!("{fault}"),
            None => self,
        }
    }

    /// Panics if anything was violated, or unless every request was answered. The guard may have
    /// stepped in.
    #[track_caller]
    pub fn assert_finished(&self) -> &Self {
        if let Some(violation) = self.violations.first() {
            panic!("{violation}");
        }
        if let Some(Record { call, ending, .. }) = self.records.iter().find(|it| !it.is_finished())
        {
            panic!("call {call} did not finish: {ending:?}");
        }
        self
    }
}

impl Record {
    /// Whether it was answered in full.
    pub fn is_finished(&self) -> bool {
        matches!(self.ending, Some(Ending::Finished(_)))
    }

    /// How long after it was sent it got its first token.
    pub fn first_token_time(&self) -> Option<Duration> {
        Some(self.first_token? - self.arrived)
    }
}
