//! Thread pools for parsing, tokenising and decoding pictures, so that such work never blocks an
//! executor.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::thread;

use async_lock::Semaphore;
use laneway_core::panic_message;
use laneway_pictures::Cancel;

use crate::TextError;

/// The most bytes in a text that counts as short. Such a text takes a few milliseconds to parse or
/// tokenise.
const SHORT: usize = 32 << 10;

/// A pool of threads for one kind of work. The pools are separate so that a short prompt never
/// waits behind a long one or a picture.
#[derive(Clone, Copy, Debug)]
pub enum Pool {
    /// Parses or tokenises a short text.
    Short,
    /// Parses or tokenises a long text, or compiles a grammar.
    Long,
    /// Decodes pictures.
    Pictures,
}

/// Limits how many threads each pool runs at once. Long texts and pictures get half the cores, to
/// leave some for the device and for short prompts.
static THREADS: LazyLock<[Semaphore; 3]> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    [cores.max(2), cores.div_ceil(2).max(2), cores.div_ceil(2)].map(Semaphore::new)
});

impl Pool {
    /// The pool for a text of this many bytes.
    pub fn for_text(bytes: usize) -> Self {
        if bytes <= SHORT { Self::Short } else { Self::Long }
    }

    /// Runs `work` on one of the pool's threads, which start on demand and end when idle. Dropping
    /// the future raises the [`Cancel`] flag that `work` is given. A panic in `work` becomes an
    /// error.
    pub async fn run<T: Send + 'static, E: From<TextError> + Send + 'static>(
        self,
        work: impl FnOnce(&Cancel) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let permit = THREADS[self as usize].acquire().await;
        let cancel = Cancel::default();
        let _on_drop = scopeguard::guard(cancel.clone(), |cancel| cancel.raise());
        let work = move || {
            // The thread holds the permit, so cancelled work counts against the pool's limit until
            // it has really stopped.
            let _permit = permit;
            catching_panics(|| work(&cancel))
        };
        blocking::unblock(work).await
    }
}

/// Turns a panic in `work` into an error. Tokenizers and templates come from a model's files, and a
/// bug that one of them triggers in a library must fail one request, not the caller's task.
pub(crate) fn catching_panics<T, E: From<TextError>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(TextError::Panicked(panic_message(&*panic).to_owned()).into()))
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
                Ok::<_, TextError>(())
            }
        };
        let mut pictures: Vec<_> =
            (0..256).map(|_| Pool::Pictures.run(endless(started.clone())).boxed()).collect();
        assert!(pictures.iter_mut().all(|work| work.now_or_never().is_none()));
        has_started.recv().unwrap();
        assert_eq!(block_on(Pool::for_text(2).run(|_| Ok::<_, TextError>(7))), Ok(7));

        drop((pictures, started));
        // `count` returns only when every thread has stopped and dropped its sender.
        assert!(has_started.iter().count() < 255);
    }
}
