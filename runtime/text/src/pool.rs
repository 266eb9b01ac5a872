//! The threads on which prompts are made, so that no executor waits for one.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

use async_lock::Semaphore;
use laneway_pictures::Cancel;

/// Text up to this size takes a few milliseconds to parse or tokenise.
const SHORT: usize = 32 << 10;

/// A kind of work with threads of its own, so that a short prompt waits neither for a long one nor
/// for a picture.
#[derive(Clone, Copy, Debug)]
pub enum Pool {
    /// For a short text or body.
    Short,
    /// For a long one.
    Long,
    /// For decoding pictures.
    Pictures,
}

/// The permits of each pool. Slow work leaves cores for the device and for short prompts.
static THREADS: LazyLock<[Semaphore; 3]> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    [cores.max(2), cores.div_ceil(2).max(2), cores.div_ceil(2)].map(Semaphore::new)
});

impl Pool {
    /// The pool for a text of this many bytes.
    pub fn for_text(bytes: usize) -> Self {
        if bytes <= SHORT { Self::Short } else { Self::Long }
    }

    /// Does `work` on a thread that starts on demand, and ends when it has been idle for a moment.
    /// If this future is dropped, the flag that `work` is given is raised.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Cancel) -> T + Send + 'static,
    ) -> T {
        let permit = THREADS[self as usize].acquire().await;
        let cancel = Cancel::default();
        let _on_drop = Raise(cancel.clone());
        let work = move || {
            // The thread counts until the work has really stopped.
            let _permit = permit;
            work(&cancel)
        };
        blocking::unblock(work).await
    }
}

struct Raise(Cancel);

impl Drop for Raise {
    fn drop(&mut self) {
        self.0.raise();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn work_hears_that_it_was_dropped_and_meanwhile_holds_up_no_other_pool() {
        let (started, has_started) = mpsc::channel();
        let endless = |started: mpsc::Sender<()>| {
            move |cancel: &Cancel| {
                started.send(()).unwrap();
                while !cancel.is_raised() {
                    thread::yield_now();
                }
            }
        };
        let mut pictures: Vec<_> =
            (0..256).map(|_| Pool::Pictures.run(endless(started.clone())).boxed()).collect();
        assert!(pictures.iter_mut().all(|work| work.now_or_never().is_none()));
        has_started.recv().unwrap();
        assert_eq!(block_on(Pool::for_text(2).run(|_| 7)), 7);

        drop((pictures, started));
        // This ends only when every thread has let go of its sender.
        assert!(has_started.iter().count() < 255);
    }
}
