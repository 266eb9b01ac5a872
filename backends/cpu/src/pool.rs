//! A pool of threads for jobs that last from microseconds to milliseconds.
//!
//! A job is one operation, cut into tasks. A decode step is a few hundred jobs, so workers spin
//! between jobs, and sleep only once none has come for [`PATIENCE`].
//!
//! A job never waits for a worker to start. The calling thread works too, and a thread that runs
//! out of tasks takes those of the others. So on a busy machine, a worker without a core slows
//! nobody down.

use std::any::Any;
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io, ptr};

use parking_lot::Mutex;

/// How long a thread stays awake with nothing to do.
const PATIENCE: Duration = Duration::from_micros(300);

/// Runs one task, given the task's number and the thread's number.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    /// Held while a job runs, so that the two lanes' jobs run one after the other.
    running: Mutex<()>,
}

/// The state that the pool's worker threads share with the thread that gives them a job.
#[derive(Default)]
struct Board {
    /// Points at the caller's [`Job`] while workers may join it.
    job: AtomicPtr<()>,
    /// How many jobs have been handed to the thread pool.
    posted: AtomicUsize,
    /// Counts the workers that may be using `job`.
    joined: AtomicUsize,
    closed: AtomicBool,
    shares: Box<[Share]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The tasks that one thread takes first. They are consecutive, so the thread can prefetch the data
/// of its next task.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

impl Pool {
    /// Starts a pool in which the caller of a job is one of the `threads`.
    pub fn new(threads: NonZeroUsize) -> io::Result<Self> {
        let shares = (0..threads.get()).map(|_| Share::default()).collect();
        let board = Arc::new(Board { shares, ..Board::default() });
        let mut pool = Self { board, workers: Vec::new(), running: Mutex::new(()) };
        for thread in 1..threads.get() {
            let board = Arc::clone(&pool.board);
            let builder = thread::Builder::new().name(format!("laneway-cpu-{thread}"));
            pool.workers.push(builder.spawn(move || board.serve(thread))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.board.shares.len()
    }

    /// Calls `job(task, thread)` once for each task number below `tasks`, and returns when all the
    /// calls are done.
    pub fn run(&self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        self.share_out(tasks, &job);
    }

    fn share_out(&self, tasks: usize, job: Job<'_>) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        let (board, _running) = (&*self.board, self.running.lock());
        let threads = self.threads().min(tasks);
        for (thread, share) in board.shares.iter().enumerate() {
            share.next.store(tasks * thread / threads, Relaxed);
            share.end.store(tasks.min(tasks * (thread + 1) / threads), Relaxed);
        }
        board.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        board.posted.fetch_add(1, SeqCst);
        self.workers[..threads - 1].iter().for_each(|worker| worker.thread().unpark());

        board.work(job, 0);
        board.job.store(ptr::null_mut(), SeqCst);
        wait(|| board.joined.load(SeqCst) == 0, || thread::sleep(PATIENCE / 8));
        if let Some(panic) = board.panic.lock().take() {
            panic::resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        self.board.posted.fetch_add(1, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker hands its panics to the job's caller, so there is none to report here.
            let _ = worker.join();
        }
    }
}

impl Board {
    /// A worker's main loop: joins each job that is posted, until the pool is dropped.
    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.closed.load(SeqCst) {
            wait(|| self.posted.load(SeqCst) != seen, thread::park);
            seen = self.posted.load(SeqCst);
            self.joined.fetch_add(1, SeqCst);
            // SAFETY: the caller clears `job` and then waits for `joined` to be zero. We raised
            // `joined` first, so a job that we see lives until we lower it.
            if let Some(&job) = unsafe { self.job.load(SeqCst).cast::<Job<'_>>().as_ref() } {
                self.work(job, thread);
            }
            self.joined.fetch_sub(1, SeqCst);
        }
    }

    /// Runs this thread's share of the tasks, and then what is left of the other threads' shares.
    /// It never unwinds, since other threads may still be using the job.
    fn work(&self, job: Job<'_>, thread: usize) {
        let (before, after) = self.shares.split_at(thread);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for share in after.iter().chain(before) {
                let end = share.end.load(Relaxed);
                let claim = |next| (next < end).then_some(next + 1);
                while let Ok(task) = share.next.fetch_update(Relaxed, Relaxed, claim) {
                    job(task, thread);
                }
            }
        }));
        if let Err(panic) = outcome {
            *self.panic.lock() = Some(panic);
        }
    }
}

/// Waits until `ready`. It spins and yields the core at first, and calls `sleep` once it has waited
/// for [`PATIENCE`].
fn wait(ready: impl Fn() -> bool, sleep: impl Fn()) {
    let start = Instant::now();
    loop {
        for _ in 0..128 {
            if ready() {
                return;
            }
            hint::spin_loop();
        }
        if start.elapsed() < PATIENCE { thread::yield_now() } else { sleep() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn pool(threads: usize) -> Pool {
        Pool::new(NonZeroUsize::new(threads).unwrap()).unwrap()
    }

    #[test]
    fn each_task_runs_once_with_two_callers_and_more_threads_than_cores() {
        let pool = pool(4 * thread::available_parallelism().unwrap().get());
        let call = || {
            for tasks in (0..70).cycle().take(500) {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tasks, |task, _| _ = runs[task].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| {
            scope.spawn(call);
            call();
        });
    }

    #[test]
    fn the_share_of_a_stalled_thread_is_done_by_the_others() {
        let (pool, done) = (pool(2), AtomicUsize::new(0));
        pool.run(20, |task, _| {
            while task == 0 && done.load(SeqCst) < 19 {
                thread::yield_now();
            }
            done.fetch_add(1, SeqCst);
        });
        assert_eq!(done.into_inner(), 20);
    }

    #[test]
    fn a_panic_in_a_worker_reaches_the_caller_and_the_pool_goes_on() {
        let (pool, both) = (pool(2), Barrier::new(2));
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            pool.run(2, |_, thread| {
                both.wait();
                assert_eq!(thread, 0);
            })
        }));
        assert!(outcome.is_err());
        pool.run(2, |_, _| _ = both.wait());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn an_idle_worker_sleeps() {
        let (pool, both, worker) = (pool(2), Barrier::new(2), Mutex::new(None));
        pool.run(2, |_, thread| {
            both.wait();
            if thread == 1 {
                *worker.lock() = std::fs::canonicalize("/proc/thread-self/status").ok();
            }
        });
        let status = worker.into_inner().unwrap();
        // A thread that spins always has the state "R (running)" in `/proc`, even while it waits
        // for a core.
        let sleeps = |_| {
            thread::sleep(Duration::from_millis(10));
            std::fs::read_to_string(&status).unwrap().contains("S (sleeping)")
        };
        assert!((0..3000).any(sleeps));
    }
}
