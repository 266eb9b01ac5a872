//! The one future that moves an engine.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use laneway_core::{Fault, Order, RequestId, Scheduler, StepId, Time, Token};

use crate::inbox::{Command, Inbox, Mail};
use crate::seat::{Notice, Outcome};
use crate::task::Task;
use crate::{Backend, Clock};

/// Runs an [`Engine`](crate::Engine)'s requests. Spawn it on any executor, or join it by hand.
///
/// It resolves when every handle to the engine is gone and every request has ended. Dropping it
/// fails the requests that are live.
///
/// It owns each request's futures and polls them in the scheduler's order, so the executor never
/// decides a batch. A poll makes at most one decision, and never waits for the device.
#[must_use = "nothing runs unless the driver is polled"]
pub struct Driver {
    scheduler: Scheduler,
    backend: Arc<dyn Backend>,
    clock: Arc<dyn Clock>,
    inbox: Arc<Inbox>,
    tasks: BTreeMap<RequestId, Task>,
    calls: Vec<BoxFuture<'static, Return>>,
    returned: Vec<Return>,
    /// When to decide, if nothing happens before, and the sleep until then.
    wake: Option<Time>,
    sleep: Option<BoxFuture<'static, ()>>,
}

/// What a call to the back end came to.
enum Return {
    Fence(StepId, Result<Vec<Token>, Fault>),
    Reserved(Result<(), Fault>),
}

impl Driver {
    pub(crate) fn new(
        scheduler: Scheduler,
        backend: Arc<dyn Backend>,
        clock: Arc<dyn Clock>,
        inbox: Arc<Inbox>,
    ) -> Self {
        let (tasks, calls, returned, sleep) = Default::default();
        let wake = Some(Time::ZERO);
        Self { scheduler, backend, clock, inbox, tasks, calls, returned, wake, sleep }
    }

    /// Tells the scheduler all that has happened, and carries out its decision.
    fn round(&mut self, now: Time, mail: Mail) {
        self.scheduler.advance(now);
        for returned in std::mem::take(&mut self.returned) {
            match returned {
                Return::Fence(step, result) => self.scheduler.fence(step, result),
                Return::Reserved(result) => self.scheduler.reserved(result),
            }
        }
        self.obey();
        if let Some(policy) = mail.policy {
            self.scheduler.set_policy(policy);
        }
        for command in mail.commands {
            match command {
                Command::Submit(request, caller) => {
                    self.tasks.insert(self.scheduler.arrive(request), Task::new(caller));
                }
                Command::Drained(id) => self.notify(id, Notice::Drained),
                Command::Stop(id) => self.scheduler.stop(id),
                Command::Cancel(id) => self.scheduler.cancel(id),
            }
        }
        mail.yields.into_iter().for_each(|id| self.scheduler.request_yield(id));

        let wake = self.scheduler.decide();
        if wake != self.wake {
            (self.wake, self.sleep) = (wake, None);
        }
        self.obey();
    }

    fn obey(&mut self) {
        while let Some(order) = self.scheduler.order() {
            match order {
                Order::Run(step) => {
                    step.pieces.iter().for_each(|piece| self.notify(piece.id, Notice::Granted));
                    let (backend, id) = (self.backend.clone(), step.id);
                    let call = contain(async move { backend.run(step).await });
                    self.calls.push(call.map(move |result| Return::Fence(id, result)).boxed());
                }
                Order::Reserve(slot_sizes) => {
                    let backend = self.backend.clone();
                    let call = contain(async move { backend.reserve(&slot_sizes).await });
                    self.calls.push(call.map(Return::Reserved).boxed());
                }
                Order::Report { id, cached, read, token } => {
                    self.notify(id, Notice::Fenced(Outcome { cached, read, token }));
                }
                Order::End(id, ending) => {
                    // A caller that hears of the ending must find room in the queue.
                    self.inbox.retire();
                    self.notify(id, Notice::Ended(ending));
                    self.tasks.remove(&id);
                }
                Order::Release(id) => {
                    if catch_unwind(AssertUnwindSafe(|| self.backend.release(id))).is_err() {
                        tracing::error!("the back end panicked while releasing {id}");
                    }
                }
            }
        }
    }

    fn notify(&mut self, id: RequestId, notice: Notice) {
        if let Some(task) = self.tasks.get_mut(&id) {
            self.scheduler.set_stalled(id, task.notify(notice));
        }
    }

    fn poll_calls(&mut self, cx: &mut Context<'_>) {
        self.calls
            .retain_mut(|call| call.poll_unpin(cx).map(|it| self.returned.push(it)).is_pending());
    }

    fn poll_sleep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(wake) = self.wake else { return Poll::Pending };
        let sleep = self.sleep.get_or_insert_with(|| self.clock.sleep_until(wake));
        sleep.poll_unpin(cx).map(|()| self.sleep = None)
    }
}

/// Turns a back end's panic into its loss, so that its requests fail and the host goes on.
async fn contain<T>(call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| Err(Fault::lost("it panicked")))
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_calls(cx);
        let (mail, now) = (self.inbox.take(cx.waker()), self.clock.now());
        let hung_up = mail.hung_up;
        // A poll that nothing has caused decides nothing, so a run depends on its events alone.
        if mail.has_news() || !self.returned.is_empty() || self.wake.is_some_and(|it| it <= now) {
            self.round(now, mail);
            self.poll_calls(cx);
        }
        if !self.returned.is_empty() || self.poll_sleep(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        let is_drained = self.tasks.is_empty() && self.calls.is_empty() && self.returned.is_empty();
        if hung_up && is_drained { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        drop(self.inbox.close());
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("requests", &self.tasks.len()).finish_non_exhaustive()
    }
}
