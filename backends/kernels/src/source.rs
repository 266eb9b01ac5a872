//! Joins the kernels' source files, and the constants that they use, into the text to compile.

use crate::reading::Reading;
use crate::{
    CHOOSE_ROWS, Epilogue, MOST_EXPERTS, MOST_LOGITS, MOST_TOP_K, MOST_TOP_LOGPROBS, PAGE,
    ROW_BLOCK, ROW_THREADS, SAMPLE_THREADS, STEP, Tile, attention,
};

/// Which instructions the kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA on `sm_90a`, where the kernels for reads multiply straight from shared memory. It gives
    /// the same bits as [`Nvidia`](Self::Nvidia).
    Hopper,
    /// CUDA, with tensor cores and asynchronous copies.
    Nvidia,
    /// HIP for any AMD GPU: it works with waves of 32 or 64, and needs only 64 KiB of shared
    /// memory.
    Portable,
}

impl Dialect {
    /// How many buffers in shared memory a kernel gets if it asks for `wanted`. More than one helps
    /// only in a dialect whose copies are asynchronous.
    pub(crate) fn stages(self, wanted: usize) -> usize {
        if self == Self::Portable { 1 } else { wanted }
    }
}

/// A source file's text, after a `#line` that makes the compiler's messages name the file.
macro_rules! source_file {
    ($name:literal) => {
        concat!("#line 1 \"", $name, "\"\n", include_str!(concat!("../sources/", $name)))
    };
}
pub(crate) use source_file;

/// The C++17 source of the [main kernels](crate::Kernel::main), for one of the
/// [`HEAD_SIZES`](crate::HEAD_SIZES). It needs no headers.
pub fn source(dialect: Dialect, head_size: usize) -> String {
    let reading = Reading::new(dialect, head_size);
    let sizes = [
        ("HEAD", head_size),
        ("PAGE", PAGE),
        ("MOST_EXPERTS", MOST_EXPERTS),
        ("CHOOSE_ROWS", CHOOSE_ROWS),
        ("SAMPLE_THREADS", SAMPLE_THREADS),
        ("MOST_LOGITS", MOST_LOGITS),
        ("MOST_TOP_K", MOST_TOP_K),
        ("MOST_TOP_LOGPROBS", MOST_TOP_LOGPROBS),
        ("ROW_THREADS", ROW_THREADS),
        ("READ_THREADS", reading.threads),
        ("READ_QUERIES", reading.queries),
        ("READ_STAGES", reading.stages),
        ("HELD_NUMBERS", reading.held),
        ("NEAR_NUMBERS", reading.near),
    ];
    let sizes = [&sizes[..], &attention::sizes(dialect, head_size), &crate::delta::SIZES].concat();
    let is_wide = attention::is_wide(head_size);
    let tiles = ["WIDE", "LARGE", "MEDIUM", "NARROW", "SMALL"].into_iter().zip(Tile::all(dialect));
    let tiles = tiles.map(|(name, tile)| format!("#define {name}_TILE {}\n", tile.parameters()));
    // Each file may use the files before it.
    let files = [
        source_file!("table.cuh"),
        source_file!("softmax.cuh"),
        source_file!("team.cuh"),
        source_file!("attention.cu"),
        source_file!("rope.cuh"),
        source_file!("rope.cu"),
        source_file!("indexer.cu"),
        source_file!("sparse.cu"),
        source_file!("reading.cu"),
        source_file!("product.cuh"),
        source_file!("matmul.cu"),
        source_file!("matmul_thin.cu"),
        source_file!("routing.cu"),
        source_file!("candidates.cuh"),
        source_file!("sampling.cu"),
        source_file!("groups.cu"),
        source_file!("window.cu"),
        source_file!("rows.cu"),
        source_file!("elements.cu"),
        source_file!("streams.cu"),
        source_file!("gates.cu"),
        source_file!("states.cuh"),
        source_file!("convolve.cu"),
        source_file!("delta_state.cuh"),
        source_file!("delta.cu"),
    ];
    let for_hopper = match dialect {
        Dialect::Hopper => concat!(
            source_file!("panel.cuh"),
            source_file!("hopper.cuh"),
            source_file!("pipeline.cuh"),
            source_file!("group_softmax.cuh"),
            source_file!("matmul_groups.cu"),
        ),
        _ => "",
    };
    let for_reads = match (dialect, is_wide) {
        (Dialect::Hopper, false) => source_file!("reading_groups.cu"),
        (Dialect::Hopper, true) => source_file!("reading_wide.cu"),
        (_, false) => source_file!("reading_warps.cu"),
        (_, true) => source_file!("reading_teams.cu"),
    };
    let macros = String::from_iter(tiles) + &format!("#define WIDE_HEADS {}\n", u8::from(is_wide));
    macros + &preamble(dialect, &sizes) + &files.concat() + for_hopper + for_reads
}

/// The start of every source: the constants, including `sizes`, and the basic functions.
pub(crate) fn preamble(dialect: Dialect, sizes: &[(&str, usize)]) -> String {
    let usual = [
        ("STEP", STEP),
        ("ROW_BLOCK", ROW_BLOCK),
        ("STORE", Epilogue::Store as usize),
        ("GATE", Epilogue::Gate as usize),
        ("ADD", Epilogue::Add as usize),
        ("SCORES", Epilogue::Scores as usize),
    ];
    let sizes = usual.iter().chain(sizes);
    let sizes: String =
        sizes.map(|(name, size)| format!("constexpr int {name} = {size};\n")).collect();
    let instructions = match dialect {
        Dialect::Hopper | Dialect::Nvidia => source_file!("nvidia.cuh"),
        Dialect::Portable => source_file!("portable.cuh"),
    };
    let switches = [("HOPPER", Dialect::Hopper), ("PORTABLE", Dialect::Portable)]
        .map(|(name, meant)| format!("#define {name} {}\n", u8::from(dialect == meant)));
    sizes
        + &switches.concat()
        + include_str!(concat!(env!("OUT_DIR"), "/fields.cuh"))
        + source_file!("basics.cuh")
        + instructions
        + source_file!("overlap.cuh")
        + source_file!("numbers.cuh")
        + source_file!("shares.cuh")
}
