//! How far a model is loaded.

use std::sync::Arc;

use laneway_engine::Bytes;

/// How far a download, or the loading of the weights onto the device, has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadProgress {
    /// The file being downloaded, or `None` once the weights are being loaded.
    pub download: Option<Arc<str>>,
    /// How much of it is done.
    pub done: Bytes,
    /// How much there is.
    pub total: Bytes,
}

/// Downloads report from threads of their own.
pub(crate) type Watcher = Arc<dyn Fn(LoadProgress) + Send + Sync>;
