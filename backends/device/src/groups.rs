//! How a layer's experts are grouped for batched matmuls, and where each one's rows lie.
//!
//! A strided batch multiplies matrices that all have the same height, so each expert's rows are
//! padded to the height of the busiest expert in its group. Sorting the experts by their number of
//! rows first puts similar heights together, which keeps the padding small.
//!
//! ```
//! use laneway_device::Rows;
//! use laneway_device::groups::{ExpertMatmul, Layout, Path};
//!
//! let demands = [(0, Rows(2)), (1, Rows(0)), (2, Rows(5))];
//! let layout = Layout::new(demands, ExpertMatmul::Sorted, Rows(10));
//! assert!(layout.groups[0].places().eq([(2, Rows(0)), (0, Rows(5))]));
//! assert_eq!(Layout::new(demands, ExpertMatmul::Sorted, Rows(9)).path, Path::NoRoom);
//! ```

use std::cmp::Reverse;
use std::ops::Range;
use std::str::FromStr;

use crate::Rows;

/// The most experts in a group. A device needs scratch memory for that many experts' weights, side
/// by side.
pub const GROUP: usize = 16;

/// [`ExpertMatmul::Auto`] batches only if the mean number of rows for each expert in use is in this
/// range, which is an estimate. With fewer rows, copying the weights side by side is most of the
/// work. With more, a single expert's matmul already keeps a GPU busy.
const WORTH_BATCHING: Range<usize> = 4..1024;

/// The most padding that [`ExpertMatmul::Auto`] accepts, in percent of the step's routed rows.
const WORTH_PADDING: Slack = Slack(60);

/// How experts' matmuls are issued. It parses from `auto`, `sorted` and `one-by-one`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ExpertMatmul {
    /// Batches the experts in sorted groups if those that have rows average 4 to 1,023 rows each,
    /// and padding adds at most 60%. Otherwise they run one by one.
    #[default]
    Auto,
    /// Batches the experts in sorted groups whenever the padding fits the buffers.
    Sorted,
    /// One matmul for each expert, with no padding.
    OneByOne,
}

impl FromStr for ExpertMatmul {
    type Err = UnknownExpertMatmul;

    fn from_str(name: &str) -> Result<Self, UnknownExpertMatmul> {
        let all = [Self::Auto, Self::Sorted, Self::OneByOne];
        all.into_iter().find(|way| way.to_string() == name).ok_or(UnknownExpertMatmul)
    }
}

/// The error from parsing a name that is not an [`ExpertMatmul`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("experts' matmuls are auto, sorted or one-by-one")]
#[non_exhaustive]
pub struct UnknownExpertMatmul;

/// The extra rows that buffers keep for padding, in percent of the tallest step's routed rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slack(pub u32);

impl Default for Slack {
    /// 200% of the routed rows. The padding is never more than [`GROUP`] times the step's height,
    /// so this is always enough if a row goes to 8 experts or more.
    fn default() -> Self {
        Self(200)
    }
}

impl Slack {
    /// How many rows a buffer needs in order to hold `routed` rows and this much padding.
    pub fn room(self, routed: Rows) -> Rows {
        let spare = (u64::from(routed.0) * u64::from(self.0)).div_ceil(100);
        routed + spare.try_into().map_or(Rows::MAX, Rows)
    }
}

/// Whether a [`Layout`] batches its experts, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The experts are batched. Every group but the last has [`GROUP`] experts.
    Sorted,
    /// Each expert is a group of its own, because the setting asks for that or `Auto` finds that
    /// batching would not pay.
    OneByOne,
    /// Each expert is a group of its own, because the padding didn't fit.
    NoRoom,
}

/// Experts whose matmuls are issued together, as one batched call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The experts' ids, the busiest first.
    pub experts: Vec<u32>,
    /// The row at which the first expert's rows start.
    pub first_row: Rows,
    /// How many rows the busiest expert has. The others are padded to this height.
    pub height: Rows,
}

impl Group {
    /// Each expert's id, and the row of the buffer at which its rows start.
    pub fn places(&self) -> impl Iterator<Item = (u32, Rows)> {
        let starts = std::iter::successors(Some(self.first_row), |&row| Some(row + self.height));
        self.experts.iter().copied().zip(starts)
    }
}

/// How the experts that run together are grouped. They are one layer's experts in one step or, with
/// an expert cache, those of one `SlotQueue::run` call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The groups, the tallest first, with no gap between their rows.
    pub groups: Vec<Group>,
    /// How many rows all the groups take, padding included.
    pub rows: Rows,
    /// Whether the groups are batches, and if not, why.
    pub path: Path,
}

impl Layout {
    /// Lays out `demands`, each an expert and the rows routed to it, in buffers of `room` rows.
    ///
    /// Experts without rows are left out, and the lower id comes first on a tie. The layout fits in
    /// `room` whenever the rows fit without padding.
    pub fn new(
        demands: impl IntoIterator<Item = (u32, Rows)>,
        matmul: ExpertMatmul,
        room: Rows,
    ) -> Self {
        let mut busy: Vec<_> = demands.into_iter().filter(|&(_, rows)| rows > Rows::ZERO).collect();
        busy.sort_unstable_by_key(|&(expert, rows)| (Reverse(rows), expert));

        let routed: Rows = busy.iter().map(|&(_, rows)| rows).sum();
        let mean = routed.get() / busy.len().max(1);
        let padded: usize = busy.chunks(GROUP).map(|group| group[0].1.get() * group.len()).sum();
        let path = match matmul {
            ExpertMatmul::OneByOne => Path::OneByOne,
            ExpertMatmul::Auto if !WORTH_BATCHING.contains(&mean) => Path::OneByOne,
            ExpertMatmul::Auto if padded > WORTH_PADDING.room(routed).get() => Path::OneByOne,
            _ if padded > room.get() => Path::NoRoom,
            _ => Path::Sorted,
        };

        let (mut groups, mut rows) = (Vec::new(), Rows::ZERO);
        for members in busy.chunks(if path == Path::Sorted { GROUP } else { 1 }) {
            let (experts, height) = (members.iter().map(|&(id, _)| id).collect(), members[0].1);
            groups.push(Group { experts, first_row: rows, height });
            rows += Rows::of(height.get() * members.len());
        }
        Self { groups, rows, path }
    }
}
