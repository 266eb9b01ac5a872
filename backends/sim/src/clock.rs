//! A clock that jumps to the next timer whenever nothing can run.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::BoxFuture;
use laneway_core::Time;
use laneway_engine::Clock;
use parking_lot::Mutex;

/// A clock of virtual time. Clones share the same time and timers.
#[derive(Clone, Debug, Default)]
pub struct VirtualClock(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// The time. It changes only while `timers` is locked, and is read often, without the lock.
    now: AtomicU64,
    /// The pending timers, by time and then by serial number, so that timers of the same time fire
    /// in the order that they were made.
    timers: Mutex<BTreeMap<(Time, u64), Waker>>,
    /// The serial number of the latest timer to be made, and of the latest to fire.
    made: AtomicU64,
    fired: AtomicU64,
}

/// The error of a simulation in which every future is waiting and no timer is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at {0} nothing can run, and no timer is set")]
pub struct Deadlock(pub Time);

impl VirtualClock {
    /// Runs `future` to its end on this thread. The future may wait only for other futures that it
    /// polls itself and for this clock's timers: waiting for another thread counts as a deadlock.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T, Deadlock> {
        let (mut future, woken) = (pin!(future), Arc::new(Flag::default()));
        let waker = Waker::from(woken.clone());
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            while !woken.0.swap(false, Ordering::Relaxed) {
                self.jump()?;
            }
        }
    }

    /// Advances the time to the earliest pending timer, and fires that timer.
    pub fn jump(&self) -> Result<(), Deadlock> {
        let mut timers = self.0.timers.lock();
        let ((time, serial), waker) = timers.pop_first().ok_or(Deadlock(self.now()))?;
        self.0.now.store(self.now().max(time).0, Ordering::Release);
        self.0.fired.store(serial, Ordering::Relaxed);
        drop(timers);
        waker.wake();
        Ok(())
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Time {
        Time(self.0.now.load(Ordering::Acquire))
    }

    fn sleep_until(&self, time: Time) -> BoxFuture<'static, ()> {
        let serial = self.0.made.fetch_add(1, Ordering::Relaxed) + 1;
        Box::pin(Sleep { clock: self.clone(), key: (time, serial), waker: None })
    }
}

struct Sleep {
    clock: VirtualClock,
    key: (Time, u64),
    /// The waker that the timer was last set with.
    waker: Option<Waker>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { clock, key, waker } = &mut *self;
        let is_due = || key.0 <= clock.now();
        if !is_due() && !waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            clock.0.timers.lock().insert(*key, waker.insert(cx.waker().clone()).clone());
        }
        if is_due() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.clock.0.fired.load(Ordering::Relaxed) != self.key.1 {
            let _waker = self.clock.0.timers.lock().remove(&self.key);
        }
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
