//! Launches attention, which works through the KV cache in segments.
//!
//! The segments' boundaries are the only thing that could make a row's bits depend on its step. So
//! a segment is always [`SEGMENT`] pages, for reads and for decoding.

use std::f32::consts::LOG2_E;
use std::sync::Arc;

use laneway_device::{Heads, Result, Sizes, Tokens, Workspace};
use laneway_kernels::{
    AttendArgs, AttendSegmentsArgs, DECODE_QUERIES, FoldSegmentsArgs, Kernel, PAGE, ReadGrid,
    partial_bytes,
};

use super::launcher::Launcher;
use crate::handles::{Buffer, Context};

/// The pages in a segment, one of the fixed ranges in which attention goes through the KV cache.
/// Changing this number changes the rounding of answers.
const SEGMENT: usize = 8;

/// The addresses that attention reads and writes.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub table: u64,
    pub qkv: u64,
    pub cache: u64,
    pub out: u64,
}

#[derive(Debug)]
pub struct Attention {
    heads: Heads,
    /// Scratch memory for decoding: each query's partial softmax over each segment (a fixed range
    /// of pages) of the KV cache.
    partials: Buffer,
}

impl Attention {
    pub fn new(context: &Arc<Context>, heads: Heads, workspace: &Workspace) -> Result<Self> {
        let pages = workspace.context.get().div_ceil(PAGE);
        let segments = pages.div_ceil(SEGMENT);
        let factors = [workspace.spans, heads.query, segments, partial_bytes(heads.size)];
        let partials = Buffer::zeroed(context, "attention's partial sums", &factors)?;
        Ok(Self { heads, partials })
    }

    /// Attends from every row of a step: causally, or else to the first `length` positions.
    ///
    /// # Safety
    ///
    /// The table must be that of a step of `sizes` within the workspace. The buffers must hold the
    /// step's rows, and the cache every page that the rows attend to.
    pub unsafe fn run(
        &self,
        launcher: &Launcher,
        Sizes { rows, spans, decodes, decode_pages, .. }: Sizes,
        Addresses { table, qkv, cache, out }: Addresses,
        scale: f32,
        length: Option<Tokens>,
    ) -> Result<()> {
        let (Heads { query, kv, .. }, scale) = (self.heads, scale * LOG2_E);
        let (query_heads, kv_heads) = (query as i32, kv as i32);
        if decodes < spans || length.is_some() {
            let (kernel, reach) = match length {
                Some(length) => (Kernel::AttendFully, length.get() as i32),
                None => (Kernel::AttendRows, SEGMENT as i32),
            };
            let dialect = launcher.context().card.dialect;
            let ReadGrid { low_tiles, low, blocks, .. } = ReadGrid::new(
                dialect,
                self.heads,
                rows,
                spans,
                launcher.stream().multiprocessors(),
            );
            let (spans, low_tiles, low) = (spans as i32, low_tiles as i32, low as i32);
            let arguments = AttendArgs {
                table,
                spans,
                qkv,
                cache,
                query_heads,
                kv_heads,
                scale,
                low_tiles,
                low,
                reach,
                out,
            };
            // SAFETY: by the caller's promise.
            unsafe { launcher.launch_kernel(kernel, None, blocks, arguments)? };
        }
        if decodes > 0 && length.is_none() {
            let (tiles, count) =
                (kv * (query / kv).div_ceil(DECODE_QUERIES), decode_pages.div_ceil(SEGMENT));
            let (segment, segments, partials) =
                (SEGMENT as i32, count as i32, self.partials.address());
            let split = AttendSegmentsArgs {
                table,
                qkv,
                cache,
                query_heads,
                kv_heads,
                scale,
                segment,
                segments,
                partials,
                out,
            };
            let fold = FoldSegmentsArgs { table, partials, query_heads, segment, segments, out };
            // SAFETY: by the caller's promise, and `new` allocated `partials` for this many
            // segments of the KV cache.
            unsafe {
                launcher.launch(spans * count * tiles, split)?;
                if segments > 1 {
                    launcher.launch(spans * query, fold)?;
                }
            }
        }
        Ok(())
    }
}
