//! Choosing which cases go to which of a policy's thresholds.
//!
//! Ordinary cases are small, so a rule for `prompt_tokens > 30000` would pass on them untried. One
//! seed in four is therefore offered to the policy's numbers in turn. A case depends only on its
//! seed and on the policy, so that a failure replays alone.

use std::collections::{BTreeMap, BTreeSet};

use laneway_core::{Attribute, Mark, Quantity, Threshold};

use super::Case;
use super::stretch::{self, Load, Stretch};
use crate::dice::{self, Dice};

/// The values that one policy tells apart.
#[derive(Default)]
pub(crate) struct Marks {
    texts: BTreeMap<Attribute, BTreeSet<String>>,
    /// The numbers in its expressions.
    compared: Vec<(Quantity, i64)>,
    /// The numbers that are its rules' arguments, but for those that ordinary cases cross.
    arguments: Vec<(Quantity, i64)>,
}

impl Marks {
    pub(crate) fn of(thresholds: &[Threshold]) -> Self {
        let mut marks = Self::default();
        for Threshold { marks: own, test, .. } in thresholds {
            for mark in own.iter().filter(|mark| Self::can_reach(mark)) {
                match *mark {
                    Mark::Text(ref attribute, ref text) => {
                        marks.texts.entry(attribute.clone()).or_default().insert(text.clone());
                    }
                    // Overload passes a request over as often as the policy lets it.
                    Mark::Number(Quantity::Passes, _) => {}
                    Mark::Number(of, value) if test.is_some() => {
                        marks.compared.push((of, value as i64))
                    }
                    Mark::Number(of, value) if is_ordinary(of, value as i64) => {}
                    Mark::Number(of, value) => marks.arguments.push((of, value as i64)),
                }
            }
        }
        for numbers in [&mut marks.compared, &mut marks.arguments] {
            numbers.sort_unstable();
            numbers.dedup();
        }
        marks
    }

    /// Whether a case can be made that goes past `mark`.
    pub(crate) fn can_reach(mark: &Mark) -> bool {
        match *mark {
            Mark::Number(quantity, value) => value.abs() <= stretch::limit(quantity) as f64,
            Mark::Text(..) => true,
        }
    }

    /// The case that `seed` stands for under this policy.
    pub(crate) fn case(&self, seed: u64) -> Case {
        let mut case = self.stretched(seed).unwrap_or_else(|| Case::from_seed(seed));
        self.dress(&mut case);
        case
    }

    fn stretched(&self, seed: u64) -> Option<Case> {
        let lists = [(&self.compared, false), (&self.arguments, true)];
        let lists: Vec<_> = lists.into_iter().filter(|(list, _)| !list.is_empty()).collect();
        let (&(list, is_argument), nth) = in_turn(&lists, (seed % 4 == 1).then_some(seed / 4)?)?;
        let (&(quantity, value), round) = in_turn(list, nth)?;
        let every = rarity(quantity, value) * if is_argument { 2 } else { 1 };
        let turn = round.is_multiple_of(every).then_some(round / every)?;

        // Any expression may rank requests, so it is tried under overload too.
        let may_starve = !is_argument && stretch::suits_overload(quantity, value);
        let loads = [Load::Ordinary, Load::OverloadedByOthers, Load::OverloadedBySubjects];
        let (&load, turn) = in_turn(if may_starve { &loads } else { &loads[..1] }, turn)?;
        let sides = match is_argument {
            true => [Side::Far, Side::Past, Side::At, Side::Short],
            false => [Side::Past, Side::At, Side::Far, Side::Short],
        };
        let (side, _) = in_turn(&sides, turn)?;
        let bytes = dice::bytes_of_seed(seed);
        let dice = &mut Dice::new(&bytes);
        let mut values = self.companions(dice, load);
        values.insert(quantity, side.of(value));
        // With these, one case is enough for `==` and `<` as well as `>`.
        let has_neighbours = !is_argument && load == Load::Ordinary && stretch::is_exact(quantity);
        let sides = [Side::At, Side::Short].into_iter().filter(|_| has_neighbours);
        let neighbours = sides.map(|side| (quantity, side.of(value))).collect();
        let has_tall_chunks = is_argument && turn < 2 || dice.one_in(2);
        Some(Stretch { values, load, neighbours, has_tall_chunks }.draw(dice))
    }

    /// Some of the other numbers, so that conditions that are joined by `and` hold together.
    fn companions(&self, dice: &mut Dice<'_>, load: Load) -> BTreeMap<Quantity, i64> {
        let groups = self.compared.chunk_by(|one, other| one.0 == other.0);
        let choose = |group: &[(Quantity, i64)]| {
            let (quantity, value) = group[dice.below(group.len() as u32) as usize];
            let side = dice.pick([Side::Past, Side::Past, Side::Far, Side::At, Side::Short]);
            let joins = !dice.one_in(3) && dice.one_in(rarity(quantity, value).div_ceil(4) as u32);
            let suits = load == Load::Ordinary || stretch::suits_overload(quantity, value);
            (joins && suits).then(|| (quantity, side.of(value)))
        };
        groups.filter_map(choose).collect()
    }

    /// Has tenants take the policy's texts in turn. A flood counts as a tenant of its own, so that
    /// it may starve the rest.
    fn dress(&self, case: &mut Case) {
        // A case must look the same when it is run alone, so the first turn comes from what it holds.
        let first: usize = case.calls.iter().map(|call| call.request.prompt.len()).sum();
        let first = first + case.capabilities.pages.0 as usize;
        let mut turns = BTreeMap::new();
        for call in &mut case.calls {
            let next = first + turns.len();
            let mut turn =
                *turns.entry((call.request.tenant.clone(), call.repeats)).or_insert(next);
            // Each attribute takes a digit of the turn, so that every mix of them comes up.
            for (attribute, texts) in &self.texts {
                let digit = turn % (texts.len() + 1);
                turn /= texts.len() + 1;
                if let Some(text) = digit.checked_sub(1).and_then(|nth| texts.iter().nth(nth)) {
                    attribute.set(&mut call.request, text);
                }
            }
        }
    }
}

/// Where a case's value lies, as seen from zero, in relation to the policy's number.
#[derive(Clone, Copy)]
enum Side {
    Short,
    At,
    Past,
    Far,
}

impl Side {
    fn of(self, value: i64) -> i64 {
        let away = if value < 0 { -1 } else { 1 };
        match self {
            Self::Short => value - away,
            Self::At => value,
            Self::Past => value + away,
            Self::Far => 2 * value + away,
        }
    }
}

/// The item whose turn is the `nth`, and how many turns it has had before.
fn in_turn<T>(items: &[T], nth: u64) -> Option<(&T, u64)> {
    let count = items.len() as u64;
    Some((&items[nth.checked_rem(count)? as usize], nth / count))
}

/// A number takes one in so many of its turns, so that a costly one doesn't slow the whole check.
fn rarity(quantity: Quantity, value: i64) -> u64 {
    use Quantity::*;
    let cheap = match quantity {
        Prompt | Cached | Unencoded => 8192,
        FreePages => 1024,
        Answer => 128,
        Queue | Slots | Layers | Preemptions | Interruptions => 16,
        _ => return 1,
    };
    1 + value.unsigned_abs() / cheap
}

/// Whether many ordinary cases have values on both sides of this one.
fn is_ordinary(quantity: Quantity, value: i64) -> bool {
    match quantity {
        Quantity::Prompt => value <= 100,
        Quantity::Time => (5_000_000..=500_000_000).contains(&value),
        _ => value <= 2,
    }
}
