//! A list of things in order of time, which stays bounded by merging neighbours.

use std::ops::Range;

use itertools::Itertools;
use laneway_core::Time;

/// The most items that a series keeps. That is a few hours of decode steps on a GPU.
const MOST_KEPT: usize = 1 << 20;

/// Something that can stand for itself and for what follows it.
pub(super) trait Merge: Copy {
    fn start(&self) -> Time;
    fn merged(self, next: Self) -> Self;
}

#[derive(Clone, Debug)]
pub(super) struct Series<T>(Vec<T>);

impl<T> Default for Series<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Merge> Series<T> {
    /// Adds an item. Of those that start outside `window`, only the last one before it is kept.
    pub(super) fn push(&mut self, item: T, window: &Range<Time>) {
        if item.start() <= window.start {
            self.0.clear();
        } else if item.start() > window.end {
            return;
        } else if self.0.len() == MOST_KEPT {
            self.0 = coarsened(&self.0, MOST_KEPT / 2);
        }
        self.0.push(item);
    }

    pub(super) fn last(&self) -> Option<&T> {
        self.0.last()
    }

    /// The items that start in `window`, after the last one that starts before it.
    pub(super) fn around(&self, window: &Range<Time>) -> &[T] {
        let count = |time| self.0.partition_point(|item| item.start() <= time);
        &self.0[count(window.start).saturating_sub(1)..count(window.end)]
    }
}

/// At most `most` items that stand for `items`. If there are more, their time is cut into that many
/// equal stretches, and those that start in the same stretch are merged.
pub(super) fn coarsened<T: Merge>(items: &[T], most: usize) -> Vec<T> {
    let [first, .., last] = items else { return items.to_vec() };
    if items.len() <= most {
        return items.to_vec();
    }
    let width = (last.start().0 - first.start().0) / most as u64 + 1;
    let stretches = items.iter().copied().chunk_by(|it| (it.start().0 - first.start().0) / width);
    stretches.into_iter().filter_map(|(_, items)| items.reduce(T::merged)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A time, and how many items this one stands for.
    impl Merge for (u64, usize) {
        fn start(&self) -> Time {
            Time(self.0)
        }

        fn merged(self, next: Self) -> Self {
            (self.0, self.1 + next.1)
        }
    }

    #[test]
    fn a_full_series_merges_its_items_and_loses_none() {
        let (mut series, always) = (Series::default(), Time::ZERO..Time::NEVER);
        (1..=MOST_KEPT as u64 + 9).for_each(|time| series.push((time, 1), &always));
        let items = series.around(&always);
        assert_eq!(items.len(), MOST_KEPT / 2 + 9);
        assert_eq!(items.iter().map(|it| it.1).sum::<usize>(), MOST_KEPT + 9);
    }
}
