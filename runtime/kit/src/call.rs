//! One request of a workload, and what its caller does.

use std::time::Duration;

use derive_setters::Setters;
use laneway_core::{ReplyFormat, Request, TokenId, Tokens};

/// A request, when it is sent, and how its caller behaves. A workload is a list of these, in which
/// calls name each other by index.
///
/// ```
/// use std::time::Duration;
/// use laneway_testkit::{Call, Cue};
///
/// let workload = [
///     Call::sized(20, 100).with(|request| request.tenant("chat")),
///     Call::sized(8000, 1).on(0, Cue::Tokens(5)).cancel(Cue::Steps(2)),
///     Call::sized(10, 50).continuing(0, Duration::from_secs(3)),
/// ];
/// ```
#[derive(Clone, Debug, PartialEq, Setters)]
#[setters(generate = false, strip_option)]
#[must_use]
#[non_exhaustive]
pub struct Call {
    /// The request to submit. If `text` is set, only the length of the request's prompt matters.
    pub request: Request,
    /// How to make up the prompt's token ids. With `None`, the request's own ids are used.
    pub text: Option<Text>,
    /// Ends the answer after this many tokens, as a stop token would. Rules can't see this.
    pub stop_after: Option<Tokens>,
    /// When the request is sent.
    pub start: Start,
    /// For a chat's [next turn](Self::continuing): leaves the earlier answer out of the history,
    /// with this many tokens before it, as a chat template does when it rewrites that answer.
    #[setters(generate)]
    pub rewrites: Option<Tokens>,
    /// When the caller drops the request.
    #[setters(generate)]
    pub cancel: Option<Cue>,
    /// When the caller asks the read to yield.
    #[setters(generate)]
    pub yields: Option<Cue>,
    /// How the caller takes the tokens.
    #[setters(generate)]
    pub consumer: Consumer,
    /// How many more times the request is sent, each time when the previous one has finished.
    /// Repeats stop early once all the calls that don't repeat have ended, which makes a load
    /// that lasts as long as they do.
    #[setters(generate)]
    pub repeats: u32,
}

/// How a prompt's token ids are made up. By default the prompt shares no prefix with any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Text {
    /// Prompts with the same topic begin alike.
    pub topic: u32,
    /// How many ids at the start of the prompt are the same as in other prompts with this `topic`.
    /// The rest are the prompt's own.
    pub shared: Tokens,
}

/// When a call is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// This long after the engine was built.
    At(Duration),
    /// This long after the call with this index has ended.
    After(usize, Duration),
    /// This long after the call with this index has ended, as the next turn of its chat: that
    /// call's prompt and answer come before this one's prompt.
    Continuing(usize, Duration),
    /// When the call with this index reaches the given `Cue`, a point in its life, or when that
    /// call ends if it never reaches it.
    On(usize, Cue),
}

/// A point in a request's life, at which a caller can cancel, yield or send another request.
///
/// As in a real engine, a caller hears of a step only after the engine has decided on the next
/// step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cue {
    /// This long after the request was sent.
    After(Duration),
    /// When this many steps with rows of the request have reached their fences.
    Steps(u32),
    /// When this many of the request's tokens have been generated.
    Tokens(u32),
}

/// How a caller takes its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consumer {
    /// Takes each token as soon as it comes.
    Prompt,
    /// Waits this long after taking each token.
    Slow(Duration),
    /// Takes no token, and drops the request when nothing else is left to happen.
    Never,
}

impl Call {
    /// Sends `request` at the start, and takes its tokens as they come.
    pub fn new(request: Request) -> Self {
        let (start, consumer) = (Start::At(Duration::ZERO), Consumer::Prompt);
        let (text, stop_after, rewrites, cancel, yields) = Default::default();
        Self { request, text, stop_after, start, rewrites, cancel, yields, consumer, repeats: 0 }
    }

    /// Like [`new`](Self::new), with a made-up prompt of `prompt` tokens and an answer of `answer`
    /// tokens.
    pub fn sized(prompt: u32, answer: u32) -> Self {
        let request = Request::new(vec![0; prompt as usize]).max_tokens(Tokens(answer));
        Self { text: Some(Text::default()), ..Self::new(request) }
    }

    /// Changes the request, to give it a tenant or a picture, say.
    pub fn with(self, change: impl FnOnce(Request) -> Request) -> Self {
        Self { request: change(self.request), ..self }
    }

    /// Makes the prompt's first `tokens` ids the same as in every other call that shares `topic`.
    pub fn sharing(self, topic: u32, tokens: u32) -> Self {
        Self { text: Some(Text { topic, shared: Tokens(tokens) }), ..self }
    }

    /// Makes the answer end in a call of `tool`, as rules see once it has finished.
    pub fn calling(self, tool: &str) -> Self {
        self.with(|request| request.reply_format(ReplyFormat::calling(tool)))
    }

    /// Sends the request at `time`.
    pub fn at(self, time: Duration) -> Self {
        Self { start: Start::At(time), ..self }
    }

    /// Sends the request `think` after `call` has ended.
    pub fn after(self, call: usize, think: Duration) -> Self {
        Self { start: Start::After(call, think), ..self }
    }

    /// Makes the request the chat turn after `call`, whose prompt and answer come before its own
    /// prompt.
    pub fn continuing(self, call: usize, think: Duration) -> Self {
        Self { start: Start::Continuing(call, think), ..self }
    }

    /// Sends the request when `call` reaches `cue`, or when `call` ends if it never does.
    pub fn on(self, call: usize, cue: Cue) -> Self {
        Self { start: Start::On(call, cue), ..self }
    }

    /// Builds the request to submit. `nth` numbers it within the run, and seeds its made-up ids.
    pub(crate) fn compose(&self, nth: usize, vocabulary: u32) -> Request {
        let mut request =
            self.stop_after.into_iter().fold(self.request.clone(), Request::stop_after);
        let Some(Text { topic, shared }) = self.text else { return request };
        let shared = shared.get().min(request.prompt.len());
        let (shared, own) = request.prompt.split_at_mut(shared);
        // A topic's shared prefix gets an odd seed and a request's own ids an even one, so that the
        // two never have the same seed.
        make_up(shared, 2 * u64::from(topic) + 1, vocabulary);
        make_up(own, 2 * nth as u64, vocabulary);
        request
    }

    /// Puts the history of a chat at the start of `request`, which is this call's. The turn `before`
    /// it got `answer`.
    pub(crate) fn add_history(&self, request: &mut Request, before: &Request, answer: &[TokenId]) {
        let (kept, answer) = match self.rewrites {
            Some(tokens) => (before.prompt.len().saturating_sub(tokens.get()), &[][..]),
            None => (before.prompt.len(), answer),
        };
        let shift = Tokens::of(kept + answer.len());
        request.pictures.iter_mut().for_each(|picture| picture.at += shift);
        let pictures = before.pictures.iter().filter(|it| it.positions().end.get() <= kept);
        request.pictures.splice(..0, pictures.cloned());
        request.prompt.splice(..0, before.prompt[..kept].iter().chain(answer).copied());
    }
}

/// Fills `ids` from the seed `source`. The first id is the seed itself, modulo the vocabulary, so
/// that prompts with different seeds differ from their first id.
fn make_up(ids: &mut [TokenId], source: u64, vocabulary: u32) {
    let mut state = source;
    for id in ids {
        *id = ((state ^ (state >> 32)) % u64::from(vocabulary)) as TokenId;
        state = state.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}

impl Start {
    /// The index of the call that this start depends on.
    pub(crate) fn follows(mut self) -> Option<usize> {
        self.followed().copied()
    }

    /// Makes a chat's next turn a request of its own, which starts at the same time.
    pub(crate) fn detach(&mut self) {
        if let Self::Continuing(turn, think) = *self {
            *self = Self::After(turn, think);
        }
    }

    pub(crate) fn followed(&mut self) -> Option<&mut usize> {
        match self {
            Self::At(_) => None,
            Self::After(call, _) | Self::Continuing(call, _) | Self::On(call, _) => Some(call),
        }
    }
}
