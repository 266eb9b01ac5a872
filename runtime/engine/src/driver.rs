//! The driver: the future that connects the scheduler to the callers, their requests' tasks and the
//! back end.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use laneway_core::{
    Ending, Failure, Fault, IdMap, Order, RequestId, Scheduler, Step, StepId, Time, Tokens,
};

use crate::engine::Shared;
use crate::guess::Guesses;
use crate::inbox::{Command, Inbox, Mail, Submission};
use crate::meter::Endings;
use crate::notice::{Notice, Outcome, PlainToken, Reply, Run, StepKind};
use crate::stalls::Stalls;
use crate::task::Task;
use crate::{Backend, Clock, Guesser, Sampled, Shutdown};

/// Runs an [`Engine`](crate::Engine)'s requests. Spawn it on any executor, or join it by hand.
///
/// The driver resolves when every request has ended, after a [shutdown](crate::Engine::shutdown) or
/// once every handle to the engine is gone. Dropping it fails the requests that are live.
///
/// The driver owns each request's futures and polls them in the scheduler's order, so the executor
/// never decides a batch. A poll makes at most one decision, and never waits for the device.
#[derive(derive_more::Debug)]
#[debug("Driver {{ requests: {}, .. }}", tasks.len())]
#[must_use = "nothing runs unless the driver is polled"]
pub struct Driver {
    scheduler: Scheduler,
    backend: Arc<dyn Backend>,
    clock: Arc<dyn Clock>,
    inbox: Arc<Inbox>,
    endings: Endings,
    guesser: Option<Arc<dyn Guesser>>,
    tasks: IdMap<Task>,
    /// The requests whose tracing spans record what they wait for.
    traced: BTreeSet<RequestId>,
    inspector: Option<Inspector>,
    /// The calls to the back end that have not returned yet.
    calls: Vec<BoxFuture<'static, Return>>,
    /// The results of calls to the back end, which have not been passed to the scheduler yet.
    returned: Vec<Return>,
    stalls: Stalls,
    /// When the scheduler must next decide, if nothing happens before then.
    wake: Option<Time>,
    /// The timer that is running, and the time that it is set for.
    sleep: Option<(Time, BoxFuture<'static, ()>)>,
    /// Dropping this sender resolves [`Engine::stopped`](crate::Engine::stopped).
    running: Option<oneshot::Sender<Infallible>>,
}

/// A function that looks at the scheduler after each decision.
pub(crate) type Inspector = Box<dyn FnMut(&Scheduler) + Send>;

/// The result of a call to the back end.
enum Return {
    Fence(StepId, Result<Vec<Sampled>, Fault>),
    Reserved(Result<(), Fault>),
}

impl Driver {
    pub(crate) fn new(
        scheduler: Scheduler,
        backend: Arc<dyn Backend>,
        guesser: Option<Arc<dyn Guesser>>,
        inspector: Option<Inspector>,
        engine: &Shared,
        running: oneshot::Sender<Infallible>,
    ) -> Self {
        Self {
            scheduler,
            backend,
            guesser,
            inspector,
            clock: engine.clock.clone(),
            inbox: engine.inbox.clone(),
            endings: engine.endings.clone(),
            tasks: IdMap::default(),
            traced: BTreeSet::new(),
            calls: Vec::new(),
            returned: Vec::new(),
            stalls: Stalls::default(),
            wake: Some(Time::ZERO),
            sleep: None,
            running: Some(running),
        }
    }

    /// Tells the scheduler all that has happened since the last round, and carries out its
    /// decision. `unread` lists the stalled streams whose timeouts have passed.
    fn round(&mut self, now: Time, mail: Mail, unread: Vec<(RequestId, Duration)>) {
        self.scheduler.advance(now);
        let mut returned = std::mem::take(&mut self.returned);
        returned.drain(..).for_each(|it| self.report_return(it));
        self.returned = returned;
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
            let live: Vec<_> = self.scheduler.view().jobs().map(|job| job.id).collect();
            live.into_iter().for_each(|id| self.scheduler.fail(id, Failure::Aborted));
        }

        self.wake = self.scheduler.decide();
        self.obey();
        for id in self.traced.iter().copied().collect::<Vec<_>>() {
            self.notify(id, Notice::Waiting(self.scheduler.wait(id).into()));
        }
        if let Some(inspect) = &mut self.inspector {
            inspect(&self.scheduler);
        }
    }

    /// Gives the scheduler a new request, and makes the request's task.
    fn arrive(&mut self, Submission { request, sender, span }: Submission) {
        let limit = self.scheduler.view().capabilities().max_guesses as usize;
        let guesser = self.guesser.clone().filter(|_| limit > 0);
        let guesses = guesser.map(|it| Box::new(Guesses::new(it, request.clone(), limit)));
        let id = self.scheduler.arrive(request);
        if let Some(span) = &span {
            span.set_id(id);
            self.traced.extend(span.has_waits.then_some(id));
        }
        self.tasks.insert(id, Task::new(sender, span, guesses));
    }

    fn report_return(&mut self, returned: Return) {
        if let Return::Fence(_, Err(fault @ Fault::Lost(_)))
        | Return::Reserved(Err(fault @ Fault::Lost(_))) = &returned
        {
            self.inbox.lose(fault);
        }
        match returned {
            Return::Fence(step, result) => self.scheduler.fence(step, result),
            Return::Reserved(result) => self.scheduler.reserved(result),
        }
    }

    /// Carries out the scheduler's orders, which go to the back end or to a request's task.
    fn obey(&mut self) {
        while let Some(order) = self.scheduler.order() {
            match order {
                Order::Moved(id, change) => self.notify(id, Notice::Moved(change)),
                Order::Run(step) => self.launch(step),
                Order::Reserve(slot_sizes) => {
                    let backend = self.backend.clone();
                    let call = contain(async move { backend.reserve(&slot_sizes).await });
                    self.calls.push(call.map(Return::Reserved).boxed());
                }
                Order::Report { id, cached, read, scores, accepted, token } => {
                    let run = token.map(|last| Run { accepted, last });
                    self.notify(id, Notice::Fenced(Outcome { cached, read, scores, run }.into()));
                }
                Order::Token(id, token, logprob) => {
                    self.notify(id, Notice::Token(PlainToken::new(token, logprob)))
                }
                Order::End(id, ending) => {
                    // The request's place in the engine's queue is freed first, so that a caller
                    // can submit again as soon as it sees the ending.
                    self.inbox.retire();
                    self.notify(id, Notice::Ended(ending.into()));
                    self.tasks.remove(id);
                    self.traced.remove(&id);
                    self.stalls.remove(id);
                }
                Order::Release(id) => {
                    if catch_unwind(AssertUnwindSafe(|| self.backend.release(id))).is_err() {
                        tracing::error!("the back end panicked while releasing {id}");
                    }
                }
            }
        }
    }

    fn launch(&mut self, step: Arc<Step>) {
        let read = if step.encoding.is_some() { StepKind::Encode } else { StepKind::Read };
        for piece in &step.pieces {
            let kind = if piece.decodes { StepKind::Decode } else { read };
            self.notify(piece.id, Notice::Launched(kind));
        }
        let (backend, id) = (self.backend.clone(), step.id);
        let call = contain(async move { backend.run(step).await });
        self.calls.push(call.map(move |result| Return::Fence(id, result)).boxed());
    }

    /// Gives a request's task a notice, and passes its replies on to the scheduler. A caller's
    /// command may name a request that has ended since, and so has no task.
    #[inline(always)]
    fn notify(&mut self, id: RequestId, notice: Notice) {
        let Some(task) = self.tasks.get_mut(id) else { return };
        let mut replies = task.notify(notice);
        if let Some(first) = replies.next() {
            let all: Vec<_> = std::iter::once(first).chain(replies).collect();
            self.pass_on(id, all);
        }
    }

    fn pass_on(&mut self, id: RequestId, replies: Vec<Reply>) {
        for reply in replies {
            match reply {
                Reply::Stall(output) => {
                    self.stalls.insert(id, output, self.scheduler.view().now());
                    self.scheduler.set_stalled(id, true);
                }
                Reply::Unstall => {
                    self.stalls.remove(id);
                    self.scheduler.set_stalled(id, false);
                }
                Reply::Guess(ids) => self.scheduler.guess(id, ids),
                Reply::Fail(failure) => {
                    tracing::error!("{id} has failed: {failure}");
                    self.scheduler.fail(id, failure);
                    // Ask for another round at once. The scheduler may already have decided in this
                    // one, and another request may want the failed request's slot.
                    self.wake = Some(self.scheduler.view().now());
                }
            }
        }
    }

    /// Closes the engine, and counts the requests that are left as failed. Their callers hear of
    /// that when the tasks are dropped.
    fn stop(&mut self) {
        let (unseen, ending) = (self.inbox.close(), Ending::Failed(Failure::Stopped));
        self.endings.count(&ending, self.tasks.len() + unseen.len());
        for span in unseen.iter().filter_map(|submission| submission.span.as_ref()) {
            span.end(&ending, Tokens::ZERO, Tokens::ZERO);
        }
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

/// Turns a back end's panic into [`Fault::Lost`], so that its requests fail and the host goes on.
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
        // A spurious poll decides nothing, so that the executor can't change the schedule.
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
