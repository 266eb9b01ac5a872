//! A draw: all that decides one token, apart from the logits.

use std::borrow::Cow;

use crate::{NoToken, Piece, Sampling, SplitMix, Token, TokenId};

/// How to choose a token from one row of logits.
///
/// A draw doesn't depend on the logits, so it can be made while they are being computed. The
/// [`Sampler`](crate::Sampler) carries it out on the host, and a device may do so with the same
/// result, to the bit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Draw {
    /// The request's settings.
    pub sampling: Sampling,
    /// The state of the SplitMix64 generator from which the draw takes its random numbers. It
    /// depends on the seed and the token's position alone.
    pub rng_state: u64,
    /// The tokens that the request's constraint allows, if it has one. The layout is that of
    /// [`Constraint::mask`](crate::Constraint::mask).
    pub allowed: Option<Vec<u32>>,
    /// The tokens that the penalties apply to, each listed once, with how often it is in the
    /// answer. A token that is only in the prompt has a count of zero.
    pub penalised: Vec<(TokenId, u32)>,
    /// If set, nothing is drawn: the result is this token, with its log-probability.
    pub scored: Option<TokenId>,
    /// The answer so far, if there is a hook to show it to.
    pub(super) answer: Vec<TokenId>,
}

/// The token that a [`Draw`] gave, or why it gave none.
pub type Drawn = Result<Token, NoToken>;

impl Draw {
    /// The draw of the token that follows `prompt` and `answer`, among all of `vocabulary` tokens.
    pub fn new(
        sampling: &Sampling,
        prompt: &[TokenId],
        answer: &[TokenId],
        vocabulary: usize,
    ) -> Self {
        let (seed, position) = (sampling.seed.unwrap_or(0), prompt.len() + answer.len());
        Self {
            sampling: sampling.clone(),
            rng_state: SplitMix(SplitMix(seed).bits() ^ position as u64).bits(),
            allowed: None,
            penalised: penalised(sampling, prompt, answer, vocabulary),
            scored: None,
            answer: if sampling.hook.is_some() { answer.to_vec() } else { Vec::new() },
        }
    }

    /// The draw that [scores](crate::Sampler::score) the token `id`.
    pub fn for_score(id: TokenId, top_logprobs: u32) -> Self {
        let greedy = Self::new(&Sampling::greedy().top_logprobs(top_logprobs), &[], &[], 0);
        Self { scored: Some(id), ..greedy }
    }

    /// The draw for one of `piece`'s sampled rows, which are numbered as for
    /// [`Sampler::sample_row`](crate::Sampler::sample_row). This runs the request's constraint,
    /// which does the least work if a piece's rows are taken in order.
    ///
    /// # Errors
    ///
    /// If the constraint fails.
    pub fn for_row(piece: &Piece, row: usize, vocabulary: usize) -> Result<Self, NoToken> {
        let (request, guesses) = (&piece.request, &piece.guesses[..row.min(piece.guesses.len())]);
        let answer = match guesses {
            [] => Cow::from(&piece.answer[..]),
            _ => [&piece.answer, guesses].concat().into(),
        };
        let constraint = request.constraint.as_ref();
        let allowed = constraint.map(|it| it.mask_after(&piece.answer, guesses, vocabulary));
        let draw = Self::new(&request.sampling, &request.prompt, &answer, vocabulary);
        Ok(Self { allowed: allowed.transpose()?, ..draw })
    }

    /// Whether `piece`'s draws take work to make, because it has a constraint or a penalty.
    pub fn takes_work(piece: &Piece) -> bool {
        piece.request.constraint.is_some() || has_penalties(&piece.request.sampling)
    }
}

fn has_penalties(sampling: &Sampling) -> bool {
    sampling.repetition_penalty != 1.0
        || sampling.presence_penalty != 0.0
        || sampling.frequency_penalty != 0.0
}

/// The list for [`Draw::penalised`]. It leaves out ids that are not in the vocabulary.
fn penalised(
    sampling: &Sampling,
    prompt: &[TokenId],
    answer: &[TokenId],
    vocabulary: usize,
) -> Vec<(TokenId, u32)> {
    if !has_penalties(sampling) {
        return Vec::new();
    }
    let mut listed = vec![0_u32; vocabulary.div_ceil(32)];
    let mut is_new = |&(id, _): &(TokenId, u32)| {
        let (word, bit) = (id as usize / 32, 1 << (id % 32));
        let is_new = (id as usize) < vocabulary && listed[word] & bit == 0;
        if is_new {
            listed[word] |= bit;
        }
        is_new
    };
    let mut sorted = answer.to_vec();
    sorted.sort_unstable();
    let in_answer = sorted.chunk_by(PartialEq::eq).map(|same| (same[0], same.len() as u32));
    // Only the repetition penalty looks at the prompt.
    let prompt = if sampling.repetition_penalty == 1.0 { &[] } else { prompt };
    in_answer.chain(prompt.iter().map(|&id| (id, 0))).filter(&mut is_new).collect()
}
