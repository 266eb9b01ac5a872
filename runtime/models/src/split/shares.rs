//! Which layers each stage gets.

use std::ops::Range;

use crate::error::{ModelError, Result};

/// Gives each stage the number of layers that it asks for. The stages that ask for `None` share the
/// remaining layers equally, and the earlier of them take any remainder.
pub(super) fn of(counts: &[Option<u32>], layers: usize) -> Result<Vec<Range<usize>>> {
    let refuse = |cause| Err(ModelError::BadSplit(cause));
    if counts.is_empty() {
        return refuse("it has no device".into());
    }
    if let Some(stage) = counts.iter().position(|&count| count == Some(0)) {
        return refuse(format!("it gives stage {stage} no layers"));
    }
    let named: u64 = counts.iter().flatten().copied().map(u64::from).sum();
    let mut open = counts.iter().filter(|count| count.is_none()).count();
    if open == 0 && named != layers as u64 {
        return refuse(format!("its layers add up to {named}, and the model has {layers}"));
    }
    let least = named + open as u64;
    if least > layers as u64 {
        return refuse(format!(
            "its stages need {least} layers or more, and the model has {layers}"
        ));
    }

    let (mut left, mut end) = (layers - named as usize, 0);
    let share = |count: &Option<u32>| {
        let start = end;
        end += count.map(|count| count as usize).unwrap_or_else(|| {
            let share = left.div_ceil(open);
            (left, open) = (left - share, open - 1);
            share
        });
        start..end
    };
    Ok(counts.iter().map(share).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stages_with_no_count_share_the_rest() {
        assert_eq!(of(&[Some(25), None], 48).unwrap(), [0..25, 25..48]);
        assert_eq!(of(&[Some(1), Some(2)], 3).unwrap(), [0..1, 1..3]);
        assert_eq!(of(&[None, Some(2), None, None], 10).unwrap(), [0..3, 3..5, 5..8, 8..10]);
    }

    #[test]
    fn a_split_that_misses_the_models_depth_is_refused_with_both_numbers() {
        let cases: [(&[Option<u32>], &str); 6] = [
            (&[], "no device"),
            (&[Some(4), Some(0)], "stage 1 no layers"),
            (&[Some(1), Some(2)], "add up to 3, and the model has 4"),
            (&[Some(u32::MAX), Some(5)], "add up to 4294967300"),
            (&[Some(4), None], "need 5 layers or more, and the model has 4"),
            (&[None; 6], "need 6 layers or more"),
        ];
        for (counts, cause) in cases {
            let message = of(counts, 4).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
