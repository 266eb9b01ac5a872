//! Keyed hashes of the starts of a request's tokens, by which a recorder compares requests without
//! keeping their text.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Range;
use std::sync::Arc;

use laneway_core::{Request, TokenId};

/// A recorded trace has one hash for each block of this many prompt tokens. A replay therefore
/// reproduces shared prefixes to within this many tokens.
pub(super) const BLOCK: usize = 64;

/// A live request's prompt and answer. Positions count through the one and then the other.
pub(super) struct Prefixes {
    key: RandomState,
    request: Arc<Request>,
    answer: Vec<TokenId>,
    /// The hash of no blocks, of the first block, of the first two, and so on. Each also covers the
    /// variant, the salt and the pictures, because the prefix cache tells prompts apart by those
    /// too.
    chain: Vec<u64>,
}

impl Prefixes {
    pub(super) fn new(key: &RandomState, request: Arc<Request>) -> Self {
        let chain = vec![key.hash_one((&request.variant, &request.cache_salt))];
        let mut prefixes = Self { key: key.clone(), request, answer: Vec::new(), chain };
        prefixes.extend([]);
        prefixes
    }

    /// Adds tokens to the answer.
    pub(super) fn extend(&mut self, tokens: impl IntoIterator<Item = TokenId>) {
        self.answer.extend(tokens);
        for block in self.chain.len() - 1..self.length() / BLOCK {
            self.chain.push(self.chained(block, (block + 1) * BLOCK));
        }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    pub(super) fn prompt(&self) -> usize {
        self.request.prompt.len()
    }

    /// The length of the prompt and the answer.
    pub(super) fn length(&self) -> usize {
        self.prompt() + self.answer.len()
    }

    /// The hash of each start of the prompt that is a whole number of blocks, from one block up.
    pub(super) fn prompt_blocks(&self) -> &[u64] {
        &self.chain[1..=self.prompt() / BLOCK]
    }

    /// The hash of the first `length` tokens.
    pub(super) fn start(&self, length: usize) -> u64 {
        match length % BLOCK {
            0 => self.chain[length / BLOCK],
            _ => self.chained(length / BLOCK, length),
        }
    }

    /// The hash of the tokens at `positions`, which is the same wherever they stand.
    pub(super) fn phrase(&self, positions: Range<usize>) -> u64 {
        self.hash(self.ids(positions))
    }

    pub(super) fn hash(&self, value: impl Hash) -> u64 {
        self.key.hash_one(value)
    }

    /// The hash of the tokens before `end`, which is in or at the end of block number `block`.
    fn chained(&self, block: usize, end: usize) -> u64 {
        let (start, pictures) = (block * BLOCK, &self.request.pictures);
        let [first, last] = [start, end].map(|at| pictures.partition_point(|it| it.at.get() < at));
        let pictures: Vec<_> =
            pictures[first..last].iter().map(|it| (it.positions(), it.hash)).collect();
        self.hash((self.chain[block], pictures, self.ids(start..end)))
    }

    fn ids(&self, Range { start, end }: Range<usize>) -> Cow<'_, [TokenId]> {
        let prompt = &self.request.prompt;
        let in_answer = start.saturating_sub(prompt.len())..end.saturating_sub(prompt.len());
        match (&prompt[start.min(prompt.len())..end.min(prompt.len())], &self.answer[in_answer]) {
            (ids, []) | ([], ids) => ids.into(),
            (prompt, answer) => [prompt, answer].concat().into(),
        }
    }
}
