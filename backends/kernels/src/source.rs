//! Puts the sources and the sizes together into one program.

use crate::reading::Reading;
use crate::{
    BAND_ROWS, CHOOSE_ROWS, DECODE_STAGES, Ending, MOST_EXPERTS, MOST_LOGITS, MOST_TOP_K, PAGE,
    ROW_THREADS, SAMPLE_THREADS, STEP, Tile,
};

/// Which instructions the kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA on `sm_90a`, whose reads multiply straight from shared memory. Its bits are
    /// [`Nvidia`](Self::Nvidia)'s.
    Hopper,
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
    let reading = Reading::new(dialect, head_size);
    let sizes = [
        ("HEAD", head_size),
        ("PAGE", PAGE),
        ("MOST_EXPERTS", MOST_EXPERTS),
        ("CHOOSE_ROWS", CHOOSE_ROWS),
        ("SAMPLE_THREADS", SAMPLE_THREADS),
        ("MOST_LOGITS", MOST_LOGITS),
        ("MOST_TOP_K", MOST_TOP_K),
        ("ROW_THREADS", ROW_THREADS),
        ("READ_THREADS", reading.threads),
        ("READ_QUERIES", reading.queries),
        ("READ_STAGES", reading.stages),
        ("DECODE_STAGES", dialect.stages(DECODE_STAGES)),
    ];
    let tiles = [
        ("WIDE", Tile::Wide),
        ("LARGE", Tile::Large),
        ("MEDIUM", Tile::Medium),
        ("SMALL", Tile::Small),
    ];
    let tiles = tiles.map(|(name, tile)| {
        format!("#define {name}_TILE {}\n", tile.geometry(dialect).parameters())
    });
    // Each file may use those before it.
    let files = [
        source!("table.cuh"),
        source!("softmax.cuh"),
        source!("attention.cu"),
        source!("reading.cu"),
        source!("product.cuh"),
        source!("matmul.cu"),
        source!("matmul_thin.cu"),
        source!("routing.cu"),
        source!("sampling.cu"),
        source!("groups.cu"),
        source!("window.cu"),
        source!("rows.cu"),
    ];
    let for_reads = match dialect {
        Dialect::Hopper => concat!(
            source!("panel.cuh"),
            source!("hopper.cuh"),
            source!("relay.cuh"),
            source!("reading_groups.cu"),
            source!("matmul_groups.cu"),
        ),
        _ => source!("reading_warps.cu"),
    };
    tiles.concat() + &preamble(dialect, &sizes) + &files.concat() + for_reads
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
        Dialect::Hopper | Dialect::Nvidia => source!("nvidia.cuh"),
        Dialect::Portable => source!("portable.cuh"),
    };
    let switches = [("HOPPER", Dialect::Hopper), ("PORTABLE", Dialect::Portable)]
        .map(|(name, meant)| format!("#define {name} {}\n", u8::from(dialect == meant)));
    sizes
        + &switches.concat()
        + source!("basics.cuh")
        + instructions
        + source!("numbers.cuh")
        + source!("shares.cuh")
}
