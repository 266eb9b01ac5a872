//! Asking for the log-probabilities of a prompt's own tokens.

use std::ops::Range;

use crate::{Capabilities, Refusal, Request, Sampling, Tokens};

/// Which of a prompt's tokens are scored, and how. See [`Request::score_prompt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scoring {
    /// The position of the first token that is scored. Nothing comes before the token at position
    /// 0, so that one is never scored.
    pub from: Tokens,
    /// How many of the likeliest tokens are reported for each position, at most
    /// [`Sampling::MAX_TOP_LOGPROBS`].
    pub top_logprobs: u32,
}

impl Request {
    /// Asks for the log-probability of each prompt token after the first, and for the
    /// `top_logprobs` likeliest tokens in its place. These are the model's own figures: sampling
    /// settings, hooks and constraints don't change them. Set `max_tokens` to 0 if you want no
    /// answer.
    ///
    /// The prefix cache holds no scores, so the whole prompt is read.
    #[must_use]
    pub fn score_prompt(self, top_logprobs: u32) -> Self {
        self.score_prompt_from(Tokens::ZERO, top_logprobs)
    }

    /// Like [`score_prompt`](Self::score_prompt), for the tokens from position `from` on. What
    /// comes before them may be taken from the prefix cache, so several continuations of one
    /// context read that context once.
    #[must_use]
    pub fn score_prompt_from(self, from: Tokens, top_logprobs: u32) -> Self {
        Self { scoring: Some(Scoring { from, top_logprobs }), ..self }
    }

    /// The rows that give the prompt's scores. The logits of a row score the token after it.
    pub fn scored_rows(&self) -> Range<Tokens> {
        let end = self.prompt_len() - Tokens(1);
        self.scoring.map_or(end, |scoring| (scoring.from - Tokens(1)).min(end))..end
    }

    /// Whether the caller wants the prompt's scores and no answer. The read still ends by drawing
    /// one token, as every read does, but the engine doesn't deliver it.
    #[doc(hidden)]
    pub fn only_scores(&self) -> bool {
        self.scoring.is_some() && self.max_tokens == Some(Tokens::ZERO)
    }
}

impl Capabilities {
    pub(crate) fn fit_scoring(&self, request: &Request) -> Result<(), Refusal> {
        let Some(Scoring { from, top_logprobs }) = request.scoring else { return Ok(()) };
        let bad = |setting, must_be| Err(Refusal::BadSetting { setting, must_be });
        if !self.scores_prompts {
            Err(Refusal::NoScoring)
        } else if top_logprobs > Sampling::MAX_TOP_LOGPROBS {
            bad("the prompt's top_logprobs", "at most 64")
        } else if from > request.prompt_len() {
            bad("the first position to score", "at most the prompt's length")
        } else {
            Ok(())
        }
    }
}
