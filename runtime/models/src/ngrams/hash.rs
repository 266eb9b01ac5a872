//! Which rows of a table belong to the n-grams that end at a position.

use std::ops::Range;

use laneway_core::{Picture, Piece, SplitMix, TokenId};

/// The tokens of one sequence.
#[derive(Clone, Copy, Default)]
pub(crate) struct Text<'a> {
    pub(crate) prompt: &'a [TokenId],
    pub(crate) answer: &'a [TokenId],
    pub(crate) pictures: &'a [Picture],
}

impl<'a> Text<'a> {
    pub(crate) fn of(piece: &'a Piece) -> Self {
        let request = &piece.request;
        Self { prompt: &request.prompt, answer: &piece.answer, pictures: &request.pictures }
    }

    pub(super) fn len(&self) -> usize {
        self.prompt.len() + self.answer.len()
    }

    fn id(&self, position: usize) -> TokenId {
        *self.prompt.get(position).unwrap_or_else(|| &self.answer[position - self.prompt.len()])
    }

    fn is_picture(&self, position: usize) -> bool {
        let next = self.pictures.partition_point(|it| it.positions().end.get() <= position);
        self.pictures.get(next).is_some_and(|picture| picture.at.get() <= position)
    }
}

/// The constants of one table's hash.
///
/// The n-grams have every length from 2 to the number of multipliers, and each length has the same
/// number of **heads**. A head owns a range of the table's rows, and takes an n-gram's hash modulo
/// the size of that range.
#[derive(Clone, Debug)]
pub(crate) struct NgramHash {
    /// The factors on a position's own id, on the id before it, and so on.
    multipliers: Vec<i64>,
    /// The size and the start of each head's range. The heads of shorter n-grams come first.
    sizes: Vec<i64>,
    offsets: Vec<i64>,
    /// The id that ends a sequence. No n-gram reaches back past one, and it stands in for the
    /// tokens that an n-gram then lacks.
    pub(crate) end: TokenId,
    /// The id that a picture's rows count as. With `None`, they keep the prompt's ids.
    pub(crate) picture: Option<TokenId>,
}

/// What a config says about its tables, from which the constants follow.
#[derive(Clone, Copy)]
pub(crate) struct Recipe {
    pub(crate) longest: usize,
    pub(crate) heads_per_length: usize,
    /// The sizes of the heads' ranges are the primes from this number on.
    pub(crate) least_size: usize,
    pub(crate) seed: u64,
    pub(crate) vocabulary: usize,
    pub(crate) end: TokenId,
    pub(crate) picture: Option<TokenId>,
}

impl NgramHash {
    /// The limit on a head's size and offset, which keeps a table's size within 64 bits.
    const MOST_ROWS: i64 = 1 << 40;

    /// The hashes that transformers makes for a model's first `tables` tables.
    pub(crate) fn derive(recipe: Recipe, tables: usize) -> Vec<Self> {
        const SEEDS_APART: u64 = 10_007;
        let Recipe { longest, heads_per_length, seed, end, picture, .. } = recipe;
        let mut primes = (recipe.least_size.max(2) as i64..)
            .filter(|number| (2..=number.isqrt()).all(|divisor| number % divisor != 0));
        // Multipliers are odd, and small enough that their product with an id doesn't overflow.
        let choices = i64::MAX as u64 / recipe.vocabulary as u64 / 2;
        let hash = |table: u64| {
            let mut random = SplitMix(seed.wrapping_add(SEEDS_APART * table));
            random.bits();
            let multipliers = (0..longest).map(|_| (random.bits() % choices * 2 + 1) as i64);
            let sizes: Vec<_> = primes.by_ref().take((longest - 1) * heads_per_length).collect();
            let offsets = (0..sizes.len()).map(|head| sizes[..head].iter().sum()).collect();
            Self { multipliers: multipliers.collect(), sizes, offsets, end, picture }
        };
        (0..tables as u64).map(hash).collect()
    }

    /// Replaces the multipliers with a checkpoint's own. Like the next two methods, this fails with
    /// what the numbers must be.
    pub(crate) fn set_multipliers(&mut self, numbers: Vec<i64>) -> Result<(), String> {
        replace(&mut self.multipliers, numbers, i64::MIN..i64::MAX)
    }

    pub(crate) fn set_sizes(&mut self, numbers: Vec<i64>) -> Result<(), String> {
        replace(&mut self.sizes, numbers, 1..Self::MOST_ROWS)
    }

    pub(crate) fn set_offsets(&mut self, numbers: Vec<i64>) -> Result<(), String> {
        replace(&mut self.offsets, numbers, 0..Self::MOST_ROWS)
    }

    /// How many of the table's rows belong to one position.
    pub(crate) fn heads(&self) -> usize {
        self.sizes.len()
    }

    /// How many rows the table must have.
    pub(crate) fn rows(&self) -> usize {
        let ends = self.offsets.iter().zip(&self.sizes).map(|(offset, size)| offset + size);
        ends.max().unwrap_or(0) as usize
    }

    /// Appends to `rows` the table's row for each head, for each of `positions` in `text`.
    pub(super) fn look_up(&self, text: Text<'_>, positions: Range<usize>, rows: &mut Vec<u64>) {
        let id = |at| self.picture.filter(|_| text.is_picture(at)).unwrap_or_else(|| text.id(at));
        let heads_per_length = self.heads() / (self.multipliers.len() - 1);
        for position in positions {
            let mut earlier = (0..position).rev().map(id).take_while(|&id| id != self.end).fuse();
            let mut heads = self.sizes.iter().zip(&self.offsets);
            let mut hash = self.multipliers[0].wrapping_mul(id(position).into());
            for multiplier in &self.multipliers[1..] {
                hash ^= multiplier.wrapping_mul(earlier.next().unwrap_or(self.end).into());
                let own = heads.by_ref().take(heads_per_length);
                rows.extend(own.map(|(&size, offset)| (offset + hash.rem_euclid(size)) as u64));
            }
        }
    }
}

fn replace(list: &mut Vec<i64>, numbers: Vec<i64>, allowed: Range<i64>) -> Result<(), String> {
    if numbers.len() != list.len() || !numbers.iter().all(|number| allowed.contains(number)) {
        let (count, least, most) = (list.len(), allowed.start, allowed.end - 1);
        return Err(format!("{count} whole numbers from {least} to {most}"));
    }
    *list = numbers;
    Ok(())
}
