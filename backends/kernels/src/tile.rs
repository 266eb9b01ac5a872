//! The tiles of a matmul, and which suits a product.

use crate::{Dialect, STEP, WARP, shares};

/// What a matmul does with its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Stores them in bf16.
    Store,
    /// Stores `silu(a) * b` of each two neighbours, in bf16.
    Gate,
    /// Scales them and adds them to f32 sums.
    Add,
    /// Scales them and stores them in f32, in rows without padding.
    Scores,
}

/// How many results one block of a matmul computes. Every tile gives the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tile {
    /// For long reads, which arithmetic bounds.
    Large,
    /// For short reads.
    Medium,
    /// For decoding, which needs many blocks with many loads in flight.
    Small,
}

/// The parameters of `Tile` in `matmul.cu`.
pub(crate) struct Geometry {
    pub height: usize,
    pub width: usize,
    pub warps_down: usize,
    pub warps_across: usize,
    pub stages: usize,
}

impl Geometry {
    pub fn threads(&self) -> usize {
        self.warps_down * self.warps_across * WARP
    }

    pub fn shared_bytes(&self, dialect: Dialect) -> usize {
        dialect.stages(self.stages) * (self.height + self.width) * STEP * 2
    }
}

impl Tile {
    /// The largest tile that is mostly full and keeps `multiprocessors` busy, when `rows` rows are
    /// spread over `matrices` matrices of `columns` outputs.
    pub fn choose(rows: usize, matrices: usize, columns: usize, multiprocessors: usize) -> Self {
        let suits = |tile: &Self| {
            2 * rows > matrices * tile.geometry().height
                && tile.blocks(rows, matrices, columns) >= multiprocessors
        };
        [Self::Large, Self::Medium].into_iter().find(suits).unwrap_or(Self::Small)
    }

    /// The blocks that cover such a product, however the rows are spread.
    pub fn blocks(self, rows: usize, matrices: usize, columns: usize) -> usize {
        let Geometry { height, width, .. } = self.geometry();
        shares(rows, matrices, height) * columns.div_ceil(width)
    }

    pub(crate) fn geometry(self) -> Geometry {
        let (height, width, warps_down, warps_across, stages) = match self {
            Self::Large => (128, 128, 2, 2, 3),
            Self::Medium => (64, 64, 2, 2, 4),
            Self::Small => (16, 32, 1, 2, 8),
        };
        Geometry { height, width, warps_down, warps_across, stages }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_the_worst_spread_and_no_more() {
        for rows in 1..70_usize {
            let spreads =
                (0..=rows).flat_map(|a| (0..=rows - a).map(move |b| [a, b, rows - a - b]));
            let tiles = spreads.map(|spread| spread.iter().map(|n| n.div_ceil(16)).sum::<usize>());
            assert_eq!(Some(Tile::Small.blocks(rows, 3, 32)), tiles.max(), "{rows} rows");
            assert_eq!(Tile::Small.blocks(rows, 1, 33), 2 * rows.div_ceil(16));
        }
    }

    #[test]
    fn tiles_grow_with_the_rows_of_one_matrix() {
        assert_eq!(Tile::choose(1, 1, 49_155, 132), Tile::Small);
        assert_eq!(Tile::choose(512, 1, 2048, 132), Tile::Medium);
        assert_eq!(Tile::choose(8192, 1, 2048, 132), Tile::Large);
        assert_eq!(Tile::choose(8192, 512, 2048, 132), Tile::Small);
    }
}
