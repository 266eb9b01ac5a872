//! Gathers the output of one choice, and writes it as an entry of a reply's `choices`.

use std::mem;

use laneway_core::Token;
use laneway_text::{CallDelta, Tokenizer};
use serde::Serialize;
use serde_json::{Value, json};

use super::logprobs::{Logprobs, Offset};
use super::scores::PromptLogprobs;
use super::{Api, Format, echo};
use crate::choices::{ChoiceDelta, Stop};

/// The output of one choice that has not been written to the reply yet.
#[derive(Default)]
pub(super) struct Pending {
    pub text: String,
    reasoning: String,
    calls: Vec<CallDelta>,
    tokens: Vec<Token>,
    /// The tokens of the prompt, if it is scored.
    scores: Vec<Token>,
    /// The index of the prompt whose text has been put before the answer's, once it has.
    pub echoed: Option<usize>,
    /// How many bytes of that text belong to the tokens that have been written, once any have.
    covered: Option<usize>,
    stop: Option<Stop>,
    /// Whether any of this choice has been written. Only its first delta has a `role`.
    has_begun: bool,
    offset: Offset,
}

#[derive(Serialize)]
pub(super) struct Choice<'a> {
    index: usize,
    #[serde(flatten)]
    content: Content,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_logprobs: Option<PromptLogprobs<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    Text(String),
    Message(Value),
    Delta(Value),
}

impl Pending {
    pub fn add(&mut self, delta: ChoiceDelta, format: Format) {
        self.scores.extend(delta.scores);
        self.text += &delta.text;
        self.reasoning.extend(format.reasoning.then_some(delta.reasoning));
        for call in delta.calls {
            match self.calls.last_mut() {
                Some(last) if last.index == call.index => last.arguments += &call.arguments,
                _ => self.calls.push(call),
            }
        }
        self.tokens.extend(delta.token.filter(|_| format.logprobs.is_some()));
        self.stop = delta.stop;
    }

    /// Takes what is pending, as the choice at `index`. `echo` is the prompt, if it is repeated.
    pub fn write<'a>(
        &mut self,
        index: usize,
        format: Format,
        tokenizer: &'a Tokenizer,
        echo: Option<&str>,
    ) -> Choice<'a> {
        let content = match (format.api, format.stream) {
            (Api::Text, _) => Content::Text(mem::take(&mut self.text)),
            (Api::Chat, false) => Content::Message(self.message(false)),
            (Api::Chat, true) => Content::Delta(self.message(true)),
        };
        let (scores, tokens) = (mem::take(&mut self.scores), mem::take(&mut self.tokens));
        let by_id = |alternatives| PromptLogprobs::new(tokenizer, &scores, alternatives);
        let prompt_logprobs = format.about_prompt.prompt_logprobs.map(by_id);
        let logprobs = format.logprobs.map(|alternatives| match format.api {
            Api::Chat => Logprobs::chat(tokenizer, &tokens),
            Api::Text => {
                let mut prompt = if echo.is_some() { scores } else { Vec::new() };
                prompt.iter_mut().for_each(|token| token.top.truncate(alternatives as usize));
                self.text_logprobs(tokenizer, (prompt, echo.unwrap_or_default()), tokens)
            }
        });
        let finish_reason = self.stop.as_ref().map(Stop::finish_reason);
        Choice { index, content, logprobs, finish_reason, prompt_logprobs }
    }

    /// The log-probabilities of the next tokens of an echoed `prompt`, whose whole text is `echo`, and
    /// then of the `answer`.
    fn text_logprobs<'a>(
        &mut self,
        tokenizer: &'a Tokenizer,
        (mut prompt, echo): (Vec<Token>, &str),
        answer: Vec<Token>,
    ) -> Logprobs<'a> {
        let opens_prompt = self.covered.is_none() && !prompt.is_empty();
        let (mut rest, mut offsets) = (&echo.as_bytes()[self.covered.unwrap_or(0)..], Vec::new());
        for token in &prompt {
            let own = rest.split_off(..echo::covered_by(tokenizer, token.id, rest));
            offsets.push(self.offset.pass(own.unwrap_or_default()));
        }
        for token in &answer {
            self.offset.pass(mem::take(&mut rest));
            offsets.push(self.offset.pass(tokenizer.bytes(token.id)));
        }
        self.covered = Some(echo.len() - rest.len());
        prompt.extend(answer);
        Logprobs::text(tokenizer, &prompt, offsets, opens_prompt)
    }

    /// Takes what is pending, as a whole message or as a stream's delta.
    fn message(&mut self, is_delta: bool) -> Value {
        let mut message = json!({});
        if !mem::replace(&mut self.has_begun, true) {
            message["role"] = "assistant".into();
        }
        let has_content = is_delta || !self.text.is_empty() || self.calls.is_empty();
        message["content"] = has_content.then(|| mem::take(&mut self.text)).into();
        if !is_delta {
            message["refusal"] = Value::Null;
        }
        if !self.reasoning.is_empty() {
            // Some clients know the one name, and some the other.
            message["reasoning_content"] = self.reasoning.clone().into();
            message["reasoning"] = mem::take(&mut self.reasoning).into();
        }
        if !self.calls.is_empty() {
            message["tool_calls"] =
                self.calls.drain(..).map(|it| call_json(it, is_delta)).collect();
        }
        message
    }
}

fn call_json(CallDelta { index, id, name, arguments, .. }: CallDelta, is_delta: bool) -> Value {
    let mut call = match id {
        Some(id) => json!({"id": id, "type": "function", "function": {"name": name}}),
        None => json!({}),
    };
    call["function"]["arguments"] = arguments.into();
    if is_delta {
        call["index"] = index.into();
    }
    call
}
