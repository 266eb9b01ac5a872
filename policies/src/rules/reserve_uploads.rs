//! `reserve_uploads`: the upload ring is sized before any read needs it.

use laneway_core::plan::uploads;
use laneway_core::{Bytes, Capabilities, Policy, Question, Questions};

/// Sizes each slot of the upload ring for the largest upload that a chunk can send. In text:
/// `reserve_uploads(pictures: true)`.
///
/// Good with [`read_beside`](crate::read_beside), because growing the ring stalls the whole device.
/// Room for pictures pins about 16 MiB on the first stage. Leaving them out does badly if one is
/// then read beside streams: the ring grows, the streams pause, and the guard reports it.
pub fn reserve_uploads() -> ReserveUploads {
    ReserveUploads { pictures: true }
}

/// The rule that [`reserve_uploads`] makes.
#[derive(Clone, Copy, Debug)]
pub struct ReserveUploads {
    pictures: bool,
}

impl ReserveUploads {
    /// Whether a run of a picture's rows must fit too. The default is that it must.
    #[must_use]
    pub fn pictures(self, pictures: bool) -> Self {
        Self { pictures }
    }
}

impl Policy for ReserveUploads {
    fn name(&self) -> String {
        format!("reserve_uploads(pictures: {})", self.pictures)
    }

    fn answers(&self) -> Questions {
        Question::Reserve.into()
    }

    fn reserve(&self, capabilities: &Capabilities, stage: usize) -> Option<Bytes> {
        Some(uploads::largest(capabilities, stage, self.pictures))
    }
}
