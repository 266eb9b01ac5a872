//! The sizes of tile that a matmul can use, and the choice among them.

use crate::{Dialect, GROUP_ROWS, GROUP_THREADS, Kernel, PIPELINE_BYTES, STEP, WARP, shares};

/// What a matmul does with its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epilogue {
    /// Stores the results in bf16.
    Store,
    /// Stores `silu(a) * b` of each pair of neighbouring results, in bf16.
    Gate,
    /// Scales the results, and adds them to f32 sums.
    Add,
    /// Scales the results, and stores them in f32, in rows without padding.
    Scores,
}

/// How many results one block of a matmul computes. Every tile gives the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tile {
    /// For the longest reads. Only Hopper has it.
    Wide,
    /// For long reads, whose speed is limited by arithmetic.
    Large,
    /// For short reads.
    Medium,
    /// For decoding, which needs many blocks with many loads in flight.
    Small,
}

/// The size of a product: `rows` rows, spread over `matrices` matrices of `columns` outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// At most how many rows there are in all.
    pub rows: usize,
    /// At most how many of the matrices have rows to multiply.
    pub matrices: usize,
    /// How many results each row has.
    pub columns: usize,
}

/// How a block's threads are organised.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Workers {
    /// Warps that all fetch and multiply, as in `matmul.cu`. A block takes one tile.
    Warps { down: usize, across: usize },
    /// Warp groups, as in `matmul_groups.cu`. A block fills a multiprocessor, and takes one tile
    /// after another.
    Groups,
    /// Warps that each take 8 rows by 16 columns, `depth` numbers at a time, as in `matmul_thin.cu`.
    Thin { depth: usize },
}

pub(crate) struct Geometry {
    height: usize,
    width: usize,
    workers: Workers,
    stages: usize,
}

impl Geometry {
    pub fn threads(&self) -> usize {
        match self.workers {
            Workers::Warps { down, across } => down * across * WARP,
            Workers::Groups => (1 + self.height / GROUP_ROWS) * GROUP_THREADS,
            Workers::Thin { .. } => self.height / 8 * (self.width / 16) * WARP,
        }
    }

    pub fn shared_bytes(&self) -> usize {
        let pipeline = if self.workers == Workers::Groups { PIPELINE_BYTES } else { 0 };
        let row =
            if let Workers::Thin { depth } = self.workers { depth * 2 + 16 } else { STEP * 2 };
        self.stages * (self.height + self.width) * row + pipeline
    }

    /// The arguments of the tile's C++ template.
    pub fn parameters(&self) -> String {
        let Self { height, width, workers, stages } = self;
        match workers {
            Workers::Warps { down, across } => {
                format!("{height}, {width}, {down}, {across}, {stages}")
            }
            Workers::Groups => format!("{height}, {width}, {stages}"),
            Workers::Thin { depth } => format!("{height}, {width}, {depth}, {stages}"),
        }
    }

    /// How many tiles cover a product, however its rows are spread over the matrices.
    fn tiles(&self, Extent { rows, matrices, columns }: Extent) -> usize {
        shares(rows, matrices, self.height) * columns.div_ceil(self.width)
    }
}

impl Tile {
    /// The tile that finishes a product soonest on this many `multiprocessors`.
    pub fn choose(dialect: Dialect, extent: Extent, multiprocessors: usize) -> Self {
        let Extent { rows, matrices, .. } = extent;
        let tiles = |tile: Self| tile.geometry(dialect).tiles(extent);
        if dialect == Dialect::Hopper
            && rows >= 16 * matrices
            && 2 * tiles(Self::Large) > multiprocessors
        {
            // A wide tile does twice the work in about 3/2 of the time, but leaves more of the
            // multiprocessors idle at the end.
            let rounds = |tile| tiles(tile).div_ceil(multiprocessors);
            let is_wide = 3 * rounds(Self::Wide) < 2 * rounds(Self::Large);
            return if is_wide { Self::Wide } else { Self::Large };
        }
        // Take the largest tile that is over half full, and keeps every multiprocessor busy.
        let suits = |&tile: &Self| {
            2 * rows > matrices * tile.geometry(dialect).height && tiles(tile) >= multiprocessors
        };
        [Self::Large, Self::Medium].into_iter().find(suits).unwrap_or(Self::Small)
    }

    /// The matmul that uses this tile.
    pub fn kernel(self) -> Kernel {
        match self {
            Self::Wide => Kernel::MatmulWide,
            Self::Large => Kernel::MatmulLarge,
            Self::Medium => Kernel::MatmulMedium,
            Self::Small => Kernel::MatmulSmall,
        }
    }

    /// How many blocks to launch for a product.
    pub fn blocks(self, dialect: Dialect, extent: Extent, multiprocessors: usize) -> usize {
        let geometry = self.geometry(dialect);
        let most = if geometry.workers == Workers::Groups { multiprocessors } else { usize::MAX };
        geometry.tiles(extent).min(most)
    }

    pub(crate) fn geometry(self, dialect: Dialect) -> Geometry {
        let warps = |down, across| Workers::Warps { down, across };
        let (height, width, workers, stages) = match self {
            Self::Wide => (128, 256, Workers::Groups, 4),
            Self::Large if dialect == Dialect::Hopper => (128, 128, Workers::Groups, 6),
            Self::Large => (128, 128, warps(2, 2), 3),
            Self::Medium => (64, 64, warps(2, 2), 4),
            Self::Small => (16, 32, Workers::Thin { depth: 2 * STEP }, 3),
        };
        // The thin kernel always fetches ahead, so it keeps its stages in every dialect.
        let stages = if self == Self::Small { stages } else { dialect.stages(stages) };
        Geometry { height, width, workers, stages }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_the_worst_spread_and_no_more() {
        let blocks = |rows, matrices, columns| {
            Tile::Small.blocks(Dialect::Nvidia, Extent { rows, matrices, columns }, 1)
        };
        for rows in 1..70_usize {
            let spreads =
                (0..=rows).flat_map(|a| (0..=rows - a).map(move |b| [a, b, rows - a - b]));
            let tiles = spreads.map(|spread| spread.iter().map(|n| n.div_ceil(16)).sum::<usize>());
            assert_eq!(Some(blocks(rows, 3, 32)), tiles.max(), "{rows} rows");
            assert_eq!(blocks(rows, 1, 33), 2 * rows.div_ceil(16));
        }
    }

    #[test]
    fn tiles_grow_with_the_rows_of_one_matrix() {
        for (rows, matrices, columns, older, hopper) in [
            (1, 1, 49_155, Tile::Small, Tile::Small),
            (512, 1, 2048, Tile::Medium, Tile::Medium),
            (1024, 1, 2048, Tile::Medium, Tile::Large),
            (8192, 1, 2048, Tile::Large, Tile::Wide),
            (8192, 1, 128, Tile::Medium, Tile::Medium),
            (4096, 512, 2048, Tile::Small, Tile::Small),
        ] {
            let extent = Extent { rows, matrices, columns };
            assert_eq!(Tile::choose(Dialect::Nvidia, extent, 132), older, "{extent:?}");
            assert_eq!(Tile::choose(Dialect::Hopper, extent, 132), hopper, "{extent:?}");
        }
    }

    #[test]
    fn blocks_that_stay_are_no_more_than_the_multiprocessors() {
        let extent = Extent { rows: 8192, matrices: 1, columns: 2048 };
        assert_eq!(Tile::Wide.blocks(Dialect::Hopper, extent, 112), 112);
        assert_eq!(Tile::Wide.blocks(Dialect::Hopper, Extent { rows: 129, ..extent }, 112), 16);
    }
}
