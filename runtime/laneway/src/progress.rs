//! How far a model is loaded.

use std::sync::Arc;

use laneway_core::Bytes;

/// How far a download, or the loading of the weights onto the device, has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadProgress {
    /// The file being downloaded, or `None` once the weights are being loaded.
    pub download: Option<Arc<str>>,
    /// The bytes downloaded or loaded so far.
    pub done: Bytes,
    /// The size of the file being downloaded, or of the weights being loaded.
    pub total: Bytes,
    /// A line for the user about a retry, a wait for another process or a doubtful chat template.
    /// With a notice, `download` is the file or model concerned, and `done` and `total` are zero.
    pub notice: Option<Arc<str>>,
}

impl LoadProgress {
    pub(crate) fn notice(subject: &str, line: String) -> Self {
        let (download, notice) = (Some(subject.into()), Some(line.into()));
        Self { download, done: Bytes(0), total: Bytes(0), notice }
    }

    #[cfg(feature = "hub")]
    pub(crate) fn again(subject: &str, reason: &str) -> Self {
        Self::notice(subject, format!("Downloading {subject} again: {reason}"))
    }
}
