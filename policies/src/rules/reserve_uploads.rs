//! `reserve_uploads`: allocates the upload ring's pinned buffers before any read needs them.

use derive_setters::Setters;
use laneway_core::plan::uploads;
use laneway_core::{Bytes, Capabilities, Policy, Question, Questions};

/// Sizes each pinned buffer of the upload ring for the largest upload that a chunk can make. In
/// text: `reserve_uploads(pictures: true)`.
///
/// Good with [`read_beside`](crate::read_beside), because growing the ring later stalls the whole
/// device. Reserving for pictures pins about 16 MiB on the first stage. `pictures: false` saves
/// that, but does badly if a picture is then read beside streams: the ring has to grow, the streams
/// pause, and the guard reports a correction.
pub fn reserve_uploads() -> ReserveUploads {
    ReserveUploads { pictures: true }
}

/// The rule that [`reserve_uploads`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct ReserveUploads {
    /// Whether the buffers must also fit an upload of a picture's embeddings. The default is
    /// `true`.
    pictures: bool,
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
