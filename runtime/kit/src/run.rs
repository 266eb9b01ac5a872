//! The results of a trial: what became of each request, and each step that ran.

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
    /// One record for each call, in the workload's order, and then one for each repeat.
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
    /// The virtual time at which nothing was left to do.
    pub ended: Time,
    /// The earliest violation, correction or ejection.
    pub(crate) first_fault: Option<Violation>,
}

/// What became of one request. The times are when the engine acted, however slow the caller was.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// The index of the request's call in the workload.
    pub call: usize,
    /// The request's id in events, unless it was refused at the submit.
    pub id: Option<RequestId>,
    /// The length of the prompt.
    pub prompt: Tokens,
    /// How much of the prompt the prefix cache supplied to the first read.
    pub cached: Tokens,
    /// The tokens that the caller took.
    pub tokens: Vec<TokenId>,
    /// When each token was generated.
    pub token_times: Vec<Time>,
    /// How the request ended. Only a run with a violation leaves a request without an ending.
    pub ending: Option<Ending>,
    /// When the request was sent.
    pub arrived: Time,
    /// When the request first got a slot.
    pub admitted: Option<Time>,
    /// When the request's first step was launched.
    pub started: Option<Time>,
    /// When the request got its first token.
    pub first_token: Option<Time>,
    /// When the request ended.
    pub ended: Option<Time>,
    /// The longest wait between two tokens, less any time that the request was parked, preempted or
    /// stalled.
    pub longest_pause: Duration,
    /// The caller's longest wait between two tokens, including any time parked or preempted.
    pub longest_gap: Duration,
    /// How many steps with rows of the request reached their fences.
    pub steps: u32,
    /// How often the request lost its slot and kept its pages.
    pub parkings: u32,
    /// How often the request lost both its slot and its pages.
    pub preemptions: u32,
    /// How often the read let another go first.
    pub gave_way: u32,
    /// The positions at which snapshots of the request's recurrent state were taken, in order of
    /// time.
    pub snapshots: Vec<Tokens>,
}

/// One step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepRecord {
    /// The step's id in events.
    pub id: StepId,
    /// The lane that the step ran on.
    pub lane: Lane,
    /// The layers that the step ran.
    pub layers: Range<u32>,
    /// For an encoder step, the picture's index and the encoder parts that the step ran.
    pub encodes: Option<(usize, Range<u32>)>,
    /// How many rows the step had.
    pub rows: Rows,
    /// Whether streams could decode while the step ran.
    pub beside: bool,
    /// How many expert slots the step borrowed, by stage.
    pub loans: Vec<u32>,
    /// The positions that the step read, each with its request's index in [`Run::records`].
    pub reads: Vec<(usize, Range<Tokens>)>,
    /// The index in [`Run::records`] of each stream that the step advanced.
    pub streams: Vec<usize>,
    /// When the step was launched.
    pub launched: Time,
    /// When the step reached its fence, or failed.
    pub fenced: Option<Time>,
}

impl Run {
    /// The sizes of the chunks in which the prompt of `records[record]` entered the first layer.
    pub fn chunks(&self, record: usize) -> Vec<u32> {
        let entering = self.steps.iter().filter(|step| step.layers.contains(&0));
        let reads = entering.flat_map(|step| &step.reads).filter(|(whose, _)| *whose == record);
        reads.map(|(_, positions)| (positions.end - positions.start).0).collect()
    }

    /// Panics if the run has a violation, or if the guard corrected or ejected the policy.
    #[track_caller]
    pub fn assert_sound(&self) -> &Self {
        match &self.first_fault {
            Some(fault) => panic!("{fault}"),
            None => self,
        }
    }

    /// Panics if the run has a violation, or if any request was not answered in full. Corrections
    /// and ejections by the guard are allowed.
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
    /// Whether the request was answered in full.
    pub fn is_finished(&self) -> bool {
        matches!(self.ending, Some(Ending::Finished(_)))
    }

    /// The time from sending the request to its first token.
    pub fn first_token_time(&self) -> Option<Duration> {
        Some(self.first_token? - self.arrived)
    }
}
