//! The tiles of a matmul, and which suits a product.

use crate::{Dialect, GROUP_ROWS, GROUP_THREADS, RELAY_BYTES, STEP, WARP, shares};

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
    /// For the longest reads. Only Hopper has it.
    Wide,
    /// For long reads, which arithmetic bounds.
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
    /// At most how many matrices have any.
    pub matrices: usize,
    /// The results in a row.
    pub columns: usize,
}

/// Who works on a tile.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Crew {
    /// Warps that all fetch and multiply, as in `matmul.cu`. Their block takes one tile.
    Warps { down: usize, across: usize },
    /// Groups of warps, as in `matmul_groups.cu`. Their block fills a multiprocessor, and takes
    /// tile after tile.
    Groups,
    /// Warps that each take 8 rows by 16 columns, `depth` numbers at a time, as in `matmul_thin.cu`.
    Thin { depth: usize },
}

pub(crate) struct Geometry {
    height: usize,
    width: usize,
    crew: Crew,
    stages: usize,
}

impl Geometry {
    pub fn threads(&self) -> usize {
        match self.crew {
            Crew::Warps { down, across } => down * across * WARP,
            Crew::Groups => (1 + self.height / GROUP_ROWS) * GROUP_THREADS,
            Crew::Thin { .. } => self.height / 8 * (self.width / 16) * WARP,
        }
    }

    pub fn shared_bytes(&self) -> usize {
        let relay = if self.crew == Crew::Groups { RELAY_BYTES } else { 0 };
        let row = if let Crew::Thin { depth } = self.crew { depth * 2 + 16 } else { STEP * 2 };
        self.stages * (self.height + self.width) * row + relay
    }

    /// The parameters of its template in the sources.
    pub fn parameters(&self) -> String {
        let Self { height, width, crew, stages } = self;
        match crew {
            Crew::Warps { down, across } => {
                format!("{height}, {width}, {down}, {across}, {stages}")
            }
            Crew::Groups => format!("{height}, {width}, {stages}"),
            Crew::Thin { depth } => format!("{height}, {width}, {depth}, {stages}"),
        }
    }

    /// The tiles that cover a product, however its rows are spread.
    fn tiles(&self, Extent { rows, matrices, columns }: Extent) -> usize {
        shares(rows, matrices, self.height) * columns.div_ceil(self.width)
    }
}

impl Tile {
    /// The tile that does a product soonest on so many `multiprocessors`.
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
        // The largest that is mostly full and keeps them all busy.
        let suits = |&tile: &Self| {
            2 * rows > matrices * tile.geometry(dialect).height && tiles(tile) >= multiprocessors
        };
        [Self::Large, Self::Medium].into_iter().find(suits).unwrap_or(Self::Small)
    }

    /// The blocks that cover a product.
    pub fn blocks(self, dialect: Dialect, extent: Extent, multiprocessors: usize) -> usize {
        let geometry = self.geometry(dialect);
        let most = if geometry.crew == Crew::Groups { multiprocessors } else { usize::MAX };
        geometry.tiles(extent).min(most)
    }

    pub(crate) fn geometry(self, dialect: Dialect) -> Geometry {
        let warps = |down, across| Crew::Warps { down, across };
        let (height, width, crew, stages) = match self {
            Self::Wide => (128, 256, Crew::Groups, 4),
            Self::Large if dialect == Dialect::Hopper => (128, 128, Crew::Groups, 6),
            Self::Large => (128, 128, warps(2, 2), 3),
            Self::Medium => (64, 64, warps(2, 2), 4),
            Self::Small => (16, 32, Crew::Thin { depth: 2 * STEP }, 3),
        };
        // The thin kernel has no walk without fetching ahead.
        let stages = if self == Self::Small { stages } else { dialect.stages(stages) };
        Geometry { height, width, crew, stages }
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
