//! Cuts the cache into segments, and launches attention.
//!
//! Where the cuts fall is all that can make a row's bits depend on its step. So they fall every
//! [`SEGMENT`] pages, for reads as for decodes.

use std::f32::consts::LOG2_E;
use std::sync::Arc;

use laneway_device::{Heads, Result, Tokens, Workspace};
use laneway_kernels::{DECODE_QUERIES, Kernel, PAGE, ReadGrid, partial_bytes};

use super::launcher::{Launcher, arguments};
use super::step::Sizes;
use crate::handles::{Buffer, Context};

/// The pages in a segment. Changing it changes answers.
const SEGMENT: usize = 8;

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
    /// Each decoded query's softmax over each segment.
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
            let ReadGrid { low_tiles, low, blocks, .. } = self.read_grid(launcher, sizes);
            let arguments = arguments![
                table,
                sizes.spans,
                qkv,
                cache,
                query,
                kv,
                scale,
                low_tiles,
                low,
                SEGMENT,
                out
            ];
            // SAFETY: by the caller's promise.
            unsafe { launcher.launch(Kernel::AttendRows, blocks, arguments)? };
        }
        if sizes.decodes > 0 {
            let tiles = kv * group.div_ceil(DECODE_QUERIES);
            let (segments, partials) = (sizes.decode_pages.div_ceil(SEGMENT), &self.partials);
            let split =
                arguments![table, qkv, cache, query, kv, scale, SEGMENT, segments, partials, out];
            let fold = arguments![table, partials, query, SEGMENT, segments, out];
            // SAFETY: by the caller's promise, and `new` made room for this many segments.
            unsafe {
                launcher.launch(Kernel::AttendSegments, sizes.spans * segments * tiles, split)?;
                if segments > 1 {
                    launcher.launch(Kernel::FoldSegments, sizes.spans * query, fold)?;
                }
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
        let ReadGrid { low_tiles, low, blocks, .. } = self.read_grid(launcher, sizes);
        let arguments = arguments![
            table,
            sizes.spans,
            qkv,
            cache,
            query,
            kv,
            scale,
            low_tiles,
            low,
            length.get(),
            out
        ];
        // SAFETY: by the caller's promise.
        unsafe { launcher.launch(Kernel::AttendFully, blocks, arguments) }
    }

    fn read_grid(&self, launcher: &Launcher, sizes: Sizes) -> ReadGrid {
        let (dialect, multiprocessors) =
            (launcher.context().card().dialect, launcher.stream().multiprocessors());
        ReadGrid::new(dialect, self.heads, sizes.rows, sizes.spans, multiprocessors)
    }
}
