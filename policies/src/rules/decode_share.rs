//! `decode_share`: gives the streams a fixed share of the device's time during a read.

use laneway_core::{Draft, Event, Lane, Lanes, Pace, Policy, Question, Questions, View};

/// After each step of a read, runs decode steps until the streams have had `share` of the device's
/// time. `share` is at least 0 and below 1. In text: `decode_share(50%)`.
///
/// Good for keeping up the streams' token rate during a long read. It doesn't bound their longest
/// pause, which is the job of [`read_beside`](crate::read_beside), and it makes reads take
/// `1 / (1 - share)` times as long. It has no effect on a read that runs in parallel with the
/// streams.
pub fn decode_share(share: f64) -> DecodeShare {
    DecodeShare { share, owed: 0.0 }
}

/// The rule that [`decode_share`] makes.
#[derive(Clone, Copy, Debug)]
pub struct DecodeShare {
    share: f64,
    /// Seconds of decoding that the streams must get before the next read step may run.
    owed: f64,
}

impl Policy for DecodeShare {
    fn name(&self) -> String {
        format!("decode_share({})", self.share)
    }

    fn answers(&self) -> Questions {
        [Question::Pace, Question::Observe].into()
    }

    fn pace(&self, _: &View, draft: &Draft<'_>) -> Option<Pace> {
        (draft.lane == Lane::Read && self.owed > 0.0).then_some(Pace::AfterDecode)
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let Event::Stepped { step, took, .. } = *event else { return };
        let in_parallel = step.beside && view.capabilities().lanes == Lanes::Parallel;
        // A request whose prompt this very step finished is now a stream, but the step didn't delay
        // it. Only streams with an earlier first token have waited.
        let waited = view.streams().any(|job| job.first_token < Some(view.now()));
        match step.lane {
            _ if !waited => self.owed = 0.0,
            Lane::Read if !in_parallel => {
                self.owed += took.as_secs_f64() * self.share / (1.0 - self.share);
            }
            Lane::Decode if self.owed > 0.0 => self.owed -= took.as_secs_f64(),
            _ => {}
        }
    }
}
