//! The limits of the delta net's kernels, and how many blocks each is launched with.

use laneway_device::{DeltaHeads, Sizes};

use crate::{ROW_THREADS, WARP};

/// The most numbers in a key head, a value head or a head of a gated norm.
pub const LARGEST_HEAD: usize = 128;

/// The most taps in a convolution.
pub const MOST_TAPS: usize = 4;

/// How many of a value head's columns a block of `delta_read` takes. A warp takes eight.
const COLUMNS: usize = 32;

/// The rows in one run of a convolution.
const CONVOLVE_ROWS: usize = 16;

pub(crate) const CONVOLVE_THREADS: usize = 4 * WARP;
pub(crate) const READ_THREADS: usize = 2 * COLUMNS / 8 * WARP;
pub(crate) const DECODE_THREADS: usize = LARGEST_HEAD / 8 * WARP;

/// The constants that the kernels' sources use.
pub(crate) const SIZES: [(&str, usize); 6] = [
    ("DELTA_HEAD", LARGEST_HEAD),
    ("DELTA_COLUMNS", COLUMNS),
    ("DELTA_TURNS", 32),
    ("MOST_TAPS", MOST_TAPS),
    ("CONVOLVE_ROWS", CONVOLVE_ROWS),
    ("CONVOLVE_THREADS", CONVOLVE_THREADS),
];

/// The blocks of [`Kernel::Convolve`](crate::Kernel::Convolve) for a step.
pub fn convolve_blocks(step: Sizes, channels: usize, dilation: usize) -> usize {
    let Sizes { rows, spans, .. } = step;
    // No row lies past its span's edge unless some span has more than `dilation` rows.
    let has_runs = rows - spans >= dilation;
    let runs = if has_runs { (rows / (CONVOLVE_ROWS * dilation) + spans) * dilation } else { 0 };
    (spans + runs) * channels.div_ceil(4 * CONVOLVE_THREADS)
}

/// The blocks of [`Kernel::DeltaRead`](crate::Kernel::DeltaRead) for a step of `spans` spans.
pub fn read_blocks(spans: usize, heads: DeltaHeads) -> usize {
    spans * heads.values * heads.value_size.div_ceil(COLUMNS)
}

/// The blocks of [`Kernel::GatedNorm`](crate::Kernel::GatedNorm) for so many heads in all rows.
pub fn norm_blocks(heads: usize) -> usize {
    heads.div_ceil(ROW_THREADS / (LARGEST_HEAD / 8))
}

/// The blocks of [`Kernel::GateEach`](crate::Kernel::GateEach) for so many eights of numbers.
pub fn gate_blocks(eights: usize) -> usize {
    eights.div_ceil(ROW_THREADS)
}
