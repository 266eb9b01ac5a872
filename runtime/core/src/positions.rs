//! A filter for hot loops whose test is as good as random, such as whether an expert has any rows.

/// Replaces `found` with the position of each of `items` that passes `test`.
///
/// Nothing branches on the test's result, so this is several times quicker than `filter` where the
/// processor can't predict that result.
#[inline]
pub fn positions<T>(items: &[T], mut test: impl FnMut(&T) -> bool, found: &mut Vec<usize>) {
    found.resize(items.len(), 0);
    let mut count = 0;
    for (at, item) in items.iter().enumerate() {
        found[count] = at;
        count += usize::from(test(item));
    }
    found.truncate(count);
}

#[cfg(test)]
mod tests {
    use super::positions;

    #[test]
    fn it_finds_what_a_filter_finds_whatever_the_list_held_before() {
        let mut found = vec![9; 3];
        for bits in 0..64_u32 {
            let items: Vec<_> = (0..bits % 7).map(|at| bits >> at & 1 == 1).collect();
            positions(&items, |&passes| passes, &mut found);
            assert_eq!(found, (0..items.len()).filter(|&at| items[at]).collect::<Vec<_>>());
        }
    }
}
