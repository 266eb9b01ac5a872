//! Puts the sources and the sizes together into one program.

use crate::tile::Geometry;
use crate::{
    BAND_ROWS, CHOOSE_ROWS, DECODE_STAGES, Ending, MOST_EXPERTS, PAGE, PEAK_THREADS, READ_STAGES,
    READ_THREADS, ROW_THREADS, STEP, Tile, WEIGHT_ROWS, read_queries,
};

/// Which instructions the kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA, with tensor cores and asynchronous copies.
    Nvidia,
    /// HIP, with nothing that only some GPUs have: waves of 32 or 64, and 64 KiB of shared memory.
    Portable,
}

impl Dialect {
    /// How many shared buffers a kernel has. Only asynchronous copies gain from more than one.
    pub(crate) fn stages(self, wanted: usize) -> usize {
        if self == Self::Portable { 1 } else { wanted }
    }
}

/// A file's text, under its own name in a compiler's messages.
macro_rules! source {
    ($name:literal) => {
        concat!("#line 1 \"", $name, "\"\n", include_str!(concat!("../sources/", $name)))
    };
}
pub(crate) use source;

/// The C++17 source of every kernel, for one of the [`HEAD_SIZES`](crate::HEAD_SIZES). It needs
/// no headers.
pub fn program(dialect: Dialect, head_size: usize) -> String {
    let sizes = [
        ("HEAD", head_size),
        ("PAGE", PAGE),
        ("WEIGHT_ROWS", WEIGHT_ROWS),
        ("MOST_EXPERTS", MOST_EXPERTS),
        ("CHOOSE_ROWS", CHOOSE_ROWS),
        ("PEAK_THREADS", PEAK_THREADS),
        ("ROW_THREADS", ROW_THREADS),
        ("READ_THREADS", READ_THREADS),
        ("READ_QUERIES", read_queries(head_size)),
        ("READ_STAGES", dialect.stages(READ_STAGES)),
        ("DECODE_STAGES", dialect.stages(DECODE_STAGES)),
    ];
    let tiles = [("LARGE", Tile::Large), ("MEDIUM", Tile::Medium), ("SMALL", Tile::Small)];
    let tiles = tiles.map(|(name, tile)| {
        let Geometry { height, width, warps_down, warps_across, stages } = tile.geometry();
        let stages = dialect.stages(stages);
        format!("#define {name}_TILE {height}, {width}, {warps_down}, {warps_across}, {stages}\n")
    });
    // Each file may use those before it.
    let files = [
        source!("table.cuh"),
        source!("softmax.cuh"),
        source!("attention.cu"),
        source!("matmul.cu"),
        source!("routing.cu"),
        source!("peaks.cu"),
        source!("groups.cu"),
        source!("window.cu"),
        source!("rows.cu"),
    ];
    tiles.concat() + &preamble(dialect, &sizes) + &files.concat()
}

/// What every program starts with, and its own `sizes`.
pub(crate) fn preamble(dialect: Dialect, sizes: &[(&str, usize)]) -> String {
    let usual = [
        ("STEP", STEP),
        ("BAND_ROWS", BAND_ROWS),
        ("STORE", Ending::Store as usize),
        ("GATE", Ending::Gate as usize),
        ("ADD", Ending::Add as usize),
        ("SCORES", Ending::Scores as usize),
    ];
    let sizes = usual.iter().chain(sizes);
    let sizes: String =
        sizes.map(|(name, size)| format!("constexpr int {name} = {size};\n")).collect();
    let instructions = match dialect {
        Dialect::Nvidia => concat!("#define PORTABLE 0\n", source!("nvidia.cuh")),
        Dialect::Portable => concat!("#define PORTABLE 1\n", source!("portable.cuh")),
    };
    sizes + source!("basics.cuh") + instructions + source!("numbers.cuh") + source!("shares.cuh")
}
