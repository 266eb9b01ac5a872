//! The fields that say how tokens are chosen, and when to stop.

use std::sync::Arc;

use laneway_engine::{Capabilities, Error, Request, Sampling, TokenId, Tokens};
use serde_json::Value;

use super::Api;
use super::prompts::token_ids;
use crate::fields::{Count, Field, Fields, between, items, must_be};
use crate::{ApiError, limits};

/// OpenAI's default for `/v1/completions`. A chat has none.
const TEXT_MAX_TOKENS: Tokens = Tokens(16);

type Alternatives = Count<0, { Sampling::MAX_TOP_LOGPROBS }>;

pub(super) struct Generation {
    /// For each prompt.
    pub choices: u32,
    pub stops: Vec<Arc<str>>,
    sampling: Sampling,
    /// How many alternatives each token has, if log-probabilities are wanted.
    logprobs: Option<u32>,
    biases: Arc<[(TokenId, f32)]>,
    min_tokens: Tokens,
    max_tokens: Option<Tokens>,
    stop_tokens: Vec<TokenId>,
    ignore_eos: bool,
}

impl Generation {
    pub fn take(api: Api, fields: &mut Fields) -> Result<Self, ApiError> {
        let mut most = |name| fields.take(name).map(|it| it.map(|Count::<1>(most)| Tokens(most)));
        let max_tokens = most("max_completion_tokens")?.or(most("max_tokens")?);
        let stop_tokens: Vec<Value> = fields.take("stop_token_ids")?.unwrap_or_default();
        limits::STOP_TOKENS.check("stop_token_ids", stop_tokens.len())?;
        let this = Self {
            choices: fields.take("n")?.map_or(1, |Count::<1>(choices)| choices),
            stops: take_stops(fields)?,
            sampling: take_sampling(fields)?,
            logprobs: take_logprobs(api, fields)?,
            biases: take_biases(fields)?,
            min_tokens: Tokens(fields.take("min_tokens")?.map_or(0, |Count::<0>(least)| least)),
            max_tokens: max_tokens.or((api == Api::Text).then_some(TEXT_MAX_TOKENS)),
            stop_tokens: token_ids(&stop_tokens, "stop_token_ids")?,
            ignore_eos: fields.flag("ignore_eos")?,
        };
        if this.max_tokens.is_some_and(|most| this.min_tokens > most) {
            return Err(must_be("min_tokens", "at most `max_tokens`"));
        }
        if this.min_tokens > Tokens::ZERO && this.stops.iter().any(|stop| !stop.is_empty()) {
            return Err(ApiError::unsupported("min_tokens", "is not supported beside `stop`"));
        }
        Ok(this)
    }

    pub fn has_logprobs(&self) -> bool {
        self.logprobs.is_some()
    }

    /// One request for each choice.
    pub fn requests(
        &self,
        mut request: Request,
        capabilities: &Capabilities,
    ) -> Result<Vec<Request>, ApiError> {
        let vocabulary = capabilities.vocabulary;
        check_ids("stop_token_ids", self.stop_tokens.iter().copied(), vocabulary)?;
        check_ids("logit_bias", self.biases.iter().map(|&(id, _)| id), vocabulary)?;
        if self.ignore_eos {
            request.stop_tokens.clear();
        }
        request.stop_tokens.extend(&self.stop_tokens);
        request.sampling = self.sampling(&request.stop_tokens);
        request.max_tokens = self.max_tokens;
        // Before a prompt that can never run is copied for each choice.
        capabilities.fit(&request).map_err(Error::Refused)?;

        let mut requests = vec![request; self.choices as usize];
        for (request, choice) in requests.iter_mut().zip(0..) {
            request.sampling.seed = self.sampling.seed.map(|seed| seed.wrapping_add(choice));
        }
        Ok(requests)
    }

    fn sampling(&self, stop_tokens: &[TokenId]) -> Sampling {
        let sampling = self.sampling.clone().top_logprobs(self.logprobs.unwrap_or(0));
        let held_back = if self.min_tokens > Tokens::ZERO { stop_tokens.to_vec() } else { vec![] };
        if self.biases.is_empty() && held_back.is_empty() {
            return sampling;
        }
        let (biases, least) = (self.biases.clone(), self.min_tokens.get());
        sampling.hook(move |answer, logits| {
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

/// The engine checks the ranges.
fn take_sampling(fields: &mut Fields) -> Result<Sampling, ApiError> {
    let mut sampling = Sampling::default().temperature(1.0);
    for (name, setting) in [
        ("temperature", &mut sampling.temperature),
        ("top_p", &mut sampling.top_p),
        ("min_p", &mut sampling.min_p),
        ("repetition_penalty", &mut sampling.repetition_penalty),
        ("presence_penalty", &mut sampling.presence_penalty),
        ("frequency_penalty", &mut sampling.frequency_penalty),
    ] {
        *setting = fields.take(name)?.unwrap_or(*setting);
    }
    if sampling.top_p == 0.0 {
        // OpenAI takes 0, for the likeliest token alone.
        sampling.top_p = f32::MIN_POSITIVE;
    }
    if let Some(top_k) = fields.take("top_k")? {
        // Clients switch it off with 0 or -1.
        let top_k = between(&top_k, "top_k", -1, i32::MAX)?;
        sampling.top_k = u32::try_from(top_k).ok().filter(|&top_k| top_k > 0);
    }
    if let Some(seed) = fields.take("seed")? {
        sampling.seed =
            Some(between::<i128>(&seed, "seed", i64::MIN.into(), u64::MAX.into())? as u64);
    }
    Ok(sampling)
}

fn take_logprobs(api: Api, fields: &mut Fields) -> Result<Option<u32>, ApiError> {
    if api == Api::Text {
        // Clients that share their settings between the routes switch it off as in a chat.
        fields.only_idle("top_logprobs", &[0.into()])?;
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
