//! One request's life, as the futures that the driver polls: [`read`] and then [`decode`].
//!
//! The scheduler makes every decision, and the task hears of each as a [`Notice`]. The task owns
//! what concerns its request alone: the progress and tokens that the caller sees, backpressure,
//! guesses and the span. Stop tokens and length limits are tested at the scheduler's fence, because
//! the same decision hands the request's memory on.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use laneway_core::{Change, Ending, Failure};

use crate::guess::Guesses;
use crate::notice::{self, Notice, Outcome, Replies, Reply, Run, StepKind};
use crate::output::Sender;
use crate::span::RequestSpan;

/// Why a task leaves [`read`] or [`decode`].
enum Interruption {
    /// The request has lost its slot and its pages, and must be read again.
    Preempted,
    Ended(Box<Ending>),
    /// The task got a notice that makes no sense at this point of its life, which is a bug.
    Unexpected(Box<Failure>),
}

/// Reads and decodes until the request ends, and starts again from the read after each preemption.
async fn serve(mut request: Live) {
    let ending = loop {
        let Err(interruption) = match read(&mut request).await {
            Ok(first) => decode(&mut request, first).await,
            Err(interruption) => Err(interruption),
        };
        match interruption {
            Interruption::Preempted => {}
            Interruption::Ended(ending) => break *ending,
            Interruption::Unexpected(failure) => break request.fail(*failure).await,
        }
    };
    request.end_span(&ending);
    request.sender.end(ending);
}

/// Waits for admission, and reads the prompt up to its first token. After a preemption, the answer
/// so far is read too, and the token is the next one.
async fn read(request: &mut Live) -> Result<Run, Interruption> {
    match request.next().await? {
        Notice::Moved(Change::Admitted) => {}
        other => return Err(unexpected(&other, "admission")),
    }
    loop {
        match request.next().await? {
            // A picture's tile is encoded just before the first chunk that needs its rows.
            Notice::Launched(StepKind::Encode | StepKind::Read) => {
                let Outcome { cached, read, scores, run } = fence(request).await?;
                request.sender.add_scores(scores);
                request.sender.set_progress(cached, read);
                if let Some(first) = run {
                    return Ok(first);
                }
            }
            Notice::Moved(Change::GaveWay) => give_way(request).await?,
            other => displaced(request, other, "a step of its read").await?,
        }
    }
}

/// Hands each run of tokens to the caller, and waits for the decode step that gives the next.
async fn decode(request: &mut Live, first: Run) -> Result<Infallible, Interruption> {
    let mut has_space = request.hand_over(first);
    loop {
        if !has_space {
            wait_for_caller(request).await?;
        }
        request.offer_guesses();
        loop {
            match request.next().await? {
                Notice::Launched(StepKind::Decode) => break,
                other => displaced(request, other, "a decode step").await?,
            }
        }
        has_space = match request.next().await? {
            Notice::Token(token) => {
                request.hand_over(Run { accepted: Vec::new(), last: token.token() })
            }
            Notice::Fenced(outcome) => match outcome.run {
                Some(run) => request.hand_over(run),
                None => return Err(unexpected(&outcome, "a token")),
            },
            other => return Err(unexpected(&other, "its step's fence")),
        };
    }
}

/// Waits until the step that the request is in has finished.
async fn fence(request: &mut Live) -> Result<Outcome, Interruption> {
    match request.next().await? {
        Notice::Fenced(outcome) => Ok(*outcome),
        other => Err(unexpected(&other, "its step's fence")),
    }
}

/// Lets other prompts have the read lane, until this read resumes where it stopped.
async fn give_way(request: &mut Live) -> Result<(), Interruption> {
    loop {
        match request.next().await? {
            Notice::Moved(Change::Resumed) => return Ok(()),
            Notice::Moved(Change::GaveWay) => {}
            other => displaced(request, other, "its read to resume").await?,
        }
    }
}

/// Keeps the request out of every step until its caller has taken some tokens. A stalled request
/// may lose its slot or its pages meanwhile, and queues for them again only afterwards.
async fn wait_for_caller(request: &mut Live) -> Result<(), Interruption> {
    request.replies.send(Reply::Stall(request.sender.output().clone()));
    let mut loss = None;
    loop {
        match request.next().await? {
            Notice::Drained => break,
            Notice::Moved(change @ (Change::Parked | Change::Preempted)) => loss = Some(change),
            other => return Err(unexpected(&other, "its caller")),
        }
    }
    request.replies.send(Reply::Unstall);
    match loss {
        Some(change) => displaced(request, Notice::Moved(change), "its caller").await,
        None => Ok(()),
    }
}

/// Deals with a `notice` that came in place of the `awaited` one. A parked request waits here for
/// another slot, and then goes on where it was.
async fn displaced(request: &mut Live, notice: Notice, awaited: &str) -> Result<(), Interruption> {
    match notice {
        Notice::Moved(Change::Parked) => {}
        Notice::Moved(Change::Preempted) => return Err(Interruption::Preempted),
        other => return Err(unexpected(&other, awaited)),
    }
    match request.next().await? {
        Notice::Moved(Change::Admitted) => Ok(()),
        Notice::Moved(Change::Preempted) => Err(Interruption::Preempted),
        other => Err(unexpected(&other, "a slot after being parked")),
    }
}

#[cold]
fn unexpected(notice: &dyn std::fmt::Debug, awaited: &str) -> Interruption {
    let message = format!("the request was waiting for {awaited}, but was told {notice:?}");
    Interruption::Unexpected(Box::new(Failure::Internal(message.into())))
}

/// The state that a live request's task owns.
struct Live {
    replies: Arc<Replies>,
    sender: Sender,
    span: Option<Box<RequestSpan>>,
    guesses: Option<Box<Guesses>>,
}

impl Live {
    /// Waits for the next notice, and fails if the request ends first.
    fn next(&mut self) -> Next<'_> {
        Next(self)
    }

    /// Gives the caller and the guesser a run of tokens. Returns whether the buffer has space for more.
    #[inline(always)]
    fn hand_over(&mut self, run: Run) -> bool {
        if let Some(guesses) = &mut self.guesses {
            guesses.extend_answer(run.ids());
        }
        self.sender.push(run)
    }

    /// Sends the scheduler guesses for the next decode step. The guesses, plus the one token that a
    /// step always draws, must fit in the output buffer's free space.
    #[inline]
    fn offer_guesses(&mut self) {
        let space = || self.sender.space().saturating_sub(1);
        if let Some(ids) = self.guesses.as_mut().and_then(|guesses| guesses.next(space())) {
            self.replies.send(Reply::Guess(ids));
        }
    }

    /// Has the scheduler end the request and free its memory. The caller gets `failure` even if the
    /// scheduler had finished the request already, because tokens may have been lost.
    async fn fail(&mut self, failure: Failure) -> Ending {
        self.replies.send(Reply::Fail(failure.clone()));
        while self.next().await.is_ok() {}
        Ending::Failed(failure)
    }

    fn end_span(&mut self, ending: &Ending) {
        if let Some(span) = self.span.take() {
            span.end(ending, self.sender.output().progress().cached, self.sender.sent());
        }
    }
}

/// The future of [`Live::next`].
struct Next<'a>(&'a mut Live);

impl Future for Next<'_> {
    type Output = Result<Notice, Interruption>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        match notice::take() {
            None => Poll::Pending,
            Some(Notice::Waiting(wait)) => {
                if let Some(span) = &mut self.0.span {
                    span.set_wait(*wait);
                }
                Poll::Pending
            }
            Some(Notice::Ended(ending)) => Poll::Ready(Err(Interruption::Ended(ending))),
            Some(notice) => Poll::Ready(Ok(notice)),
        }
    }
}

impl Drop for Live {
    /// A span that is still open here belongs to a request whose driver has been dropped.
    fn drop(&mut self) {
        self.end_span(&Ending::Failed(Failure::Stopped));
    }
}

/// The driver's handle to one request's futures.
pub(crate) struct Task {
    future: BoxFuture<'static, ()>,
    replies: Arc<Replies>,
}

impl Task {
    pub(crate) fn new(
        sender: Sender,
        span: Option<Box<RequestSpan>>,
        guesses: Option<Box<Guesses>>,
    ) -> Self {
        let replies = Arc::<Replies>::default();
        let request = Live { replies: replies.clone(), sender, span, guesses };
        let mut task = Self { future: Box::pin(serve(request)), replies };
        task.run();
        task
    }

    /// Runs the task until it waits for the next notice, and returns its replies. The task finishes
    /// on [`Notice::Ended`], and must get no notice after that.
    #[inline(always)]
    pub(crate) fn notify(&mut self, notice: Notice) -> impl Iterator<Item = Reply> {
        notice::post(notice);
        self.run();
        std::iter::from_fn(|| self.replies.take())
    }

    fn run(&mut self) {
        let _ = self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    }
}

#[cfg(test)]
mod tests;
