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
        addresses: Addresses,
        scale: f32,
    ) -> Result<()> {
        let (Heads { query, kv, .. }, Addresses { table, qkv, cache, out }) =
            (self.heads, addresses);
        let (group, scale) = (query / kv, scale * LOG2_E);
        if sizes.decodes < sizes.spans {
            // SAFETY: by the caller's promise.
            unsafe { self.read(launcher, (Kernel::AttendRows, SEGMENT), sizes, addresses, scale)? };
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
        addresses: Addresses,
        scale: f32,
        length: Tokens,
    ) -> Result<()> {
        let kernel = (Kernel::AttendFully, length.get());
        // SAFETY: by the caller's promise.
        unsafe { self.read(launcher, kernel, sizes, addresses, scale * LOG2_E) }
    }

    /// Launches one of a read's two kernels, with the `reach` that it takes: a segment or a length.
    ///
    /// # Safety
    ///
    /// As for the method that the kernel is for.
    unsafe fn read(
        &self,
        launcher: &Launcher,
        (kernel, reach): (Kernel, usize),
        Sizes { rows, spans, .. }: Sizes,
        Addresses { table, qkv, cache, out }: Addresses,
        scale: f32,
    ) -> Result<()> {
        let (Heads { query, kv, .. }, dialect) = (self.heads, launcher.context().card().dialect);
        let ReadGrid { low_tiles, low, blocks, .. } =
            ReadGrid::new(dialect, self.heads, rows, spans, launcher.stream().multiprocessors());
        let arguments =
            arguments![table, spans, qkv, cache, query, kv, scale, low_tiles, low, reach, out];
        // SAFETY: by the caller's promise.
        unsafe { launcher.launch(kernel, blocks, arguments) }
    }
}
