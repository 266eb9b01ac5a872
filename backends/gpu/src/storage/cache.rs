//! The KV cache, in as few allocations as the device's driver allows.

use std::sync::Arc;

use laneway_device::{CacheSize, Heads, KvCache, KvShape, Pages, Result};
use laneway_kernels::PAGE;
use laneway_kernels::attention::index_page_bytes;

use super::Memory;
use crate::handles::Buffer;

/// The keys and values of every layer, in bf16, in pages of 64 positions.
#[derive(Debug)]
pub struct Cache<M = Buffer> {
    /// Each buffer holds `per_buffer` whole layers, except that the last may hold fewer.
    buffers: Vec<M>,
    per_buffer: usize,
    /// The indexer's keys, one layer after another, if attention is sparse.
    index: Option<M>,
    /// The recurrent states, one after another, if there are any.
    states: Option<M>,
    size: CacheSize,
}

/// The bytes of one layer's keys and values in a cache of `pages`.
fn layer_size(heads: Heads, pages: Pages) -> usize {
    pages.get().saturating_mul(2 * PAGE * heads.kv_width() * 2)
}

impl<M: Memory> Cache<M> {
    /// Allocates a cache.
    pub fn new(context: &Arc<M::Context>, size: CacheSize) -> Result<Self> {
        let CacheSize { kv: KvShape { layers, heads }, pages, state_numbers, states, .. } = size;
        let layer = layer_size(heads, pages);
        let per_buffer = (M::largest(context) / layer.max(1)).max(1);
        let buffer = |first: usize| {
            M::sparse(context, "the KV cache", &[per_buffer.min(layers - first), layer])
        };
        let buffers = (0..layers).step_by(per_buffer).map(buffer).collect::<Result<_>>()?;
        let index = size.indexer.map(|indexer| {
            M::sparse(context, "the KV cache", &[layers, pages.get(), index_page_bytes(indexer)])
        });
        let index = index.transpose()?;
        let states = (state_numbers > 0 && states > 0)
            .then(|| M::sparse(context, "recurrent states", &[states, state_numbers, 4]));
        Ok(Self { buffers, per_buffer, index, states: states.transpose()?, size })
    }

    /// The most pages that a cache can have. The limit is that a layer must lie in one allocation.
    pub fn most_pages(context: &M::Context, shape: KvShape) -> Pages {
        Pages::of(M::largest(context) / layer_size(shape.heads, Pages(1)).max(1))
    }

    /// The address of a layer's keys and values. Panics if the cache has no such layer.
    pub fn layer(&self, context: &M::Context, layer: usize) -> Result<M::Address> {
        let (buffer, index) = (&self.buffers[layer / self.per_buffer], layer % self.per_buffer);
        buffer.locate(context, index * layer_size(self.size.kv.heads, self.size.pages))
    }

    /// The address of a layer's keys for the indexer. Panics if the cache has no indexer.
    pub fn index(&self, context: &M::Context, layer: usize) -> Result<M::Address> {
        let both = self.index.as_ref().zip(self.size.indexer);
        let (keys, indexer) = both.expect("the step has checked the cache's indexer");
        keys.locate(context, layer * self.size.pages.get() * index_page_bytes(indexer))
    }

    /// The address of number `at` of the first recurrent state. Panics if the cache has no states.
    pub fn states(&self, context: &M::Context, at: usize) -> Result<M::Address> {
        self.states.as_ref().expect("the step has checked its states").locate(context, 4 * at)
    }
}

impl<M: Memory> KvCache for Cache<M> {
    fn size(&self) -> CacheSize {
        self.size
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use laneway_device::{Bytes, DeviceError};

    use super::*;

    const GIB: usize = 1 << 30;

    /// A fake allocation, from a driver that allocates at most 4 GiB at once. It is only a range of
    /// addresses, and the context holds the next free address.
    #[derive(Debug)]
    struct Stretch(std::ops::Range<usize>);

    impl Memory for Stretch {
        type Context = Cell<usize>;
        /// An address, and the end of its allocation.
        type Address = (usize, usize);

        const ROW_STEP: usize = 1;
        const WEIGHT_ROWS: usize = 1;

        fn largest(_: &Cell<usize>) -> usize {
            4 * GIB
        }

        fn zeroed(next: &Arc<Cell<usize>>, purpose: &'static str, of: &[usize]) -> Result<Self> {
            match of.iter().product() {
                size if size <= 4 * GIB => Ok(Self(next.replace(next.get() + size)..next.get())),
                size => Err(DeviceError::OutOfMemory { purpose, size: Bytes::of(size) }),
            }
        }

        fn locate(&self, _: &Cell<usize>, at: usize) -> Result<(usize, usize)> {
            Ok((self.0.start + at, self.0.end))
        }

        fn put(&mut self, _: usize, _: &[u8]) -> Result<()> {
            unreachable!("only kernels write to a cache")
        }
    }

    #[test]
    fn granites_context_of_6_gib_is_cut_between_layers() {
        let (heads, next) = (Heads { query: 16, kv: 8, size: 64 }, Arc::default());
        let shape = KvShape { layers: 24, heads };
        let cache =
            Cache::<Stretch>::new(&next, CacheSize::paged(shape, Pages(131_072 / 64))).unwrap();
        assert_eq!(next.get(), 6 * GIB);
        for layer in 0..24 {
            let (start, end) = cache.layer(&next, layer).unwrap();
            assert!(start == layer * GIB / 4 && start + GIB / 4 <= end, "layer {layer}");
        }

        let most = Cache::<Stretch>::most_pages(&next, shape);
        assert!(Cache::<Stretch>::new(&next, CacheSize::paged(shape, most)).is_ok());
        assert!(Cache::<Stretch>::new(&next, CacheSize::paged(shape, most + Pages(1))).is_err());
    }
}
