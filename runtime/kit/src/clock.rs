//! A clock that moves only when a test ends one of its sleeps, which it may do in any order.
//!
//! The simulated back end sleeps for each step and reservation, and the driver for each timer, so
//! this controls the order of all those events.

use std::sync::Arc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use laneway_core::Time;
use laneway_engine::Clock;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(crate) struct ManualClock(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: Time,
    /// The sleeps, by due time and then in the order that they began. Dropping a sender ends its
    /// sleep.
    sleeps: Vec<(Time, oneshot::Sender<()>)>,
}

impl ManualClock {
    /// Forgets the sleeps whose futures have been dropped, and returns how many are left.
    pub(crate) fn pending(&self) -> usize {
        let sleeps = &mut self.0.lock().sleeps;
        sleeps.retain(|(_, sender)| !sender.is_canceled());
        sleeps.len()
    }

    /// Ends the `nth` of the [`pending`](Self::pending) sleeps, and advances the clock to its due
    /// time. Sleeps that were due earlier become late.
    pub(crate) fn wake(&self, nth: usize) {
        let mut state = self.0.lock();
        let (due, _sender) = state.sleeps.remove(nth);
        state.now = state.now.max(due);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Time {
        self.0.lock().now
    }

    fn sleep_until(&self, time: Time) -> BoxFuture<'static, ()> {
        let ((sender, ended), sleeps) = (oneshot::channel(), &mut self.0.lock().sleeps);
        sleeps.insert(sleeps.partition_point(|(due, _)| *due <= time), (time, sender));
        ended.map(drop).boxed()
    }
}
