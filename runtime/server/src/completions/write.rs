//! Writes the replies of both completion routes.

use std::ops::Range;
use std::sync::Arc;

use axum::response::sse::Event;
use laneway_core::Bytes;
use laneway_text::Tokenizer;
use serde::Serialize;
use serde_json::{Value, json};

use super::choice::{Choice, Pending};
use super::echo::Echo;
use super::scores::PromptLogprobs;
use super::{Api, Format};
use crate::choices::ChoiceDelta;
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
        self.changed = Some(delta.index);
        pending.add(delta, self.format);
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

fn usage_json(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    })
}
