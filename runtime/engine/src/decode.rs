//! The caller's side of an answer being decoded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::stream::{FusedStream, Stream, TryStreamExt};
use laneway_core::{Finish, RequestId, Token, Tokens};

use crate::Error;
use crate::inbox::Command;
use crate::output::Receiver;

/// An answer's tokens. An error, if there is one, comes last.
///
/// If the caller stops taking tokens, this request stalls and all others go on. Dropping the stream
/// cancels the request.
#[derive(Debug)]
#[must_use = "dropping a decode cancels its request"]
pub struct Decode {
    receiver: Receiver,
    scores: Vec<Token>,
    finish: Option<Finish>,
    is_over: bool,
}

impl Decode {
    pub(crate) fn new(receiver: Receiver) -> Self {
        Self { scores: receiver.take_scores(), receiver, finish: None, is_over: false }
    }

    /// The request's id, as it appears in events.
    pub fn id(&self) -> RequestId {
        self.receiver.0.id
    }

    /// How much of the prompt the prefix cache supplied.
    pub fn cached(&self) -> Tokens {
        self.receiver.0.progress().cached
    }

    /// The prompt's tokens with their log-probabilities, in order, from the first that was
    /// [scored](laneway_core::Request::score_prompt) to the last. Empty if none was.
    pub fn prompt_logprobs(&self) -> &[Token] {
        &self.scores
    }

    /// Why the answer is complete, once the stream has ended without an error.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// Lets the answer run to its end, and throws away the tokens that have not been taken. The caller
    /// isn't woken for each of them, so this is cheaper than reading the stream to its end.
    pub async fn skip_rest(mut self) -> Result<(), Error> {
        self.receiver.discard_tokens();
        while self.try_next().await?.is_some() {}
        Ok(())
    }

    /// Ends the answer here, and counts the request as finished instead of cancelled. Call this on
    /// seeing a stop string.
    pub fn stop(&mut self) {
        if !self.is_over {
            self.receiver.end(Command::Stop);
            (self.finish, self.is_over) = (Some(Finish::Stop), true);
        }
    }
}

impl Stream for Decode {
    type Item = Result<Token, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_over {
            return Poll::Ready(None);
        }
        Poll::Ready(match ready!(self.receiver.poll_next(cx)) {
            Ok(token) => Some(Ok(token)),
            Err(ending) => {
                (self.finish, self.is_over) = (ending.as_ref().ok().copied(), true);
                ending.err().map(Err)
            }
        })
    }
}

impl FusedStream for Decode {
    fn is_terminated(&self) -> bool {
        self.is_over
    }
}
