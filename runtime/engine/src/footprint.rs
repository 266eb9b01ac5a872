//! How much memory a request holds outside the KV pool, once it has been submitted.

use std::sync::Arc;

use laneway_core::{Bytes, Capabilities, Picture, PictureContent, Request, Token, TokenId};

use crate::Charge;
use crate::budget::Budget;

/// The bytes for a request's entries in the scheduler's and the driver's tables, its task and its
/// span.
const BOOKKEEPING: usize = 2048;
/// The bytes for a page's prefix-cache key and its id, doubled because their vectors grow by
/// doubling.
const PER_PAGE: usize = 2 * (16 + 4);
/// The bytes that the allocator and a map's node add to a short string.
const PER_STRING: usize = 64;

/// The memory that a submitted request is charged for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    /// The memory that the request holds from when it is submitted until it ends.
    pub(crate) request: Bytes,
    /// Held by the output buffer and the prompt's scores, until the caller drops the answer.
    pub(crate) buffer: Bytes,
}

impl Footprint {
    pub(crate) fn total(self) -> Bytes {
        self.request + self.buffer
    }
}

/// The memory that a request holds from its submit to its ending, apart from tokens that its caller
/// has not yet taken. Pictures that have already been charged to `budget` aren't counted again.
pub(crate) fn of_request(request: &Request, of: &Capabilities, budget: &Arc<Budget>) -> Bytes {
    let ids = (request.prompt.capacity() + request.stop_tokens.capacity()) * size_of::<TokenId>();
    let pages = request.prompt.len().div_ceil(of.page_size.get().max(1)) * PER_PAGE;
    let names = [&request.tenant, &request.conversation, &request.variant, &request.cache_salt];
    let labels = request.labels.iter().flat_map(|(name, value)| [name, value]);
    let strings = names.into_iter().flatten().chain(labels).map(|text| text.len() + PER_STRING);
    let is_unpaid = |picture: &&Picture| {
        !picture.receipt.get::<Charge>().is_some_and(|charge| charge.is_from(budget))
    };
    let contents =
        request.pictures.iter().filter(is_unpaid).map(|picture| match &picture.content {
            Some(PictureContent::Rows(numbers)) => Bytes::of(size_of_val(&**numbers)),
            Some(PictureContent::Tile(pixels)) => {
                Bytes::of(pixels.len()) + of.picture_memory(picture.rows)
            }
            _ => Bytes::ZERO,
        });
    let pictures = request.pictures.len() * 2 * size_of::<Picture>();
    Bytes::of(BOOKKEEPING + ids + pages + pictures + strings.sum::<usize>()) + contents.sum()
}

/// The memory that an output buffer of `tokens` tokens takes, if each token has `alternatives` top
/// log-probabilities.
pub(crate) fn of_buffer(tokens: usize, alternatives: u32) -> Bytes {
    let top = of_alternatives(alternatives);
    let slots = tokens.max(4).checked_next_power_of_two().unwrap_or(usize::MAX);
    let slots = Bytes::of(slots.saturating_mul(size_of::<Token>()));
    Bytes(256) + slots + Bytes::of(tokens.saturating_mul(top))
}

/// The memory that the scores of a request's prompt take.
pub(crate) fn of_scores(request: &Request) -> Bytes {
    let (rows, top) = (request.scored_rows(), request.scoring.map_or(0, |it| it.top_logprobs));
    let each = size_of::<Token>() + of_alternatives(top);
    Bytes::of((rows.end - rows.start).get().saturating_mul(each))
}

/// The bytes that are allocated for one token's `top` list.
fn of_alternatives(count: u32) -> usize {
    match count as usize {
        0 => 0,
        count => count.max(4) * size_of::<(TokenId, f32)>() + 16,
    }
}
