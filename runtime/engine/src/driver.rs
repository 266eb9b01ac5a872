//! The one future that moves an engine.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use laneway_core::{Ending, Failure, Fault, Order, RequestId, Scheduler, StepId, Time, Token};

use crate::inbox::{Command, Inbox, Mail, Submission};
use crate::meter::Endings;
use crate::seat::{Notice, Outcome};
use crate::span::RequestSpan;
use crate::stalls::Stalls;
use crate::task::Task;
use crate::{Backend, Clock, Sampled, Shutdown};

/// Runs an [`Engine`](crate::Engine)'s requests. Spawn it on any executor, or join it by hand.
///
/// It resolves when every request has ended, after a [shutdown](crate::Engine::shutdown) or once
/// every handle to the engine is gone. Dropping it fails the requests that are live.
///
/// It owns each request's futures and polls them in the scheduler's order, so the executor never
/// decides a batch. A poll makes at most one decision, and never waits for the device.
#[must_use = "nothing runs unless the driver is polled"]
pub struct Driver {
    scheduler: Scheduler,
    backend: Arc<dyn Backend>,
    clock: Arc<dyn Clock>,
    inbox: Arc<Inbox>,
    endings: Endings,
    tasks: BTreeMap<RequestId, Task>,
    spans: BTreeMap<RequestId, Box<RequestSpan>>,
    calls: Vec<BoxFuture<'static, Return>>,
    returned: Vec<Return>,
    stalls: Stalls,
    /// When to decide, if nothing happens before.
    wake: Option<Time>,
    /// The timer that is running, and the time that it is set for.
    sleep: Option<(Time, BoxFuture<'static, ()>)>,
    /// Dropping it tells the handles that the driver has stopped.
    running: Option<oneshot::Sender<Infallible>>,
}

/// What a call to the back end came to.
enum Return {
    Fence(StepId, Result<Vec<Sampled>, Fault>),
    Reserved(Result<(), Fault>),
}

impl Driver {
    pub(crate) fn new(
        scheduler: Scheduler,
        backend: Arc<dyn Backend>,
        clock: Arc<dyn Clock>,
        inbox: Arc<Inbox>,
        endings: Endings,
        running: oneshot::Sender<Infallible>,
    ) -> Self {
        let (tasks, spans, calls, returned, stalls, sleep) = Default::default();
        let (wake, running) = (Some(Time::ZERO), Some(running));
        Self {
            scheduler,
            backend,
            clock,
            inbox,
            endings,
            tasks,
            spans,
            calls,
            returned,
            stalls,
            wake,
            sleep,
            running,
        }
    }

    /// Tells the scheduler all that has happened, and carries out its decision.
    fn round(&mut self, now: Time, mail: Mail, unread: Vec<(RequestId, Duration)>) {
        self.scheduler.advance(now);
        std::mem::take(&mut self.returned).into_iter().for_each(|it| self.take_in(it));
        self.obey();
        if let Some(policy) = mail.policy {
            self.scheduler.set_policy(policy);
        }
        for command in mail.commands {
            match command {
                Command::Submit(submission) => self.arrive(submission),
                Command::Drained(id) => self.notify(id, Notice::Drained),
                Command::Stop(id) => self.scheduler.stop(id),
                Command::Cancel(id) => self.scheduler.cancel(id),
            }
        }
        unread.into_iter().for_each(|(id, time)| self.scheduler.fail(id, Failure::Unread(time)));
        mail.yields.into_iter().for_each(|id| self.scheduler.request_yield(id));
        if mail.shutdown == Some(Shutdown::Abort) {
            self.tasks.keys().for_each(|&id| self.scheduler.fail(id, Failure::Aborted));
        }

        self.wake = self.scheduler.decide();
        self.obey();
        for (&id, span) in self.spans.iter_mut().filter(|(_, span)| span.has_waits) {
            span.set_wait(self.scheduler.wait(id));
        }
    }

    fn arrive(&mut self, Submission { request, caller, span }: Submission) {
        let id = self.scheduler.arrive(request);
        self.tasks.insert(id, Task::new(caller));
        self.spans.extend(span.inspect(|span| span.arrive(id)).map(|span| (id, span)));
    }

    fn take_in(&mut self, returned: Return) {
        if let Return::Fence(_, Err(fault @ Fault::Lost(_)))
        | Return::Reserved(Err(fault @ Fault::Lost(_))) = &returned
        {
            self.inbox.lose(fault);
        }
        match returned {
            Return::Fence(step, result) => {
                let tokens = result.map(|sampled| self.sift(step, sampled));
                self.scheduler.fence(step, tokens);
            }
            Return::Reserved(result) => self.scheduler.reserved(result),
        }
    }

    /// Fails the requests that `step` has no token for. They end before its fence, and so the
    /// scheduler throws away the stand-ins that take their tokens' places.
    fn sift(&mut self, step: StepId, sampled: Vec<Sampled>) -> Vec<Token> {
        let token = |(row, sampled): (usize, Sampled)| {
            sampled.unwrap_or_else(|failure| {
                let flight = self.scheduler.view().in_flight().find(|(it, _)| it.id == step);
                if let Some(id) = flight.and_then(|(step, _)| Some(step.sampled().nth(row)?.id)) {
                    self.scheduler.fail(id, failure);
                }
                Token::new(0, f32::NAN)
            })
        };
        sampled.into_iter().enumerate().map(token).collect()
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
                    let outcome = Outcome { cached, read, token };
                    if let Some(span) = self.spans.get_mut(&id) {
                        span.advance(&outcome);
                    }
                    self.notify(id, Notice::Fenced(outcome));
                }
                Order::End(id, ending) => {
                    // A caller that hears of the ending must find room in the queue.
                    self.inbox.retire();
                    self.spans.remove(&id).inspect(|span| span.end(&ending));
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
            let is_stalled = task.notify(notice);
            match is_stalled {
                true => self.stalls.begin(id, task.backlog(), self.scheduler.view().now()),
                false => self.stalls.end(id),
            }
            self.scheduler.set_stalled(id, is_stalled);
        }
    }

    fn stop(&mut self) {
        let (unread, ending) = (self.inbox.close(), Ending::Failed(Failure::Stopped));
        self.endings.count(&ending, self.tasks.len() + unread.len());
        let spans = unread.iter().filter_map(|submission| submission.span.as_ref());
        spans.chain(self.spans.values()).for_each(|span| span.end(&ending));
        self.running = None;
    }

    fn poll_calls(&mut self, cx: &mut Context<'_>) {
        self.calls
            .retain_mut(|call| call.poll_unpin(cx).map(|it| self.returned.push(it)).is_pending());
    }

    fn poll_sleep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let wake = self.wake.into_iter().chain(self.stalls.next()).min();
        self.sleep.take_if(|(time, _)| Some(*time) != wake);
        let Some(wake) = wake else { return Poll::Pending };
        let (_, sleep) = self.sleep.get_or_insert_with(|| (wake, self.clock.sleep_until(wake)));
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
        let Mail { shutdown, arrivals, is_crowded, .. } = mail;
        let unread = self.stalls.expired(now, is_crowded);
        let must_abort = shutdown == Some(Shutdown::Abort) && !self.tasks.is_empty();
        let has_news = mail.has_news() || must_abort || !self.returned.is_empty();
        // A poll that nothing has caused decides nothing, so a run depends on its events alone.
        if has_news || !unread.is_empty() || self.wake.is_some_and(|it| it <= now) {
            self.round(now, mail, unread);
            self.poll_calls(cx);
        }
        if !self.returned.is_empty() || self.poll_sleep(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        let is_drained = self.tasks.is_empty() && self.calls.is_empty() && self.returned.is_empty();
        let awaits_arrivals = shutdown == Some(Shutdown::Drain) && arrivals > 0;
        if shutdown.is_none() || awaits_arrivals || !is_drained {
            return Poll::Pending;
        }
        self.stop();
        Poll::Ready(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("requests", &self.tasks.len()).finish_non_exhaustive()
    }
}
