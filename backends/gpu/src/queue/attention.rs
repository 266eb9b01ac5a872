//! Cuts the cache into segments, and launches attention.
//!
//! Where the cuts fall is all that can make a row's bits depend on its step. So exact mode cuts
//! every [`EXACT_SEGMENT`] pages, for reads as for decodes, and differs in nothing else.

use std::f32::consts::LOG2_E;
use std::sync::Arc;

use laneway_device::{Heads, Result, Tokens, Workspace};
use laneway_kernels::{DECODE_QUERIES, Kernel, PAGE, partial_bytes, read_queries};

use super::launcher::{Launcher, arguments};
use super::step::Sizes;
use crate::handles::{Buffer, Context};

/// The pages in a segment in exact mode. Changing it changes answers.
const EXACT_SEGMENT: usize = 8;

/// Otherwise a decode is cut into at most this many segments, since one warp folds them all.
const MOST_SEGMENTS: usize = 64;

/// Where attention reads and writes.
pub struct Addresses {
    pub table: u64,
    pub qkv: u64,
    pub cache: u64,
    pub out: u64,
}

#[derive(Debug)]
pub struct Attention {
    heads: Heads,
    exact: bool,
    /// Each decoded query's softmax over each segment.
    partials: Buffer,
}

impl Attention {
    pub fn new(
        context: &Arc<Context>,
        exact: bool,
        heads: Heads,
        workspace: &Workspace,
    ) -> Result<Self> {
        let pages = workspace.context.get().div_ceil(PAGE);
        let segments = if exact { pages.div_ceil(EXACT_SEGMENT) } else { MOST_SEGMENTS };
        let factors = [workspace.spans, heads.query, segments, partial_bytes(heads.size)];
        let partials = Buffer::zeroed(context, "attention's partial sums", &factors)?;
        Ok(Self { heads, exact, partials })
    }

    /// Attends from every row of a step.
    ///
    /// # Safety
    ///
    /// The table must be that of a step of `sizes` within the workspace, and the buffers and the
    /// cache must hold its rows and pages.
    pub unsafe fn run(
        &self,
        launcher: &Launcher,
        sizes: Sizes,
        Addresses { table, qkv, cache, out }: Addresses,
        scale: f32,
    ) -> Result<()> {
        let Heads { query, kv, .. } = self.heads;
        let (group, scale) = (query / kv, scale * LOG2_E);
        if sizes.decodes < sizes.spans {
            // A read has enough blocks without any cut.
            let segment = if self.exact { EXACT_SEGMENT } else { 1 << 30 };
            let arguments =
                arguments![table, sizes.spans, qkv, cache, query, kv, scale, segment, out];
            // SAFETY: by the caller's promise.
            unsafe { launcher.launch(Kernel::AttendRows, self.read_blocks(sizes), arguments)? };
        }
        if sizes.decodes > 0 {
            let tiles = kv * group.div_ceil(DECODE_QUERIES);
            let segment = self.segment(sizes, tiles, launcher.stream().multiprocessors());
            let (segments, partials) = (sizes.decode_pages.div_ceil(segment), &self.partials);
            let split =
                arguments![table, qkv, cache, query, kv, scale, segment, segments, partials];
            let fold = arguments![table, partials, query, segment, segments, out];
            // SAFETY: by the caller's promise, and `new` made room for this many segments.
            unsafe {
                launcher.launch(Kernel::AttendSegments, sizes.spans * segments * tiles, split)?;
                launcher.launch(Kernel::FoldSegments, sizes.spans * query, fold)?;
            }
        }
        Ok(())
    }

    /// Attends from every row of a step to the first `length` positions of its request.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and each span's pages must reach that far.
    pub unsafe fn run_fully(
        &self,
        launcher: &Launcher,
        sizes: Sizes,
        Addresses { table, qkv, cache, out }: Addresses,
        scale: f32,
        length: Tokens,
    ) -> Result<()> {
        let (Heads { query, kv, .. }, scale) = (self.heads, scale * LOG2_E);
        let arguments =
            arguments![table, sizes.spans, qkv, cache, query, kv, scale, length.get(), out];
        // SAFETY: by the caller's promise.
        unsafe { launcher.launch(Kernel::AttendFully, self.read_blocks(sizes), arguments) }
    }

    /// The blocks that cover every span's queries, a tile at a time.
    fn read_blocks(&self, sizes: Sizes) -> usize {
        let Heads { query, kv, size } = self.heads;
        (sizes.rows * (query / kv) / read_queries(size) + sizes.spans) * kv
    }

    /// The pages in a segment of a decode whose rows have `tiles` blocks in each.
    fn segment(&self, sizes: Sizes, tiles: usize, multiprocessors: usize) -> usize {
        if self.exact {
            return EXACT_SEGMENT;
        }
        // Four blocks fit a multiprocessor, and each fetches two pages at once.
        let wanted = (4 * multiprocessors).div_ceil(sizes.decodes * tiles);
        let segment = sizes.decode_pages.div_ceil(wanted).clamp(2, 16);
        segment.max(sizes.decode_pages.div_ceil(MOST_SEGMENTS))
    }
}
