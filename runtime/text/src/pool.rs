//! The threads on which prompts are made, so that no executor waits for one.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

use async_lock::Semaphore;

/// Even on few cores, a short prompt need not wait for a couple of long ones to finish.
const FEWEST_THREADS: usize = 4;

/// Bounds the memory that a burst of pictures takes while it is decoded.
static THREADS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(thread::available_parallelism().map_or(1, NonZero::get).max(FEWEST_THREADS))
});

/// Does `work` on a thread that starts on demand, and ends when it has been idle for a moment.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = THREADS.acquire().await;
    let work = move || {
        // The work goes on if the caller gives up, and still counts.
        let _permit = permit;
        work()
    };
    blocking::unblock(work).await
}
