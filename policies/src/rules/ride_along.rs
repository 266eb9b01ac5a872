//! `ride_along`: on shared lanes, streams ride in a read's steps where that costs it little.

use laneway_core::{Draft, Job, Lane, Lanes, Limit, Policy, Question, Questions};
use laneway_core::{Share, Tokens, View, Work};

use crate::Interval;

/// The least share of its pace in turns that a read must keep. Whole layers seldom fill a turn, so
/// the real pace is about this much of the predicted one.
const PACE: f64 = 0.8;

/// Puts the streams in each of a read's steps, with as many of its rows as fit `pause`. In text:
/// `ride_along(pause: 3 steps)`.
///
/// A step is then cut by rows, not by layers, so the streams' tokens come at an even pace. The rule
/// has no opinion where such short steps would slow the read much more than taking turns does, as
/// deep in a long prompt. Nor has it any on parallel lanes, with an expert cache, or while a picture
/// is to be encoded. Write [`read_beside`](crate::read_beside) after it for those cases.
///
/// Good on a CPU, where a few rows already hide the reading of the weights. It does badly where a
/// decode step is itself slow: a step with riders goes through all layers, so
/// [`interruptible`](crate::interruptible) and [`slice_layers`](crate::slice_layers) don't cut it.
pub fn ride_along(pause: impl Into<Interval>) -> RideAlong {
    RideAlong { pause: pause.into() }
}

/// The rule that [`ride_along`] makes.
#[derive(Clone, Copy, Debug)]
pub struct RideAlong {
    pause: Interval,
}

impl Policy for RideAlong {
    fn name(&self) -> String {
        format!("ride_along(pause: {})", self.pause)
    }

    fn answers(&self) -> Questions {
        [Question::Share, Question::Limit].into()
    }

    fn share(&self, view: &View, read: &Job) -> Option<Share> {
        let device = view.capabilities();
        let streams_experts = device.stages.iter().any(|stage| stage.lending.is_some());
        if device.lanes == Lanes::Parallel || streams_experts || read.unencoded > Tokens::ZERO {
            return None;
        }
        let decode = view.decode_time()?;
        let (pause, start) = (self.pause.given(decode), read.unwritten().start);
        let work = |tokens| Work::through(device.layers()).with(start..start + tokens, false);

        // In turns, the read would go at the speed of its tallest chunk for all but a decode step.
        let tall = read.remaining().min(device.largest_chunk().tokens());
        let turn =
            pause.saturating_sub(decode).div_duration_f64(view.predict(Lane::Read, &work(tall)));
        let least = Tokens((PACE * turn * f64::from(tall.0)).ceil() as u32).min(tall);

        let step = view.streams().fold(work(least), |step, job| step.with(job.unwritten(), true));
        let fits = step.rows <= device.largest_chunk() && view.predict(Lane::Read, &step) <= pause;
        (fits && least > Tokens::ZERO).then_some(Share::Mixed)
    }

    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        if draft.share != Some(Share::Mixed) || self.share(view, draft.lead()?).is_none() {
            return None;
        }
        Some(Limit::time(self.pause.given(view.decode_time()?)))
    }
}
