//! Where the engine gets its time.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use laneway_core::Time;

/// A monotonic clock with timers.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Time;

    /// Resolves at `time` or soon after. Resolving early is harmless: the engine then sleeps again.
    fn sleep_until(&self, time: Time) -> BoxFuture<'static, ()>;
}

/// The machine's clock. Its timers work on any executor.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock {
    start: Instant,
}

impl SystemClock {
    /// The longest single sleep. The limit keeps a far deadline from overflowing the platform's
    /// `Instant`.
    const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

    /// A clock that starts now.
    pub fn new() -> Self {
        Self { start: Instant::now() }
    }
}

impl Default for SystemClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time::ZERO + self.start.elapsed()
    }

    fn sleep_until(&self, time: Time) -> BoxFuture<'static, ()> {
        Box::pin(futures_timer::Delay::new((time - self.now()).min(Self::LONGEST_SLEEP)))
    }
}
