//! `read_beside`: keeps the streams decoding while a prompt is read (prefilled).

use laneway_core::{Draft, Job, Lanes, Limit, Policy, Question, Questions, Share, View};

use crate::Interval;

/// Keeps the streams decoding during a read, with at most `pause` between two tokens of a stream.
/// In text: `read_beside(pause: 150ms)` or `read_beside(pause: 4 steps)`.
///
/// Where the lanes are parallel, as on a GPU, decode steps run at the same time as the read, which
/// is left whole. Where the lanes are shared, as on a CPU, read steps and decode steps alternate,
/// and the read is sliced so that one slice plus one decode step fit in `pause`. With no streams,
/// nothing is sliced.
///
/// A slice is always allowed as much time as a decode step, so that a read never crawls. A `pause`
/// shorter than two decode steps is therefore not met. If another rule mixes the streams' rows into
/// the read's step, that step is limited to `pause` too.
///
/// Good for long documents beside live chats. The cost is a later first token for the prompt: later
/// by a third or more with `4 steps` on shared lanes. It does badly on shared lanes if the back end
/// can't run a range of layers, because each slice then loads all the model's weights.
pub fn read_beside(pause: impl Into<Interval>) -> ReadBeside {
    ReadBeside { pause: pause.into() }
}

/// The rule that [`read_beside`] makes.
#[derive(Clone, Copy, Debug)]
pub struct ReadBeside {
    pause: Interval,
}

impl Policy for ReadBeside {
    fn name(&self) -> String {
        format!("read_beside(pause: {})", self.pause)
    }

    fn answers(&self) -> Questions {
        [Question::Share, Question::Limit].into()
    }

    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Beside)
    }

    fn limit(&self, view: &View, draft: &Draft<'_>) -> Option<Limit> {
        let share = draft.share.filter(|_| view.capabilities().lanes == Lanes::Shared)?;
        let decode = view.decode_time()?;
        let slice = self.pause.given(decode).saturating_sub(decode).max(decode);
        match share {
            Share::Beside => Some(Limit::time(slice)),
            Share::Mixed => Some(Limit::time(slice.saturating_add(decode))),
            _ => None,
        }
    }
}
