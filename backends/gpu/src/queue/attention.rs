//! Launches attention, which works through the KV cache in segments.
//!
//! The segments' boundaries are the only thing that could make a row's bits depend on its step. So
//! a segment is always [`SEGMENT`] pages, for reads and for decoding.

use std::f32::consts::LOG2_E;
use std::sync::Arc;

use laneway_device::{Heads, Op, Program, Result, Sizes, Tokens, Workspace};
use laneway_kernels::attention::{DECODE_QUERIES, partial_bytes};
use laneway_kernels::{
    AttendArgs, AttendChosenArgs, AttendSegmentsArgs, FoldSegmentsArgs, Kernel, PAGE, ReadGrid,
};

use super::choices::Choices;
use super::scope::Scope;
use crate::handles::{Buffer, Context};

/// The pages in a segment, one of the fixed ranges in which attention goes through the KV cache.
/// Changing this number changes the rounding of answers.
const SEGMENT: usize = 8;

/// The addresses that attention reads and writes, and the factor that makes its scores exponents of
/// two.
#[derive(Clone, Copy)]
struct Operands {
    qkv: u64,
    cache: u64,
    out: u64,
    scale: f32,
}

/// Attention's scratch memory in one queue.
#[derive(Debug)]
pub struct Attention {
    heads: Heads,
    /// For decoding: each query's partial softmax over each segment (a fixed range of pages) of the
    /// KV cache, for up to `partial_rows` rows.
    partials: Buffer,
    partial_rows: usize,
    /// For reads that need it: each thread block's sums over the finished segments.
    folded: Option<Buffer>,
    choices: Option<Choices>,
}

impl Attention {
    pub fn new(
        context: &Arc<Context>,
        program: &Program,
        heads: Heads,
        workspace: &Workspace,
    ) -> Result<Self> {
        let is_dense = program.all_ops().iter().any(|op| matches!(op, Op::Attention { .. }));
        let seen =
            program.indexer().filter(|_| !is_dense).map_or(usize::MAX, |it| it.sees_all_of());
        let segments = seen.min(workspace.context.get()).div_ceil(SEGMENT * PAGE);
        let factors = [workspace.spans, heads.query, segments, partial_bytes(heads.size)];
        let partials = Buffer::zeroed(context, "attention's partial sums", &factors)?;

        let card = &context.card;
        let factors = [card.multiprocessors, ReadGrid::scratch_bytes(card.dialect, heads.size)];
        let folded =
            (factors[1] > 0).then(|| Buffer::zeroed(context, "attention's sums", &factors));
        let choices = program.indexer().map(|indexer| Choices::new(context, indexer, workspace));
        let (folded, choices) = (folded.transpose()?, choices.transpose()?);
        Ok(Self { heads, partials, partial_rows: workspace.spans, folded, choices })
    }

    /// Starts an `Attention` or a `SparseAttention`.
    ///
    /// # Safety
    ///
    /// The step must have checked `op` against the scope's arguments.
    pub unsafe fn launch(&self, scope: Scope<'_>, op: &Op) -> Result<()> {
        let (Op::Attention { qkv, kv_layer, scale, out, .. }
        | Op::SparseAttention { qkv, kv_layer, scale, out, .. }) = *op
        else {
            return Err(op.unsupported());
        };
        let (gpu, Sizes { spans, decodes, longest, .. }) = (scope.gpu(), scope.sizes);
        let (qkv, out) = (scope.buffers[qkv].on(gpu)?, scope.buffers[out].on(gpu)?);
        let cache = scope.cache().layer(gpu, kv_layer)?;
        let operands = Operands { qkv, cache, out, scale: scale * LOG2_E };
        // SAFETY: by the caller's promise.
        unsafe {
            match (*op, &self.choices) {
                (Op::Attention { length: Some(length), .. }, _) => {
                    self.read(scope, operands, Some(length))
                }
                // Where every row sees all of its positions, the dense kernels give the same bits,
                // and are faster.
                (Op::SparseAttention { index, indexer, .. }, Some(choices))
                    if longest > indexer.sees_all_of() =>
                {
                    let chosen = choices.choose(scope, index, kv_layer)?;
                    self.gather(scope, operands, choices, chosen)
                }
                _ => {
                    if decodes < spans {
                        self.read(scope, operands, None)?;
                    }
                    self.decode(scope, operands)
                }
            }
        }
    }

    /// Attends causally from the spans of several rows, or else from every row to the first
    /// `length` positions.
    unsafe fn read(&self, scope: Scope<'_>, at: Operands, length: Option<Tokens>) -> Result<()> {
        let (Scope { launcher, table, .. }, Sizes { rows, spans, .. }) = (scope, scope.sizes);
        let (kernel, reach) = match length {
            Some(length) => (Kernel::AttendFully, length.get() as i32),
            None => (Kernel::AttendRows, SEGMENT as i32),
        };
        let card = &scope.gpu().card;
        let multiprocessors = launcher.stream().multiprocessors().min(card.multiprocessors);
        let grid = ReadGrid::new(card.dialect, self.heads, rows, spans, multiprocessors);
        let arguments = AttendArgs {
            table,
            spans: spans as i32,
            qkv: at.qkv,
            cache: at.cache,
            query_heads: self.heads.query as i32,
            kv_heads: self.heads.kv as i32,
            scale: at.scale,
            low_tiles: grid.low_tiles as i32,
            low: grid.low as i32,
            reach,
            tiles: grid.tiles as i32,
            folded: self.folded.as_ref().map_or(0, Buffer::address),
            out: at.out,
        };
        // SAFETY: by the promise to `launch`. Blocks that use `folded` are no more than the card's
        // multiprocessors.
        unsafe { launcher.launch_kernel(kernel, None, grid.blocks, arguments) }
    }

    /// How many blocks take one row's query heads.
    fn tiles(&self) -> usize {
        self.heads.kv * (self.heads.query / self.heads.kv).div_ceil(DECODE_QUERIES)
    }

    /// Attends causally from the spans of one row, if there are any.
    unsafe fn decode(&self, scope: Scope<'_>, at: Operands) -> Result<()> {
        let (Scope { launcher, table, .. }, Operands { qkv, cache, out, scale }) = (scope, at);
        let (spans, count) = (scope.sizes.spans, scope.sizes.decode_pages.div_ceil(SEGMENT));
        let (query_heads, kv_heads) = (self.heads.query as i32, self.heads.kv as i32);
        let (segment, segments, partials) = (SEGMENT as i32, count as i32, self.partials.address());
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
        // SAFETY: by the promise to `launch`, and `new` allocated `partials` for this many
        // segments.
        unsafe {
            launcher.launch(spans * count * self.tiles(), split)?;
            launcher.launch(if count > 1 { spans * self.heads.query } else { 0 }, fold)
        }
    }

    /// Attends from every row to the groups of positions that the lists at `chosen` give it.
    unsafe fn gather(
        &self,
        scope: Scope<'_>,
        at: Operands,
        choices: &Choices,
        chosen: u64,
    ) -> Result<()> {
        let (Scope { launcher, table, .. }, Sizes { rows, spans, .. }) = (scope, scope.sizes);
        let (indexer, blocks) = (choices.indexer, rows * self.tiles());
        // If the rows are too few to fill the GPU twice over, each segment gets its own block.
        let splits = rows <= self.partial_rows && blocks < 4 * launcher.stream().multiprocessors();
        let parts = if splits { indexer.sees_all_of().div_ceil(SEGMENT * PAGE) } else { 1 };
        let arguments = AttendChosenArgs {
            table,
            spans: spans as i32,
            qkv: at.qkv,
            cache: at.cache,
            query_heads: self.heads.query as i32,
            kv_heads: self.heads.kv as i32,
            scale: at.scale,
            chosen,
            group: indexer.group as i32,
            budget: indexer.groups as i32,
            segment: SEGMENT as i32,
            parts: parts as i32,
            partials: self.partials.address(),
            out: at.out,
        };
        let folds = if parts > 1 { rows * self.heads.query } else { 0 };
        // SAFETY: by the promise to `launch`. The context is longer than a row can see, so `new`
        // allocated `partials` for this many parts.
        unsafe {
            launcher.launch_kernel(Kernel::AttendChosen, None, blocks * parts, arguments)?;
            launcher.launch_kernel(Kernel::FoldChosen, None, folds, arguments)
        }
    }
}
