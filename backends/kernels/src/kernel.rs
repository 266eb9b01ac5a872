//! The kernels by name, with the threads and shared memory that each is launched with.

use std::ffi::CStr;

use crate::bands::{self, BAND_THREADS, BandHeight};
use crate::reading::Reading;
use crate::{CHOOSE_ROWS, DECODE_STAGES, Dialect, PAGE, ROW_THREADS, SAMPLE_THREADS, Tile, WARP};

/// An entry point of the [`program`](crate::program). Its source lists its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kernel {
    /// Looks up a row's embedding. A block takes a row.
    Embed,
    /// Turns bytes into operands. A block takes a row.
    CentrePixels,
    /// Norms every row. A block takes a row.
    NormRows,
    /// Norms the rows that logits come from. A block takes a span.
    NormOutputs,
    /// Centres and norms every row. A block takes a row.
    LayerNorm,
    /// Norms each query head and key head. A block takes a row.
    NormHeads,
    /// Adds a bias to operands, and perhaps applies GELU. A block takes a row.
    BiasOperand,
    /// Adds a bias to hidden states. A block takes a row.
    BiasHidden,
    /// Turns queries and keys, and fills the cache. A block takes a row.
    RopeAndCache,
    /// Attention for spans of several rows.
    AttendRows,
    /// Attention in which every row sees the same positions.
    AttendFully,
    /// Attention for spans of one row, split along the cache.
    AttendSegments,
    /// Joins what [`AttendSegments`](Self::AttendSegments) split.
    FoldSegments,
    /// Turns a router's scores into routes.
    Choose,
    /// Narrows the routes to those of some experts. It takes one block.
    OpenWindow,
    /// Fetches the host's results, each to its route's row. A block takes one.
    PlaceRows,
    /// Adds up a row's experts. A block takes a row.
    Combine,
    /// Draws a token, and finds how likely it is. A block takes a row of logits.
    SampleRows,
    /// Gives the ring's slots to some of the experts that have routes. It is one block.
    DealRing,
    /// Copies bf16 matrices to the ring. A block takes a band.
    GatherWeights,
    /// Fetches words from pinned memory. It is one block.
    CopyWords,
    /// Puts each expert's rows together.
    GatherRows,
    /// Gates the results of a library's matmul.
    GatePairs,
    /// Widens quantised matrices into the ring. A block takes a band.
    Widen,
    /// Looks up a row's quantised embedding. A block takes a row.
    EmbedBands,
    /// Multiplies by quantised weights, which it widens as it goes.
    MatmulBands(BandHeight),
    /// Multiplies by one matrix, or by each route's expert.
    Matmul(Tile),
}

impl Kernel {
    /// The kernels of a [quantised matrix's program](crate::Bands::program).
    pub const BANDS: [Self; 4] = [
        Self::Widen,
        Self::EmbedBands,
        Self::MatmulBands(BandHeight::Short),
        Self::MatmulBands(BandHeight::Tall),
    ];

    /// The other kernels that every dialect has.
    const ALL: [Self; 26] = [
        Self::Embed,
        Self::CentrePixels,
        Self::NormRows,
        Self::NormOutputs,
        Self::LayerNorm,
        Self::NormHeads,
        Self::BiasOperand,
        Self::BiasHidden,
        Self::RopeAndCache,
        Self::AttendRows,
        Self::AttendFully,
        Self::AttendSegments,
        Self::FoldSegments,
        Self::Choose,
        Self::OpenWindow,
        Self::PlaceRows,
        Self::Combine,
        Self::SampleRows,
        Self::DealRing,
        Self::GatherWeights,
        Self::CopyWords,
        Self::GatherRows,
        Self::GatePairs,
        Self::Matmul(Tile::Large),
        Self::Matmul(Tile::Medium),
        Self::Matmul(Tile::Small),
    ];

    /// Every kernel of a dialect's [`program`](crate::program).
    pub fn all(dialect: Dialect) -> Vec<Self> {
        let wide = (dialect == Dialect::Hopper).then_some(Self::Matmul(Tile::Wide));
        Self::ALL.into_iter().chain(wide).collect()
    }

    /// Its symbol in the compiled program.
    pub fn name(self) -> &'static CStr {
        match self {
            Self::Embed => c"embed",
            Self::CentrePixels => c"centre_pixels",
            Self::NormRows => c"norm_rows",
            Self::NormOutputs => c"norm_outputs",
            Self::LayerNorm => c"layer_norm",
            Self::NormHeads => c"norm_heads",
            Self::BiasOperand => c"bias_operand",
            Self::BiasHidden => c"bias_hidden",
            Self::RopeAndCache => c"rope_and_cache",
            Self::AttendRows => c"attend_rows",
            Self::AttendFully => c"attend_fully",
            Self::AttendSegments => c"attend_segments",
            Self::FoldSegments => c"fold_segments",
            Self::Choose => c"choose",
            Self::OpenWindow => c"open_window",
            Self::PlaceRows => c"place_rows",
            Self::Combine => c"combine",
            Self::SampleRows => c"sample_rows",
            Self::DealRing => c"deal_ring",
            Self::GatherWeights => c"gather_weights",
            Self::CopyWords => c"copy_words",
            Self::GatherRows => c"gather_rows",
            Self::GatePairs => c"gate_pairs",
            Self::Widen => c"widen",
            Self::EmbedBands => c"embed_bands",
            Self::MatmulBands(BandHeight::Short) => c"matmul_short_bands",
            Self::MatmulBands(BandHeight::Tall) => c"matmul_tall_bands",
            Self::Matmul(Tile::Wide) => c"matmul_wide",
            Self::Matmul(Tile::Large) => c"matmul_large",
            Self::Matmul(Tile::Medium) => c"matmul_medium",
            Self::Matmul(Tile::Small) => c"matmul_small",
        }
    }

    /// The threads in one of its blocks.
    pub fn threads(self, dialect: Dialect, head_size: usize) -> usize {
        match self {
            Self::AttendRows | Self::AttendFully => Reading::new(dialect, head_size).threads,
            Self::AttendSegments => WARP,
            Self::FoldSegments => head_size / 2,
            Self::SampleRows => SAMPLE_THREADS,
            Self::Choose => CHOOSE_ROWS * WARP,
            Self::Matmul(tile) => tile.geometry(dialect).threads(),
            Self::Widen | Self::EmbedBands | Self::MatmulBands(_) => BAND_THREADS,
            _ => ROW_THREADS,
        }
    }

    /// The shared memory that it is given at launch.
    pub fn shared_bytes(self, dialect: Dialect, head_size: usize) -> usize {
        let page = 2 * PAGE * head_size * 2;
        match self {
            Self::AttendRows | Self::AttendFully => Reading::new(dialect, head_size).shared_bytes,
            Self::AttendSegments => dialect.stages(DECODE_STAGES) * page,
            Self::Matmul(tile) => tile.geometry(dialect).shared_bytes(),
            Self::Widen | Self::EmbedBands => bands::shared_bytes(0),
            Self::MatmulBands(height) => bands::shared_bytes(height.rows(dialect)),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HEAD_SIZES;

    #[test]
    fn every_kernel_fits_the_least_shared_memory_that_its_dialect_runs_on() {
        let limits = [(Dialect::Hopper, 227), (Dialect::Nvidia, 99), (Dialect::Portable, 64)];
        for (dialect, kibibytes) in limits {
            for kernel in Kernel::all(dialect).into_iter().chain(Kernel::BANDS) {
                for head_size in HEAD_SIZES {
                    let bytes = kernel.shared_bytes(dialect, head_size);
                    assert!(bytes <= kibibytes << 10, "{kernel:?} in {dialect:?}");
                }
            }
        }
    }
}
