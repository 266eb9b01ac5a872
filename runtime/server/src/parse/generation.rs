//! Reads the request fields that control how tokens are chosen and when the answer stops.

use std::sync::Arc;

use laneway_core::{Bytes, Request, Sampling, TokenId, Tokens};
use laneway_text::{Answer, TextEngine};
use serde_json::Value;

use super::prompts::token_ids;
use super::{Api, sampling};
use crate::fields::{Count, Field, Fields, items, must_be};
use crate::{ApiError, limits};

/// OpenAI's default `max_tokens` for `/v1/completions`. Chats have no default.
const TEXT_MAX_TOKENS: Tokens = Tokens(16);

type Alternatives = Count<0, { Sampling::MAX_TOP_LOGPROBS }>;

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

pub(super) struct Generation {
    /// The number of choices per prompt: the field `n`.
    pub choices: u32,
    pub stops: Stops,
    sampling: Sampling,
    /// How many alternatives to report for each token. `None` if log-probabilities are not wanted.
    pub logprobs: Option<u32>,
    biases: Arc<[(TokenId, f32)]>,
    max_tokens: Option<Tokens>,
    stop_tokens: Vec<TokenId>,
    ignore_eos: bool,
}

impl Generation {
    pub fn take(api: Api, fields: &mut Fields, engine: &TextEngine) -> Result<Self, ApiError> {
        let mut most = |name| fields.take(name).map(|it| it.map(|Count::<1>(most)| Tokens(most)));
        let max_tokens = most("max_completion_tokens")?.or(most("max_tokens")?);
        let stop_tokens: Vec<Value> = fields.take("stop_token_ids")?.unwrap_or_default();
        limits::STOP_TOKENS.check("stop_token_ids", stop_tokens.len())?;
        let min_tokens = Tokens(fields.take("min_tokens")?.map_or(0, |Count::<0>(least)| least));
        let this = Self {
            choices: fields.take("n")?.map_or(1, |Count::<1>(choices)| choices),
            stops: Stops { strings: take_stops(fields)?, min_tokens },
            sampling: sampling::take(fields, engine.sampling())?,
            logprobs: take_logprobs(api, fields)?,
            biases: take_biases(fields)?,
            max_tokens: max_tokens.or((api == Api::Text).then_some(TEXT_MAX_TOKENS)),
            stop_tokens: token_ids(&stop_tokens, "stop_token_ids")?,
            ignore_eos: fields.flag("ignore_eos")?,
        };
        if this.max_tokens.is_some_and(|most| min_tokens > most) {
            return Err(must_be("min_tokens", "at most `max_tokens`"));
        }
        Ok(this)
    }

    /// Copies the stop tokens, sampling and `max_tokens` into `request`, after checking that all
    /// token ids are in the vocabulary.
    pub fn apply(&self, mut request: Request, engine: &TextEngine) -> Result<Request, ApiError> {
        let vocabulary = engine.engine().capabilities().vocabulary;
        check_ids("stop_token_ids", self.stop_tokens.iter().copied(), vocabulary)?;
        check_ids("logit_bias", self.biases.iter().map(|&(id, _)| id), vocabulary)?;
        if self.ignore_eos {
            request.stop_tokens.clear();
        }
        request.stop_tokens.extend(&self.stop_tokens);
        request.sampling = self.sampling(&request.stop_tokens);
        request.max_tokens = self.max_tokens;
        Ok(request)
    }

    /// The memory that is held while the request is answered. Its `choices` share one copy of the
    /// logit biases, and each has its own state and stop strings.
    pub fn memory(&self, choices: usize) -> Bytes {
        const CHOICE: usize = 4 << 10;
        let stops: usize = self.stops.strings.iter().map(|stop| 2 * stop.len() + 64).sum();
        Bytes::of(size_of_val(&*self.biases) + choices * (CHOICE + stops))
    }

    fn sampling(&self, stop_tokens: &[TokenId]) -> Sampling {
        let sampling = self.sampling.clone().top_logprobs(self.logprobs.unwrap_or(0));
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

fn check_ids(
    param: &str,
    mut ids: impl Iterator<Item = TokenId>,
    vocabulary: u32,
) -> Result<(), ApiError> {
    let Some(id) = ids.find(|&id| id >= vocabulary) else { return Ok(()) };
    let fault = format!("has token id {id}, but the model's ids are below {vocabulary}");
    Err(ApiError::field(param, fault))
}

fn take_logprobs(api: Api, fields: &mut Fields) -> Result<Option<u32>, ApiError> {
    if api == Api::Text {
        // This route takes a number in `logprobs`. Clients that use the same settings for both
        // routes send the chat's `logprobs: false` and `top_logprobs: 0`, so accept those too.
        fields.only_off("top_logprobs", &[0.into()])?;
        let count = fields.take::<Value>("logprobs")?.filter(|count| *count != false);
        return count.map(|count| Alternatives::read(count, "logprobs").map(|it| it.0)).transpose();
    }
    let alternatives = fields.take::<Alternatives>("top_logprobs")?.map_or(0, |count| count.0);
    match fields.flag("logprobs")? {
        false if alternatives > 0 => Err(ApiError::field("top_logprobs", "needs `logprobs: true`")),
        wanted => Ok(wanted.then_some(alternatives)),
    }
}

fn take_stops(fields: &mut Fields) -> Result<Vec<Arc<str>>, ApiError> {
    match fields.take("stop")? {
        None => Ok(Vec::new()),
        Some(stop @ Value::String(_)) => Ok(vec![Field::read(stop, "stop")?]),
        Some(Value::Array(stops)) => {
            limits::STOPS.check("stop", stops.len())?;
            items(stops, "stop")
        }
        Some(_) => Err(must_be("stop", "a string or an array of strings")),
    }
}

fn take_biases(fields: &mut Fields) -> Result<Arc<[(TokenId, f32)]>, ApiError> {
    let Some(biases) = fields.take::<Fields>("logit_bias")? else { return Ok(Arc::default()) };
    let read = |(id, bias): (String, f32)| {
        let id = id.parse().ok().filter(|_| (-100.0..=100.0).contains(&bias));
        let what = "a map from token ids to numbers from -100 to 100";
        id.map(|id| (id, bias)).ok_or_else(|| must_be("logit_bias", what))
    };
    biases.entries(limits::BIASES)?.into_iter().map(read).collect()
}
