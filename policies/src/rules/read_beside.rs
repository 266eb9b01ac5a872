//! `read_beside`: streams go on while a prompt is read.

use laneway_core::{Draft, Job, Lanes, Limit, Policy, Question, Questions, Share, View};

use crate::Interval;

/// Reads prompts beside the streams, whose tokens come at most `pause` apart. In text:
/// `read_beside(pause: 150ms)` or `read_beside(pause: 4 steps)`.
///
/// Where the lanes are parallel, the streams have their own and the read is left whole. Where they
/// take turns, the read is sliced so that a slice and a decode step together fit the pause. A slice
/// is allowed at least the time of a decode step, so that a read never crawls: a pause below two
/// steps is not met. A step that another rule has the streams ride in is held to the pause too. With
/// no streams, nothing is sliced.
///
/// Good for long documents beside live chats. The prompt pays for it with a later first token: by
/// a third or more at `4 steps` on shared lanes. It does badly on shared lanes whose back end can't
/// run some layers alone, where each slice is a pass over all the weights.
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
