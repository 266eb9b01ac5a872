//! The thread on which a back end's blocking work runs.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use futures::channel::oneshot;
use laneway_core::{Fault, panic_message};

/// Work for the thread. It gets the thread's state, and replaces that with a fault if it panics.
type Job<S> = Box<dyn FnOnce(&mut Result<S, Fault>) + Send>;

/// A thread that owns some state and does one job after another with it, for a
/// [`Backend`](crate::Backend) whose work blocks.
///
/// If a job panics, the state is dropped, and that job and all later ones fail with
/// [`Fault::Lost`].
#[derive(derive_more::Debug)]
#[debug("Worker {{ thread: {thread:?}, .. }}")]
pub struct Worker<S> {
    jobs: Option<mpsc::Sender<Job<S>>>,
    thread: Option<JoinHandle<()>>,
    /// Each unfinished job whose caller awaits a result holds a clone, so the reference count shows
    /// whether the thread is busy.
    busy: Arc<()>,
}

impl<S: Send + 'static> Worker<S> {
    /// Starts a thread of this `name`. It sleeps while it has no job.
    pub fn spawn(name: &str, state: S) -> Result<Self, Fault> {
        let (jobs, queue) = mpsc::channel::<Job<S>>();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let mut state = Ok(state);
            queue.into_iter().for_each(|job| job(&mut state));
        });
        let thread =
            thread.map_err(|error| Fault::lost(format!("no thread for {name}: {error}")))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), busy: Arc::default() })
    }

    /// Does `work` on the thread. The work goes on even if the future is dropped.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut S) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (reply, result) = oneshot::channel();
        self.post(work, move |result| drop(reply.send(result)));
        result.await.unwrap_or_else(|_| Err(gone()))
    }

    /// Does `work` on the thread, and blocks until it is done.
    pub fn wait_for(
        &self,
        work: impl FnOnce(&mut S) -> Result<(), Fault> + Send + 'static,
    ) -> Result<(), Fault> {
        let (reply, result) = mpsc::channel();
        self.post(work, move |result| drop(reply.send(result)));
        result.recv().unwrap_or_else(|_| Err(gone()))
    }

    /// Queues `work` for the thread, and returns at once. Keep the work brief, because dropping the
    /// worker waits for it.
    pub fn tell(&self, work: impl FnOnce(&mut S) + Send + 'static) {
        let work = |state: &mut S| {
            work(state);
            Ok(())
        };
        self.send(Box::new(move |state| drop(contain(state, work))));
    }

    fn post<T>(
        &self,
        work: impl FnOnce(&mut S) -> Result<T, Fault> + Send + 'static,
        reply: impl FnOnce(Result<T, Fault>) + Send + 'static,
    ) {
        let busy = self.busy.clone();
        self.send(Box::new(move |state| {
            let result = contain(state, work);
            drop(busy);
            reply(result);
        }));
    }

    /// Queues `job`. If the thread has ended, the job is dropped, which closes its reply channel
    /// and so fails the caller.
    fn send(&self, job: Job<S>) {
        self.jobs.as_ref().map(|jobs| jobs.send(job));
    }
}

/// Runs `work`, and turns a panic into [`Fault::Lost`]. The state may then be inconsistent, so it
/// is dropped. Dropping a device's queue waits for the work in it, so the failed step is really
/// over by the time that the engine hears of it.
fn contain<S, T>(
    state: &mut Result<S, Fault>,
    work: impl FnOnce(&mut S) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let alive = state.as_mut().map_err(|fault| fault.clone())?;
    panic::catch_unwind(AssertUnwindSafe(|| work(alive))).unwrap_or_else(|panic| {
        let fault = Fault::lost(format!("its thread panicked: {}", panic_message(&*panic)));
        *state = Err(fault.clone());
        Err(fault)
    })
}

fn gone() -> Fault {
    Fault::lost("its thread has ended")
}

impl<S> Drop for Worker<S> {
    /// An idle thread is joined, so that its memory is free for whatever is loaded next. A thread
    /// in the middle of a step is left to finish alone, because the drop may be running on an
    /// executor's thread, which must not block.
    fn drop(&mut self) {
        self.jobs = None;
        let idle = Arc::strong_count(&self.busy) == 1;
        // A waker that is called on the worker's own thread may drop its task there, and with it
        // this worker. A thread can't join itself, so that case is skipped.
        let other = |thread: &JoinHandle<()>| thread.thread().id() != thread::current().id();
        if let Some(thread) = self.thread.take().filter(|thread| idle && other(thread)) {
            let _ = thread.join();
        }
    }
}
