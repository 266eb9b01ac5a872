//! The two ways to ask for a prompt's log-probabilities: OpenAI's `echo` with `logprobs`, and vLLM's
//! `prompt_logprobs`.

use std::borrow::Cow;

use laneway_core::{Token, TokenId};
use laneway_text::Tokenizer;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Api;
use super::logprobs::IMPOSSIBLE;
use super::read::Alternatives;
use crate::parse::Fields;
use crate::parse::values::whole;

/// What a caller wants to be told about its own prompt.
#[derive(Clone, Copy, Debug)]
pub(super) struct AboutPrompt {
    pub echo: bool,
    /// How many alternatives `prompt_logprobs` has for each token, if it is wanted.
    pub prompt_logprobs: Option<u32>,
}

impl AboutPrompt {
    pub fn take(api: Api, fields: &mut Fields) -> Self {
        if api == Api::Chat {
            fields.only_off("echo", &[json!(false)]);
        }
        let prompt_logprobs = fields.take::<Alternatives>("prompt_logprobs").map(|count| count.0);
        if prompt_logprobs.is_some() && fields.peek("stream").is_some_and(|it| *it == true) {
            fields.reject("prompt_logprobs", "can't be streamed: use `echo` with `logprobs`");
        }
        Self { echo: fields.flag("echo"), prompt_logprobs }
    }

    /// Whether the body asks for no answer, which it may do only if it asks about its prompt. If so,
    /// this takes the fields that limit the answer.
    pub fn take_no_answer(self, fields: &mut Fields) -> bool {
        let names = ["max_completion_tokens", "max_tokens"];
        let most = names.iter().find_map(|name| fields.peek(name)).and_then(whole);
        let is_none = most == Some(0) && (self.echo || self.prompt_logprobs.is_some());
        fields.ignore(if is_none { &names } else { &[] });
        is_none
    }

    /// How many alternatives the prompt is to be scored with, if at all. `logprobs` is how many the
    /// answer's tokens get.
    pub fn alternatives(self, logprobs: Option<u32>) -> Option<u32> {
        self.prompt_logprobs.max(logprobs.filter(|_| self.echo))
    }
}

/// vLLM's `prompt_logprobs`: null for the first token, and then for each token an object from token
/// ids to what is known of them.
#[derive(Serialize)]
pub(super) struct PromptLogprobs<'a>(Vec<Option<ById<'a>>>);

struct ById<'a>(Vec<(TokenId, Candidate<'a>)>);

#[derive(Serialize)]
struct Candidate<'a> {
    logprob: f32,
    /// 1 for the likeliest token. It is known only for the alternatives.
    rank: Option<usize>,
    decoded_token: Cow<'a, str>,
}

impl<'a> PromptLogprobs<'a> {
    /// `prompt` is the whole prompt. Its own token comes first in each object, and then those of its
    /// first `alternatives` that differ from it.
    pub fn new(tokenizer: &'a Tokenizer, prompt: &[Token], alternatives: u32) -> Self {
        let by_id = |token: &Token| {
            let top = &token.top[..token.top.len().min(alternatives as usize)];
            let candidate = |(id, logprob): (TokenId, f32)| {
                let rank = top.iter().position(|other| other.0 == id).map(|index| index + 1);
                let decoded_token = match tokenizer.spelling(id) {
                    Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
                    Cow::Owned(name) => String::from_utf8_lossy(&name).into_owned().into(),
                };
                (id, Candidate { logprob: logprob.max(IMPOSSIBLE), rank, decoded_token })
            };
            let others = top.iter().copied().filter(|other| other.0 != token.id);
            let mut all = Vec::with_capacity(1 + top.len());
            all.extend([(token.id, token.logprob)].into_iter().chain(others).map(candidate));
            ById(all)
        };
        Self(prompt.iter().enumerate().map(|(at, it)| (at > 0).then(|| by_id(it))).collect())
    }
}

impl Serialize for ById<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(id, candidate)| (id, candidate)))
    }
}
