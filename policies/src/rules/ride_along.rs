//! `ride_along`: mixes decode rows into a read's steps, but only where that barely slows the read.

use laneway_core::{Draft, Job, Lane, Lanes, Limit, Policy, Question, Questions};
use laneway_core::{Share, Tokens, View, Work};

use crate::Interval;

/// Decode rows are mixed into a read's steps only if the read keeps at least this share of the
/// speed predicted for alternating read and decode steps. Alternating reaches about this share of
/// its prediction in practice, because steps are cut at whole layers and rarely use all their time.
const MIN_SPEED: f64 = 0.8;

/// Makes each step of a read a mixed batch: one decode row for each stream, and as many of the
/// prompt's rows as fit in `pause`. In text: `ride_along(pause: 3 steps)`.
///
/// Every step goes through all layers and gives each stream a token, so tokens come at an even
/// pace. The rule has no opinion if such small steps would make the read much slower than
/// alternating read and decode steps would, as happens deep in a long prompt. It also has none on
/// parallel lanes, with an expert cache, or while a picture waits to be encoded. Write
/// [`read_beside`](crate::read_beside) after it to cover those cases.
///
/// Good on a CPU, where a step of a few rows is already limited by arithmetic and not by loading
/// weights. It does badly where a decode step is itself slow, because
/// [`interruptible`](crate::interruptible) and [`slice_layers`](crate::slice_layers) can't cut a
/// mixed step.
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
        let all_layers = Work::through(device.layers());
        let work = |tokens| all_layers.with_rows_of(read, start..start + tokens, false);

        // If read and decode steps alternated, the read would get the time of each pause minus one
        // decode step, and would run at the speed of its largest chunk. To be chosen, a mixed step
        // must read, within one pause, at least `MIN_SPEED` times as many tokens as the read would
        // in that time.
        let largest = read.remaining().min(device.largest_chunk().tokens());
        let share =
            pause.saturating_sub(decode).div_duration_f64(view.predict(Lane::Read, &work(largest)));
        let least = Tokens((MIN_SPEED * share * f64::from(largest.0)).ceil() as u32).min(largest);

        let step = view.streams().fold(work(least), |step, job| step.with(job.unwritten(), true));
        let fits = step.rows <= device.largest_chunk() && view.predict(Lane::Read, &step) <= pause;
        (fits && least > Tokens::ZERO).then_some(Share::Mixed)
    }

    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        if draft.share != Some(Share::Mixed) || self.share(view, draft.primary()?).is_none() {
            return None;
        }
        Some(Limit::time(self.pause.given(view.decode_time()?)))
    }
}
