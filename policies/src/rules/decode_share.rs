//! `decode_share`: the streams get a fixed part of the device's time.

use laneway_core::{Draft, Event, Lane, Lanes, Pace, Policy, Question, Questions, View};

/// Holds a read back between its steps until the streams have had `share` of the device's time,
/// from 0 to below 1. In text: `decode_share(50%)`.
///
/// Good for keeping the streams' rate up during a long read. It does nothing for their longest
/// pause, which [`read_beside`](crate::read_beside) bounds, and reads take `1 / (1 - share)` times
/// as long. It leaves alone a read that runs in parallel with the streams.
pub fn decode_share(share: f64) -> DecodeShare {
    DecodeShare { share, owed: 0.0 }
}

/// The rule that [`decode_share`] makes.
#[derive(Clone, Copy, Debug)]
pub struct DecodeShare {
    share: f64,
    /// The seconds of decoding that the streams are owed.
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
        // A prompt that this step has finished is a stream now, but has not waited for it.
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
