//! How a stored tensor differs from the weight that a program needs.

/// A change to a vector's numbers as it is loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Conversion {
    AddOne,
    /// `-exp(x)`.
    NegativeExp,
    /// Multiplies the first `count` numbers by `factor`.
    ScaleFirst {
        count: usize,
        factor: f32,
    },
    /// Transposes a matrix that has this many columns.
    Transpose {
        columns: usize,
    },
}

impl Conversion {
    pub(crate) fn apply(self, mut numbers: Vec<f32>) -> Vec<f32> {
        match self {
            Self::AddOne => numbers.iter_mut().for_each(|it| *it += 1.0),
            Self::NegativeExp => numbers.iter_mut().for_each(|it| *it = -it.exp()),
            Self::ScaleFirst { count, factor } => {
                numbers.iter_mut().take(count).for_each(|it| *it *= factor);
            }
            Self::Transpose { columns } => {
                let column = |first| numbers.iter().copied().skip(first).step_by(columns);
                return (0..columns).flat_map(column).collect();
            }
        }
        numbers
    }
}

/// Says that a tensor's rows are stored in groups, such as one for each head, and that each group
/// has some rows of each of several matrices. This lists how many rows a group has of each.
#[derive(Clone, Debug)]
pub(crate) struct Interleaving(pub(crate) Vec<usize>);

impl Interleaving {
    /// Reorders the `bytes` of a tensor with so many `rows`, so that one matrix follows another.
    /// Rows can be moved whole, since no quantised block spans two rows.
    pub(crate) fn undo(&self, bytes: &mut [u8], rows: usize) {
        let (stored, row) = (bytes.to_vec(), bytes.len() / rows);
        let (mut start, mut done) = (0, 0);
        for size in self.0.iter().map(|rows| rows * row) {
            for group in stored.chunks_exact(self.0.iter().sum::<usize>() * row) {
                bytes[done..][..size].copy_from_slice(&group[start..][..size]);
                done += size;
            }
            start += size;
        }
    }
}
