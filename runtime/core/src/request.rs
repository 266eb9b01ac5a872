//! What a caller asks for, and the tokens that come back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::{
    Constraint, Failure, Picture, ReplyFormat, Sampling, Scoring, SharedConstraint, TokenId, Tokens,
};

/// A prompt, how to answer it, and what policies may know about it.
///
/// ```
/// use laneway_core::{Request, Tokens};
///
/// let request = Request::new([1, 15, 204]).max_tokens(Tokens(64)).tenant("acme").priority(1);
/// assert_eq!(request.prompt_len(), Tokens(3));
/// ```
#[derive(Clone, Debug, Default, PartialEq, derive_setters::Setters)]
#[non_exhaustive]
#[setters(strip_option)]
pub struct Request {
    /// The prompt's token ids, with a placeholder at each row of a picture.
    #[setters(skip)]
    pub prompt: Vec<TokenId>,
    /// The prompt's pictures, in order and without overlap.
    #[setters(skip)]
    pub pictures: Vec<Picture>,
    /// The longest answer. An answer also ends when it fills the context or the KV pool.
    pub max_tokens: Option<Tokens>,
    /// Tokens that end the answer. The stop token itself is delivered.
    #[setters(into)]
    pub stop_tokens: Vec<TokenId>,
    /// How the answer is divided into text, reasoning and tool calls. It is set if the prompt asks
    /// for the assistant's turn in a chat.
    pub reply_format: Option<ReplyFormat>,
    /// Limits the tokens that the answer may have. It applies before [`Sampling::hook`].
    #[setters(skip)]
    pub constraint: Option<SharedConstraint>,
    /// How each token is chosen.
    pub sampling: Sampling,
    /// Which of the prompt's own tokens get log-probabilities, if any do.
    #[setters(skip)]
    pub scoring: Option<Scoring>,
    /// Higher is more urgent. The default is 0.
    pub priority: i32,
    /// Whom the request is served for. It shares cached pages only with requests of the same
    /// tenant, or with those that also have none, unless [`Settings::share_cache`] is on.
    ///
    /// [`Settings::share_cache`]: crate::Settings#structfield.share_cache
    #[setters(into)]
    pub tenant: Option<Arc<str>>,
    /// How soon after arrival the caller would like the first token.
    pub first_token_target: Option<Duration>,
    /// How soon after each token the caller would like the next.
    pub per_token_target: Option<Duration>,
    /// The request fails if it has not ended this long after arrival.
    pub timeout: Option<Duration>,
    /// The request fails if its stream has stalled, and its caller then takes no token for this
    /// long. If unset, a stalled request fails only after a minute, and only once the engine has
    /// had to turn another request away.
    pub stall_timeout: Option<Duration>,
    /// How long the request had already waited when it was submitted. Its timeout, its targets and
    /// the engine's metrics count from that earlier time.
    #[setters(skip)]
    pub waited: Duration,
    /// Ties the turns of one conversation together, among requests of the same tenant and salt.
    #[setters(into)]
    pub conversation: Option<Arc<str>>,
    /// Anything else that a policy should know.
    #[setters(skip)]
    pub labels: BTreeMap<Arc<str>, Arc<str>>,
    /// Which variant of the model answers, such as an adapter. Variants share no cached pages.
    #[setters(into)]
    pub variant: Option<Arc<str>>,
    /// Divides a tenant's cache further: only requests with the same salt share cached pages.
    #[setters(into)]
    pub cache_salt: Option<Arc<str>>,
    /// The length at which the answer stops. It is private so that no policy can know it in
    /// advance.
    #[setters(skip)]
    pub(crate) stop_after: Option<Tokens>,
}

impl Request {
    /// A request for a greedy answer to `prompt`.
    pub fn new(prompt: impl Into<Vec<TokenId>>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }

    /// Ends the answer after this many tokens, as a stop token would. The test kit uses it to fix
    /// an answer's length without showing it to rules, which can see `max_tokens`.
    #[doc(hidden)]
    #[must_use]
    pub fn stop_after(self, tokens: Tokens) -> Self {
        Self { stop_after: Some(tokens), ..self }
    }

    /// Limits the answer to the tokens that `constraint` allows, in place of any earlier constraint.
    #[must_use]
    pub fn constraint(self, constraint: impl Constraint) -> Self {
        Self { constraint: Some(SharedConstraint::new(Box::new(constraint))), ..self }
    }

    /// Adds a picture after those already added.
    #[must_use]
    pub fn picture(mut self, picture: Picture) -> Self {
        self.pictures.push(picture);
        self
    }

    /// Sets one label.
    #[must_use]
    pub fn label(mut self, name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// The prompt's length, pictures' rows included.
    pub fn prompt_len(&self) -> Tokens {
        Tokens::of(self.prompt.len())
    }
}

/// The token that a back end drew from one row, or a failure that affects only that row's request.
pub type Sampled = Result<Token, Failure>;

/// One token of an answer, or of a prompt that was [scored](Request::score_prompt).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// The token that was chosen.
    pub id: TokenId,
    /// The token's log-probability under the model and the hook, before temperature, penalties and
    /// filters.
    pub logprob: f32,
    /// The [`Sampling::top_logprobs`] likeliest tokens with their log-probabilities, likeliest
    /// first.
    pub top: Vec<(TokenId, f32)>,
}

impl Token {
    /// A token whose `top` list is empty.
    pub fn new(id: TokenId, logprob: f32) -> Self {
        Self { id, logprob, top: Vec::new() }
    }
}
