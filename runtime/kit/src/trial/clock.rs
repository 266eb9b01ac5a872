//! A clock whose sleeps can be ended in any order. The simulated back end sleeps for each step and
//! reservation, and the driver for each timer, so this controls the order of all those events.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures::future::BoxFuture;
use laneway_core::Time;
use laneway_engine::Clock;
use parking_lot::Mutex;

/// Identifies a sleep: the time at which it is due, and a serial number.
pub(super) type SleepId = (Time, u64);

#[derive(Clone, Default)]
pub(crate) struct ManualClock(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: Time,
    pending: BTreeMap<SleepId, Waker>,
    made: u64,
}

impl ManualClock {
    /// The sleeps that have not ended, earliest due first.
    pub(super) fn pending(&self) -> Vec<SleepId> {
        self.0.lock().pending.keys().copied().collect()
    }

    /// Ends one sleep, and advances the clock to its due time. Sleeps that were due earlier become
    /// late.
    pub(super) fn wake(&self, sleep: SleepId) {
        let mut state = self.0.lock();
        state.now = state.now.max(sleep.0);
        let waker = state.pending.remove(&sleep);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Time {
        self.0.lock().now
    }

    fn sleep_until(&self, time: Time) -> BoxFuture<'static, ()> {
        let mut state = self.0.lock();
        state.made += 1;
        let sleeper = Sleeper(self.clone(), (time, state.made));
        state.pending.insert(sleeper.1, Waker::noop().clone());
        Box::pin(poll_fn(move |cx| sleeper.poll(cx.waker())))
    }
}

struct Sleeper(ManualClock, SleepId);

impl Sleeper {
    fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.0.0.lock();
        let Some(kept) = state.pending.get_mut(&self.1) else { return Poll::Ready(()) };
        kept.clone_from(waker);
        Poll::Pending
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.0.0.lock().pending.remove(&self.1);
    }
}
