//! A load's link to its caller: it reports progress, and notices when the caller has left.

use std::sync::{Arc, Weak};

use crate::LoadProgress;

/// Each slow part of a load asks its watcher, every so often, whether to go on.
#[derive(Clone)]
pub(crate) struct Watcher {
    /// The user's callback. It is `Send` and `Sync` because downloads call it from their own thread.
    on_progress: Arc<dyn Fn(LoadProgress) + Send + Sync>,
    /// Points to the caller's [`Interest`]. `None` if the load can't be cancelled.
    interest: Option<Weak<()>>,
}

/// Held by whoever waits for a load. Dropping it cancels the load.
#[derive(Default)]
pub(crate) struct Interest(Arc<()>);

impl Watcher {
    pub fn new(on_progress: impl Fn(LoadProgress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Arc::new(on_progress), interest: None }
    }

    /// Makes the load last only for as long as `interest` does.
    pub fn tie_to(&mut self, interest: &Interest) {
        self.interest = Some(Arc::downgrade(&interest.0));
    }

    pub fn is_cancelled(&self) -> bool {
        self.interest.as_ref().is_some_and(|interest| interest.strong_count() == 0)
    }

    /// Calls the user's callback, unless the load has been cancelled.
    pub fn report(&self, progress: LoadProgress) {
        if !self.is_cancelled() {
            (self.on_progress)(progress);
        }
    }
}

#[cfg(feature = "hub")]
impl Watcher {
    /// How often a download that is waiting looks whether it has been cancelled.
    pub const TICK: std::time::Duration = std::time::Duration::from_millis(20);

    /// Fails if the load has been cancelled.
    pub fn check(&self) -> std::io::Result<()> {
        match self.is_cancelled() {
            true => Err(std::io::Error::other(laneway_models::ModelError::Cancelled)),
            false => Ok(()),
        }
    }

    /// Blocks for `time`, or fails as soon as the load is cancelled.
    pub fn sleep(&self, time: std::time::Duration) -> std::io::Result<()> {
        (0..time.as_millis().div_ceil(Self::TICK.as_millis())).try_for_each(|_| {
            std::thread::sleep(Self::TICK);
            self.check()
        })
    }
}
