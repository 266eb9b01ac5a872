//! Writes the replies of both completion routes.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use axum::response::sse::Event;
use laneway_core::{Bytes, Token};
use laneway_text::{CallDelta, Tokenizer};
use serde::Serialize;
use serde_json::{Value, json};

use super::echo::{self, Echo};
use super::logprobs::{Logprobs, Offset};
use super::scores::PromptLogprobs;
use super::{Api, Format};
use crate::choices::{ChoiceDelta, Stop};
use crate::parse::Input;
use crate::reply::{Events, Usage, Writer, escaped_size, new_id, text_size, unix_time};
use crate::{ApiError, Server, limits};

pub(super) struct CompletionWriter {
    id: String,
    created: u64,
    model: Arc<str>,
    tokenizer: Tokenizer,
    format: Format,
    /// Each of the prompts, if the reply repeats them.
    echoes: Vec<Echo>,
    pending: Vec<Pending>,
    /// The choice that has had a delta since the last event.
    changed: Option<usize>,
}

/// The output of one choice that has not been written to the reply yet.
#[derive(Default)]
struct Pending {
    text: String,
    reasoning: String,
    calls: Vec<CallDelta>,
    tokens: Vec<Token>,
    /// The tokens of the prompt, if it is scored.
    scores: Vec<Token>,
    /// The index of the prompt whose text has been put before the answer's, once it has.
    echoed: Option<usize>,
    /// How many bytes of that text belong to the tokens that have been written, once any have.
    covered: Option<usize>,
    stop: Option<Stop>,
    /// Whether any of this choice has been written. Only its first delta has a `role`.
    has_begun: bool,
    offset: Offset,
}

#[derive(Serialize)]
struct Completion<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    choices: Vec<Choice<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Option<Value>>,
    /// A chat has one prompt, so its scores are here and not in each choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_logprobs: Option<PromptLogprobs<'a>>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    #[serde(flatten)]
    content: Content,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_logprobs: Option<PromptLogprobs<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    Text(String),
    Message(Value),
    Delta(Value),
}

impl CompletionWriter {
    pub fn new(server: &Server, format: Format, input: &Input) -> Self {
        let echoed = match input {
            Input::Prompts(prompts, _) if format.about_prompt.echo => &prompts[..],
            _ => &[],
        };
        Self {
            echoes: echoed.iter().map(|it| Echo::new(it, server.engine.tokenizer())).collect(),
            id: new_id(if format.api == Api::Chat { "chatcmpl-" } else { "cmpl-" }),
            created: unix_time(),
            model: server.model.clone(),
            tokenizer: server.engine.tokenizer().clone(),
            format,
            pending: Vec::new(),
            changed: None,
        }
    }

    /// Takes the pending output of `choices`, and builds the completion object for it.
    fn write(&mut self, choices: Range<usize>, usage: Option<&Usage>) -> Completion<'_> {
        let Self { id, created, model, tokenizer, format, echoes, pending, .. } = self;
        let object = match (format.api, format.stream) {
            (Api::Text, _) => "text_completion",
            (Api::Chat, false) => "chat.completion",
            (Api::Chat, true) => "chat.completion.chunk",
        };
        let write = |index: usize| {
            let echo = pending[index].echoed.map(|prompt| echoes[prompt].text(tokenizer));
            pending[index].write(index, *format, tokenizer, echo)
        };
        let mut choices: Vec<_> = choices.map(write).collect();
        let of_chat = choices.iter_mut().filter(|_| format.api == Api::Chat);
        let prompt_logprobs = of_chat.fold(None, |all, it| all.or(it.prompt_logprobs.take()));
        // If usage will come in a last event, OpenAI's format has `"usage": null` in the earlier
        // ones.
        let usage = (usage.is_some() || format.last_usage).then(|| usage.map(usage_json));
        Completion { id, object, created: *created, model, choices, usage, prompt_logprobs }
    }
}

impl Writer for CompletionWriter {
    fn id(&self) -> &str {
        &self.id
    }

    fn memory(&self) -> Bytes {
        self.echoes.iter().map(Echo::memory).sum()
    }

    fn keeps_answer(&self) -> bool {
        false
    }

    fn size_of(&self, delta: &ChoiceDelta) -> usize {
        let token = delta.token.as_ref().filter(|_| self.format.logprobs.is_some());
        // The prompt's scores are written twice if they are asked for in both ways.
        let again =
            self.format.about_prompt.echo && self.format.about_prompt.prompt_logprobs.is_some();
        let tokens =
            token.into_iter().chain(&delta.scores).chain(delta.scores.iter().filter(|_| again));
        let logprobs: usize = tokens.map(|it| (1 + it.top.len()) * limits::LOGPROB).sum();
        let is_first = self.pending.get(delta.index).is_none_or(|it| it.echoed.is_none());
        let echo = self.echoes.get(delta.prompt).filter(|_| is_first).map_or(0, |echo| echo.size);
        // The reasoning is written twice.
        text_size(delta) + escaped_size(&delta.reasoning) + logprobs + echo
    }

    fn add(&mut self, delta: ChoiceDelta) {
        self.pending.resize_with(self.pending.len().max(delta.index + 1), Pending::default);
        let pending = &mut self.pending[delta.index];
        if let Some(echo) = self.echoes.get_mut(delta.prompt)
            && pending.echoed.replace(delta.prompt).is_none()
        {
            pending.text += echo.text(&self.tokenizer);
        }
        pending.scores.extend(delta.scores);
        pending.text += &delta.text;
        pending.reasoning.extend(self.format.reasoning.then_some(delta.reasoning));
        for call in delta.calls {
            match pending.calls.last_mut() {
                Some(last) if last.index == call.index => last.arguments += &call.arguments,
                _ => pending.calls.push(call),
            }
        }
        pending.tokens.extend(delta.token.filter(|_| self.format.logprobs.is_some()));
        (pending.stop, self.changed) = (delta.stop, Some(delta.index));
    }

    fn whole(&mut self, usage: &Usage) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.write(0..self.pending.len(), Some(usage)))
    }

    fn events(&mut self, usage: &Usage) -> Events {
        let Some(index) = self.changed.take() else { return Events::new() };
        let usage = self.format.running_usage.then_some(usage);
        vec![Event::default().json_data(self.write(index..index + 1, usage))]
    }

    fn last_events(&mut self, usage: &Usage, failure: Option<ApiError>) -> Events {
        let event = Event::default();
        let last = match failure {
            Some(error) => Some(event.json_data(error.to_json())),
            None => self.format.last_usage.then(|| event.json_data(self.write(0..0, Some(usage)))),
        };
        last.into_iter().chain([Ok(Event::default().data("[DONE]"))]).collect()
    }
}

impl Pending {
    fn write<'a>(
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

fn usage_json(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    })
}
