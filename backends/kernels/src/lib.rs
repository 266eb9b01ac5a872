//! The sources of Laneway's GPU kernels, and the sizes that they and their launcher agree on.
//!
//! A device compiles the [`source()`] at run time, in the [`Dialect`] of its GPU, and launches each
//! [`Kernel`] on a one-dimensional grid. A kernel and its struct of [`Arguments`] are declared only
//! in `sources/`: the build script generates their Rust side.
//!
//! Compile without contracting `a * b + c`. The sources call `fmaf` where they mean it, so that a
//! row gets the same bits from every kernel that might compute it.
//!
//! # Layouts
//!
//! - Rows of weights, operands and hidden states are padded with zeros to a multiple of [`STEP`].
//! - A matrix is row-major bf16, padded with zeros to a multiple of [`WEIGHT_ROWS`] rows. A gated
//!   one alternates rows of the gate with rows of the up matrix.
//! - A quantised matrix keeps its ggml blocks, in the order that [`Packing`] describes.
//! - An expert slot holds the expert's gated matrix, then its down matrix. Expert slots lie a fixed
//!   stride apart.
//! - A layer's cache holds, for each page and KV head, [`PAGE`] keys and then their values.
//! - The indexer's keys lie apart from those, in pages of [`attention::index_page_bytes`].

pub mod attention;
pub mod delta;
mod kernel;
mod quantised;
mod reading;
mod source;
mod tile;

pub use kernel::*;
pub use quantised::{Packing, QuantisedTile, ROW_BLOCK};
pub use reading::ReadGrid;
pub use source::{Dialect, source};
pub use tile::{Epilogue, Extent, Tile};

/// The head sizes that attention can be compiled for.
pub const HEAD_SIZES: [usize; 3] = [64, 128, 256];

/// The positions in a page of the KV cache. Attention processes a page at a time.
pub const PAGE: usize = 64;

/// How many numbers of each row a matmul loads at a time.
pub const STEP: usize = 64;

/// The rows of a matrix are padded to a multiple of this, so that no [`Tile`] reads past its end.
pub const WEIGHT_ROWS: usize = 128;

/// The most experts in a layer.
pub const MOST_EXPERTS: usize = 1024;

/// The most experts that a row can be routed to. Routing gives each a lane of one warp.
pub const MOST_ROUTES: usize = WARP;

/// The rows that a block of [`Kernel::Choose`] routes.
pub const CHOOSE_ROWS: usize = 32;

/// The routes that a block of [`Kernel::GatherRows`] takes.
pub const GATHER_ROWS: usize = ROW_THREADS / WARP;

/// How many gated numbers one thread block of [`Kernel::GatePairs`] computes.
pub const GATE_RESULTS: usize = 4 * ROW_THREADS;

/// The numbers that a block takes in a kernel that works number by number, such as [`Kernel::Silu`].
pub const ELEMENTS: usize = 4 * ROW_THREADS;

/// The largest vocabulary that [`Kernel::SampleRows`] takes.
pub const MOST_LOGITS: usize = 1 << 20;

/// The largest `top_k` that [`Kernel::SampleRows`] takes. It ranks that many tokens one by one.
pub const MOST_TOP_K: usize = 256;

/// The most alternatives that [`Kernel::SampleRows`] reports with a token.
pub const MOST_TOP_LOGPROBS: usize = laneway_device::Sampling::MAX_TOP_LOGPROBS as usize;
const _: () = assert!(MOST_TOP_LOGPROBS <= MOST_TOP_K, "both share the kernel's ranking");

const WARP: usize = 32;
const SAMPLE_THREADS: usize = WARP * WARP;
const ROW_THREADS: usize = 256;

/// On Hopper, a warp group of four warps multiplies together, and computes this many rows.
const GROUP_ROWS: usize = 64;
const GROUP_THREADS: usize = 4 * WARP;

/// The shared memory that a `Pipeline` (in `pipeline.cuh`) takes for its barriers and for
/// alignment.
const PIPELINE_BYTES: usize = 2 * 1024;

/// The most thread blocks that are needed for `rows` rows, however they are spread over `matrices`
/// matrices, if a thread block takes up to `height` rows of one matrix.
pub fn shares(rows: usize, matrices: usize, height: usize) -> usize {
    // At worst, each matrix's last thread block has a single row.
    let ragged = matrices.min(rows);
    ragged + (rows - ragged) / height
}
