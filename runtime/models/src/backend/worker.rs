//! The thread on which a lane's blocking work runs.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use futures::channel::oneshot;
use laneway_engine::Fault;

use super::runner::Runner;

/// Is given the lane's runner, which it takes away if it panics.
type Job = Box<dyn FnOnce(&mut Result<Box<dyn Runner>, Fault>) + Send>;

/// A thread that owns a [`Runner`] and does one job after another with it.
#[derive(Debug)]
pub(super) struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    /// Each unfinished job holds a clone.
    busy: Arc<()>,
}

impl Worker {
    pub(super) fn spawn(name: &str, runner: Box<dyn Runner>) -> Result<Self, Fault> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let mut runner = Ok(runner);
            queue.into_iter().for_each(|job| job(&mut runner));
        });
        let thread =
            thread.map_err(|error| Fault::lost(format!("no thread for {name}: {error}")))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), busy: Arc::default() })
    }

    /// Does `work` on the thread. It goes on if the future is dropped.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Runner) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (reply, result) = oneshot::channel();
        self.post(work, move |result| drop(reply.send(result)));
        result.await.unwrap_or_else(|_| Err(gone()))
    }

    /// Does `work` on the thread, and blocks until it is done.
    pub(super) fn wait_for(
        &self,
        work: impl FnOnce(&mut dyn Runner) -> Result<(), Fault> + Send + 'static,
    ) -> Result<(), Fault> {
        let (reply, result) = mpsc::channel();
        self.post(work, move |result| drop(reply.send(result)));
        result.recv().unwrap_or_else(|_| Err(gone()))
    }

    fn post<T>(
        &self,
        work: impl FnOnce(&mut dyn Runner) -> Result<T, Fault> + Send + 'static,
        reply: impl FnOnce(Result<T, Fault>) + Send + 'static,
    ) {
        let busy = self.busy.clone();
        let job: Job = Box::new(move |runner| {
            let result = contain(runner, work);
            drop(busy);
            reply(result);
        });
        // If the thread has gone, `reply` is dropped here and its receiver hears of that.
        self.jobs.as_ref().map(|jobs| jobs.send(job));
    }
}

/// After a panic nothing is known about the device, so the lane is lost for good. Dropping its
/// runner waits for what it had queued, which is the fence that the engine is owed.
fn contain<T>(
    runner: &mut Result<Box<dyn Runner>, Fault>,
    work: impl FnOnce(&mut dyn Runner) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let alive = runner.as_deref_mut().map_err(|fault| fault.clone())?;
    panic::catch_unwind(AssertUnwindSafe(|| work(alive))).unwrap_or_else(|panic| {
        let fault = Fault::lost(format!("its thread panicked: {}", message(&*panic)));
        *runner = Err(fault.clone());
        Err(fault)
    })
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

fn gone() -> Fault {
    Fault::lost("its thread has ended")
}

impl Drop for Worker {
    /// An idle thread is joined, so that its memory is free for whatever is loaded next. One in the
    /// middle of a step is left to finish, since this may be an executor's thread.
    fn drop(&mut self) {
        self.jobs = None;
        let idle = Arc::strong_count(&self.busy) == 1;
        // A waker can drop its task, and this with it, on the worker's own thread.
        let other = |thread: &JoinHandle<()>| thread.thread().id() != thread::current().id();
        if let Some(thread) = self.thread.take().filter(|thread| idle && other(thread)) {
            let _ = thread.join();
        }
    }
}
