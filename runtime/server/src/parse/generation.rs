//! Reads the request fields that control how tokens are chosen and when the answer stops.

use std::sync::Arc;

use laneway_core::{Bytes, Request, Sampling, TokenId, Tokens};
use laneway_text::{Answer, TextEngine};
use serde_json::Value;

use super::values::{Field, items, must_be, token_ids};
use super::{Fields, sampling};
use crate::{ApiError, limits};

/// A request's stop strings. They are ignored within the answer's first `min_tokens` tokens.
pub(crate) struct Stops {
    strings: Vec<Arc<str>>,
    min_tokens: Tokens,
}

impl Stops {
    pub fn apply(&self, answer: Answer) -> Answer {
        answer.stop_at(self.strings.iter().map(|stop| &**stop)).ignore_stops_for(self.min_tokens)
    }
}

pub(crate) struct Generation {
    /// The number of choices per prompt.
    pub choices: u32,
    pub stops: Stops,
    pub sampling: Sampling,
    pub max_tokens: Option<Tokens>,
    /// How many alternatives each token of the prompt is scored with, if it is scored.
    pub prompt_alternatives: Option<u32>,
    biases: Arc<[(TokenId, f32)]>,
    stop_tokens: Vec<TokenId>,
    ignore_eos: bool,
}

impl Generation {
    /// Reads the fields that all protocols share, for one choice with no log-probabilities. The
    /// protocols differ in what they call the longest answer, which is read by the caller, and the
    /// stop strings, which are in the field `stop`. With a `max_tokens` of 0, the prompt is only read.
    pub fn take(
        fields: &mut Fields,
        engine: &TextEngine,
        max_tokens: Option<Tokens>,
        stop: &str,
    ) -> Self {
        let min_tokens = fields.take("min_tokens").unwrap_or_default();
        if max_tokens.is_some_and(|most| min_tokens > most) {
            fields.reject("min_tokens", "must be at most `max_tokens`");
        }
        let strings = fields.take_with(stop, read_stops).unwrap_or_default();
        Self {
            choices: 1,
            stops: Stops { strings, min_tokens },
            sampling: sampling::take(fields, engine.sampling()),
            max_tokens,
            prompt_alternatives: None,
            biases: take_biases(fields),
            stop_tokens: fields.take_with("stop_token_ids", read_stop_tokens).unwrap_or_default(),
            ignore_eos: fields.flag("ignore_eos"),
        }
    }

    /// Copies the stop tokens, sampling and `max_tokens` into `request`, after checking that all
    /// token ids are in the vocabulary.
    pub fn apply(&self, mut request: Request, engine: &TextEngine) -> Result<Request, ApiError> {
        let vocabulary = engine.engine().capabilities().vocabulary;
        check_ids("stop_token_ids", self.stop_tokens.iter().copied(), vocabulary)?;
        check_ids("logit_bias", self.biases.iter().map(|&(id, _)| id), vocabulary)?;
        // A budget forces the tokens that close the reasoning, and `min_tokens` could rule them out.
        if request.constraint.is_some() && self.has_minimum() && !self.stop_tokens.is_empty() {
            let fault = "can't be used with `min_tokens` if reasoning is limited or switched off";
            return Err(ApiError::unsupported("stop_token_ids", fault));
        }
        if self.ignore_eos {
            request.stop_tokens.clear();
        }
        request.stop_tokens.extend(&self.stop_tokens);
        request.sampling = self.sampling(&request.stop_tokens);
        request.max_tokens = self.max_tokens;
        let end = request.prompt_len();
        Ok(match self.prompt_alternatives {
            Some(alternatives) => request.score_prompt(alternatives),
            // The engine takes `max_tokens: 0` only in a request that scores, so this scores nothing.
            None if self.max_tokens == Some(Tokens::ZERO) => request.score_prompt_from(end, 0),
            None => request,
        })
    }

    /// Refuses the fields that keep an answer from ending. Once an answer has completed its
    /// grammar, the end token is the only one that it may have.
    pub fn check_may_end(&self) -> Result<(), ApiError> {
        let fault = "can't be used with a format or constrained tool calls";
        let uses = [("ignore_eos", self.ignore_eos), ("min_tokens", self.has_minimum())];
        let used = uses.into_iter().filter(|&(_, is_used)| is_used);
        ApiError::all(used.map(|(name, _)| ApiError::unsupported(name, fault))).map_or(Ok(()), Err)
    }

    fn has_minimum(&self) -> bool {
        self.stops.min_tokens > Tokens::ZERO
    }

    /// The memory that is held while the request is answered. Its `choices` share one copy of the
    /// logit biases, and each has its own state and stop strings.
    pub fn memory(&self, choices: usize) -> Bytes {
        const CHOICE: usize = 4 << 10;
        let stops: usize = self.stops.strings.iter().map(|stop| 2 * stop.len() + 64).sum();
        Bytes::of(size_of_val(&*self.biases) + choices * (CHOICE + stops))
    }

    fn sampling(&self, stop_tokens: &[TokenId]) -> Sampling {
        let sampling = self.sampling.clone();
        let least = self.stops.min_tokens.get();
        let held_back = if least > 0 { stop_tokens.to_vec() } else { vec![] };
        if self.biases.is_empty() && held_back.is_empty() {
            return sampling;
        }
        let (biases, hosts_hook) = (self.biases.clone(), sampling.hook.clone());
        sampling.hook(move |answer, logits| {
            // First run the hook of the engine's default sampling, which the embedding application
            // may have set. It may constrain the output, so a request's biases must add to it and
            // not replace it.
            if hosts_hook.as_ref().is_some_and(|hook| hook.apply(answer, logits).is_err()) {
                return logits.fill(f32::NEG_INFINITY);
            }
            let held_back = held_back.iter().filter(|_| answer.len() < least);
            let bans = held_back.map(|&id| (id, f32::NEG_INFINITY));
            for (id, bias) in biases.iter().copied().chain(bans) {
                if let Some(logit) = logits.get_mut(id as usize) {
                    *logit += bias;
                }
            }
        })
    }
}

pub(crate) fn check_ids(
    param: &str,
    mut ids: impl Iterator<Item = TokenId>,
    vocabulary: u32,
) -> Result<(), ApiError> {
    let Some(id) = ids.find(|&id| id >= vocabulary) else { return Ok(()) };
    let fault = format!("has token id {id}, but the model's ids are below {vocabulary}");
    Err(ApiError::field(param, fault))
}

fn read_stops(stops: Value, path: &str) -> Result<Vec<Arc<str>>, ApiError> {
    match stops {
        Value::String(_) => Ok(vec![Field::read(stops, path)?]),
        Value::Array(stops) => {
            limits::STOPS.check(path, stops.len())?;
            items(stops, path)
        }
        _ => Err(must_be(path, "a string or an array of strings")),
    }
}

fn read_stop_tokens(ids: Value, path: &str) -> Result<Vec<TokenId>, ApiError> {
    let ids: Vec<Value> = Field::read(ids, path)?;
    limits::STOP_TOKENS.check(path, ids.len())?;
    token_ids(&ids, path)
}

fn take_biases(fields: &mut Fields) -> Arc<[(TokenId, f32)]> {
    let read = |(id, bias): (String, f32)| {
        Some((id.parse().ok()?, bias)).filter(|_| (-100.0..=100.0).contains(&bias))
    };
    let biases: Option<_> =
        fields.entries("logit_bias", limits::BIASES).into_iter().map(read).collect();
    biases.unwrap_or_else(|| {
        fields.reject("logit_bias", "must be a map from token ids to numbers from -100 to 100");
        Arc::default()
    })
}
