//! Launches the operations that norm and rotate heads, and put keys in the cache.

use laneway_device::{Axes, Op, Result, VectorId};
use laneway_kernels::attention::ROPE_HEADS;
use laneway_kernels::{CacheIndexArgs, Kernel, NormHeadsArgs, RopeAndCacheArgs};

use super::scope::Scope;

/// The arguments that tell a kernel how to rotate a row's heads.
struct Rotation {
    frequencies: u64,
    pairs: i32,
    /// The address of the rows' coordinates, or 0 if rows turn by their positions.
    coordinates: u64,
    axes: Axes,
}

impl Rotation {
    fn new(scope: Scope<'_>, frequencies: VectorId, axes: Option<Axes>) -> Result<Self> {
        let at = axes.and(scope.sizes.coordinates_at);
        Ok(Self {
            frequencies: scope.vector(frequencies)?,
            pairs: scope.program.vector_size(frequencies) as i32,
            coordinates: at.map_or(0, |at| scope.table + 4 * at as u64),
            axes: axes.unwrap_or(Axes { height: 0, width: 0 }),
        })
    }
}

/// Whether one launch can do a `NormHeads` and the `RopeAndCache` after it.
pub fn fuses(first: &Op, second: &Op) -> bool {
    matches!((first, second), (Op::NormHeads { qkv: normed, .. }, Op::RopeAndCache { qkv, .. }) if normed == qkv)
}

/// Starts a `NormHeads`, a `RopeAndCache` or a `CacheIndex`. The operation `before` it, if given,
/// must be one that [`fuses`] with it, and is done too.
///
/// # Safety
///
/// The step must have checked the operations against the scope's arguments.
pub unsafe fn launch(scope: Scope<'_>, before: Option<&Op>, op: &Op) -> Result<()> {
    let Scope { launcher, sizes, table, buffers, .. } = scope;
    let (gpu, rows, spans) = (scope.gpu(), sizes.rows, sizes.spans as i32);
    let (query_gains, key_gains, epsilon) = match *before.unwrap_or(op) {
        Op::NormHeads { query_gains, key_gains, epsilon, .. }
        | Op::CacheIndex { query_gains, key_gains, epsilon, .. } => {
            (scope.vector(query_gains)?, scope.vector(key_gains)?, epsilon)
        }
        _ => (0, 0, 0.0),
    };
    match *op {
        Op::NormHeads { qkv, heads, .. } => {
            let (qkv, query_heads, kv_heads) =
                (buffers[qkv].on(gpu)?, heads.query as i32, heads.kv as i32);
            let it = NormHeadsArgs { qkv, query_gains, key_gains, epsilon, query_heads, kv_heads };
            // SAFETY: by the caller's promise.
            unsafe { launcher.launch(rows, it) }
        }
        Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer } => {
            let Rotation { frequencies, pairs, coordinates, axes: Axes { height, width } } =
                Rotation::new(scope, frequencies, axes)?;
            let arguments = RopeAndCacheArgs {
                table,
                spans,
                qkv: buffers[qkv].on(gpu)?,
                cache: scope.cache().layer(gpu, kv_layer)?,
                query_heads: heads.query as i32,
                kv_heads: heads.kv as i32,
                frequencies,
                pairs,
                coordinates,
                height,
                width,
                query_gains,
                key_gains,
                epsilon,
            };
            let is_plain = before.is_none() && coordinates == 0 && 2 * pairs as usize == heads.size;
            let (kernel, blocks) = match is_plain {
                true => (Kernel::RopeWholeHeads, 1),
                false => (Kernel::RopeAndCache, (heads.query + 2 * heads.kv).div_ceil(ROPE_HEADS)),
            };
            // SAFETY: by the caller's promise.
            unsafe { launcher.launch_kernel(kernel, None, rows * blocks, arguments) }
        }
        Op::CacheIndex { index, indexer, frequencies, axes, kv_layer, .. } => {
            let Rotation { frequencies, pairs, coordinates, axes: Axes { height, width } } =
                Rotation::new(scope, frequencies, axes)?;
            let (index, _, stride) = buffers[index].layout(gpu)?;
            let queries = CacheIndexArgs {
                table,
                spans,
                index,
                cache: scope.cache().index(gpu, kv_layer)?,
                stride,
                heads: indexer.heads as i32,
                size: indexer.size as i32,
                group: indexer.group as i32,
                frequencies,
                pairs,
                coordinates,
                height,
                width,
                gains: query_gains,
                epsilon,
            };
            let groups = CacheIndexArgs { gains: key_gains, ..queries };
            // SAFETY: by the caller's promise.
            unsafe {
                launcher.launch_kernel(Kernel::CacheIndex, None, rows, queries)?;
                launcher.launch_kernel(Kernel::FinishGroups, None, rows, groups)
            }
        }
        _ => Err(op.unsupported()),
    }
}
