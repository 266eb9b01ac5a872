//! Steers some generated cases towards the numbers and texts in a policy, which are its **marks**.
//!
//! Ordinary cases are small, so a rule for `prompt_tokens > 30000` would pass on them without ever
//! applying. One seed in four is therefore given to the policy's numbers, in rotation, and its case
//! is stretched to reach that number. A case depends only on its seed and on the policy, so that a
//! failure can be replayed alone.

use std::collections::{BTreeMap, BTreeSet};

use laneway_core::{Attribute, Mark, Quantity, Threshold};

use super::stretch::{self, Load, Stretch};
use super::{Case, Machine};
use crate::choices::{self, Choices};

/// The numbers and texts that one policy compares requests with.
#[derive(Default)]
pub(crate) struct Marks {
    texts: BTreeMap<Attribute, BTreeSet<String>>,
    /// The numbers that the policy's expressions compare with, each with the quantity that is
    /// compared.
    compared: Vec<(Quantity, i64)>,
    /// The numbers that are arguments of the policy's rules. A number is left out if ordinary cases
    /// already have values on both sides of it.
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
                    // No case needs to be enlarged to reach this number, because overloaded cases
                    // already pass a request over as often as the policy allows.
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

    /// Whether a case can be made that goes past `mark`, a number or text that the policy compares
    /// requests with.
    pub(crate) fn can_reach(mark: &Mark) -> bool {
        match *mark {
            Mark::Number(quantity, value) => value.abs() <= stretch::limit(quantity) as f64,
            Mark::Text(..) => true,
        }
    }

    /// The case that `seed` generates, adapted to the numbers and texts that the policy compares
    /// requests with. It runs on `machine` if there is one, and otherwise on a generated device.
    pub(crate) fn case(&self, seed: u64, machine: Option<&Machine>) -> Case {
        let mut case = match (self.stretched(seed), machine) {
            (Some(case), Some(machine)) => machine.host(case, seed),
            (Some(case), None) => case,
            (None, Some(machine)) => machine.case(seed),
            (None, None) => Case::from_seed(seed),
        };
        self.assign_texts(&mut case);
        case
    }

    fn stretched(&self, seed: u64) -> Option<Case> {
        let lists = [(&self.compared, false), (&self.arguments, true)];
        let lists: Vec<_> = lists.into_iter().filter(|(list, _)| !list.is_empty()).collect();
        let (&(list, is_argument), nth) =
            round_robin(&lists, (seed % 4 == 1).then_some(seed / 4)?)?;
        let (&(quantity, value), offer) = round_robin(list, nth)?;
        let every = rarity(quantity, value) * if is_argument { 2 } else { 1 };
        let round = offer.is_multiple_of(every).then_some(offer / every)?;

        // A policy may rank requests by any expression, which could starve some of them. Starvation
        // shows only under overload, so a number that occurs in an expression is tested in
        // overloaded cases too.
        let may_starve = !is_argument && stretch::suits_overload(quantity, value);
        let loads = [Load::Ordinary, Load::OverloadedByOthers, Load::OverloadedBySubjects];
        let (&load, round) = round_robin(if may_starve { &loads } else { &loads[..1] }, round)?;
        let sides = match is_argument {
            true => [Side::Far, Side::Past, Side::At, Side::Short],
            false => [Side::Past, Side::At, Side::Far, Side::Short],
        };
        let (side, _) = round_robin(&sides, round)?;
        let bytes = choices::bytes_of_seed(seed);
        let input = &mut Choices::new(&bytes);
        let mut values = self.companions(input, load);
        values.insert(quantity, side.of(value));
        // Neighbours are extra requests whose value is at the policy's threshold or just short of
        // it, so that one case tests `==` and `<` as well as `>`.
        let has_neighbours = !is_argument && load == Load::Ordinary && stretch::is_exact(quantity);
        let sides = [Side::At, Side::Short].into_iter().filter(|_| has_neighbours);
        let neighbours = sides.map(|side| (quantity, side.of(value))).collect();
        let has_tall_chunks = is_argument && round < 2 || input.one_in(2);
        Some(Stretch { values, load, neighbours, has_tall_chunks }.draw(input))
    }

    /// Picks values near some of the numbers that the policy's expressions compare with. A case
    /// uses them as well as the number under test, so that conditions joined by `and` can hold
    /// together.
    fn companions(&self, input: &mut Choices<'_>, load: Load) -> BTreeMap<Quantity, i64> {
        let groups = self.compared.chunk_by(|one, other| one.0 == other.0);
        let choose = |group: &[(Quantity, i64)]| {
            let (quantity, value) = group[input.below(group.len() as u32) as usize];
            let side = input.pick([Side::Past, Side::Past, Side::Far, Side::At, Side::Short]);
            let joins =
                !input.one_in(3) && input.one_in(rarity(quantity, value).div_ceil(4) as u32);
            let suits = load == Load::Ordinary || stretch::suits_overload(quantity, value);
            (joins && suits).then(|| (quantity, side.of(value)))
        };
        groups.filter_map(choose).collect()
    }

    /// Gives the texts that the policy compares requests with, such as tenants' names and labels,
    /// to the case's tenants in rotation. Repeating calls count as a tenant of their own, so that
    /// they can starve the rest.
    fn assign_texts(&self, case: &mut Case) {
        // The rotation through the policy's texts starts at a number derived from the case itself,
        // so that a replay of the case gets the same texts.
        let first: usize = case.calls.iter().map(|call| call.request.prompt.len()).sum();
        let first = first + case.capabilities.pages.0 as usize;
        let mut rounds = BTreeMap::new();
        for call in &mut case.calls {
            let next = first + rounds.len();
            let mut round =
                *rounds.entry((call.request.tenant.clone(), call.repeats)).or_insert(next);
            // Each attribute takes one digit of `round`, in mixed radix, so that every combination
            // of the strings that the policy compares attributes with comes up.
            for (attribute, texts) in &self.texts {
                let digit = round % (texts.len() + 1);
                round /= texts.len() + 1;
                if let Some(text) = digit.checked_sub(1).and_then(|nth| texts.iter().nth(nth)) {
                    attribute.set(&mut call.request, text);
                }
            }
        }
    }
}

/// Where a case's value lies, counting away from zero: just short of the policy's number, at it,
/// just past it, or far past it.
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

/// The item that the `nth` pick of a round robin lands on, and how often that item was picked
/// before.
fn round_robin<T>(items: &[T], nth: u64) -> Option<(&T, u64)> {
    let count = items.len() as u64;
    Some((&items[nth.checked_rem(count)? as usize], nth / count))
}

/// Some seeds are assigned to each number in the policy, here `value`. Returns `n` such that only
/// one in `n` of those seeds gets a case that is stretched to reach the number. This keeps a number
/// whose cases are slow from slowing the whole check.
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

/// Whether `quantity` falls on both sides of `value` in many ordinary cases, which are those that
/// aren't stretched towards a policy's numbers.
fn is_ordinary(quantity: Quantity, value: i64) -> bool {
    match quantity {
        Quantity::Prompt => value <= 100,
        Quantity::Time => (5_000_000..=500_000_000).contains(&value),
        _ => value <= 2,
    }
}
