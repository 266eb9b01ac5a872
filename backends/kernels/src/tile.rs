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

/// The size of a product: `rows` rows, spread over `matrices` matrices of `columns` outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// An upper bound on the number of rows, over all of the matrices.
    pub rows: usize,
    /// At most how many of the matrices have rows to multiply.
    pub matrices: usize,
    /// How many results each row has.
    pub columns: usize,
}

/// How a block's threads are organised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Workers {
    /// Every warp of a thread block both fetches and multiplies, as in `matmul.cu`. A block takes
    /// one tile of results.
    Warps { down: usize, across: usize },
    /// Warp groups, as in `matmul_groups.cu`. A block fills a multiprocessor, and takes one tile
    /// after another.
    Groups,
    /// Warps that each take 8 rows by 16 columns, `depth` numbers at a time, as in
    /// `matmul_thin.cu`.
    Thin { depth: usize },
}

/// The results that one block of a matmul computes at a time. Every tile gives the same bits.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// The matmul that uses this tile.
    pub kernel: Kernel,
    height: usize,
    width: usize,
    workers: Workers,
    stages: usize,
}

impl Tile {
    /// The five sizes of matmul tile, in this order: wide, large, medium, narrow and small.
    pub(crate) fn all(dialect: Dialect) -> [Self; 5] {
        let tile = |kernel, height, width, workers, stages| Self {
            kernel,
            height,
            width,
            workers,
            stages,
        };
        let warps = Workers::Warps { down: 2, across: 2 };
        let (large, stages) =
            if dialect == Dialect::Hopper { (Workers::Groups, 6) } else { (warps, 3) };
        let deep = if dialect == Dialect::Portable { 3 } else { 6 };
        [
            // For the longest reads. Only Hopper has its kernel.
            tile(Kernel::MatmulWide, 128, 256, Workers::Groups, dialect.stages(4)),
            // For long reads, whose speed is limited by arithmetic.
            tile(Kernel::MatmulLarge, 128, 128, large, dialect.stages(stages)),
            // For short reads.
            tile(Kernel::MatmulMedium, 64, 64, warps, dialect.stages(4)),
            // For decoding with one matrix that has too few columns to give every multiprocessor a
            // block. Each block must then keep more loads in flight.
            tile(Kernel::MatmulNarrow, 16, 16, Workers::Thin { depth: 4 * STEP }, deep),
            // For decoding, which needs many blocks with many loads in flight. Its kernel always
            // fetches ahead, so it keeps its stages in every dialect.
            tile(Kernel::MatmulSmall, 16, 32, Workers::Thin { depth: 2 * STEP }, 3),
        ]
    }

    /// The matmul tile (a kernel, and the rows and columns that each of its blocks computes) that
    /// finishes a product soonest on this many `multiprocessors`.
    pub fn choose(dialect: Dialect, extent: Extent, multiprocessors: usize) -> Self {
        let [wide, large, medium, ..] = Self::all(dialect);
        let Extent { rows, matrices, .. } = extent;
        let tiles = |tile: Self| tile.tiles(extent);
        if dialect == Dialect::Hopper && rows >= 16 * matrices && 2 * tiles(large) > multiprocessors
        {
            // A `wide` tile does twice the work of a `large` one in about 3/2 of the time, but
            // leaves more of the multiprocessors idle in the last round of tiles.
            let rounds = |tile| tiles(tile).div_ceil(multiprocessors);
            return if 3 * rounds(wide) < 2 * rounds(large) { wide } else { large };
        }
        // Take the largest tile that is over half full, and keeps every multiprocessor busy.
        let suits = |&it: &Self| 2 * rows > matrices * it.height && tiles(it) >= multiprocessors;
        let larger = [large, medium].into_iter().find(suits);
        larger.unwrap_or_else(|| Self::thin(dialect, extent, multiprocessors))
    }

    /// The better of the two tiles that are made for a few rows.
    pub fn thin(dialect: Dialect, extent: Extent, multiprocessors: usize) -> Self {
        let [.., narrow, small] = Self::all(dialect);
        if extent.matrices == 1 && small.tiles(extent) <= multiprocessors { narrow } else { small }
    }

    /// How many blocks to launch for a product.
    pub fn blocks(&self, extent: Extent, multiprocessors: usize) -> usize {
        let most = if self.workers == Workers::Groups { multiprocessors } else { usize::MAX };
        self.tiles(extent).min(most)
    }

    pub(crate) fn threads(&self) -> usize {
        match self.workers {
            Workers::Warps { down, across } => down * across * WARP,
            Workers::Groups => (1 + self.height / GROUP_ROWS) * GROUP_THREADS,
            Workers::Thin { .. } => self.height / 8 * (self.width / 16) * WARP,
        }
    }

    pub(crate) fn shared_bytes(&self) -> usize {
        let pipeline = if self.workers == Workers::Groups { PIPELINE_BYTES } else { 0 };
        let row = if let Workers::Thin { depth } = self.workers { depth * 2 } else { STEP * 2 };
        self.stages * (self.height + self.width) * row + pipeline
    }

    /// The arguments of the tile's C++ template.
    pub(crate) fn parameters(&self) -> String {
        let Self { height, width, workers, stages, .. } = self;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_the_worst_spread_and_no_more() {
        let [.., small] = Tile::all(Dialect::Nvidia);
        let blocks = |rows, matrices, columns| small.blocks(Extent { rows, matrices, columns }, 1);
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
            (1, 1, 49_155, Kernel::MatmulSmall, Kernel::MatmulSmall),
            (1, 1, 2048, Kernel::MatmulNarrow, Kernel::MatmulNarrow),
            (512, 1, 2048, Kernel::MatmulMedium, Kernel::MatmulMedium),
            (1024, 1, 2048, Kernel::MatmulMedium, Kernel::MatmulLarge),
            (8192, 1, 2048, Kernel::MatmulLarge, Kernel::MatmulWide),
            (8192, 1, 128, Kernel::MatmulMedium, Kernel::MatmulMedium),
            (4096, 512, 2048, Kernel::MatmulSmall, Kernel::MatmulSmall),
        ] {
            let extent = Extent { rows, matrices, columns };
            assert_eq!(Tile::choose(Dialect::Nvidia, extent, 132).kernel, older, "{extent:?}");
            assert_eq!(Tile::choose(Dialect::Hopper, extent, 132).kernel, hopper, "{extent:?}");
        }
    }

    #[test]
    fn blocks_that_stay_are_no_more_than_the_multiprocessors() {
        let [wide, ..] = Tile::all(Dialect::Hopper);
        let extent = Extent { rows: 8192, matrices: 1, columns: 2048 };
        assert_eq!(wide.blocks(extent, 112), 112);
        assert_eq!(wide.blocks(Extent { rows: 129, ..extent }, 112), 16);
    }
}
