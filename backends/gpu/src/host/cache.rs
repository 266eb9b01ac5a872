//! The KV cache, in as few allocations as the device's driver allows.

use std::sync::Arc;

use laneway_device::{Heads, Pages, Result, Shape, check};
use laneway_kernels::PAGE;

use super::Memory;
use crate::handles::Buffer;
use crate::require;

/// The keys and values of every layer, in bf16, in pages of 64 positions.
#[derive(Debug)]
pub struct Cache<M = Buffer> {
    /// Each holds `per_buffer` whole layers, except that the last may hold fewer.
    buffers: Vec<M>,
    per_buffer: usize,
    layers: usize,
    pub(super) pages: Pages,
    heads: Heads,
}

/// The bytes of one layer's keys and values in so many `pages`.
fn layer_size(heads: Heads, pages: Pages) -> usize {
    pages.get().saturating_mul(2 * PAGE * heads.kv_width() * 2)
}

impl<M: Memory> Cache<M> {
    /// Allocates one.
    pub fn new(context: &Arc<M::Context>, shape: &Shape, pages: Pages) -> Result<Self> {
        let Shape { layers, heads, .. } = *shape;
        let size = layer_size(heads, pages);
        let per_buffer = (M::largest(context) / size.max(1)).max(1);
        let buffer = |first: usize| {
            M::sparse(context, "the KV cache", &[per_buffer.min(layers - first), size])
        };
        let buffers = (0..layers).step_by(per_buffer).map(buffer).collect::<Result<_>>()?;
        Ok(Self { buffers, per_buffer, layers, pages, heads })
    }

    /// The most pages that one can have, since a layer must lie in one allocation.
    pub fn most_pages(context: &M::Context, shape: &Shape) -> Pages {
        Pages::of(M::largest(context) / layer_size(shape.heads, Pages(1)).max(1))
    }

    /// The address of `layer`, if it is for these `heads` and reaches to `last_page`.
    pub(super) fn layer(
        &self,
        context: &M::Context,
        layer: usize,
        heads: Heads,
        last_page: usize,
    ) -> Result<M::Address> {
        require!(heads == self.heads, "the cache is for {:?}, not {heads:?}", self.heads);
        check::index("layer", layer, self.layers)?;
        check::index("page", last_page, self.pages.get())?;
        let (buffer, place) = (&self.buffers[layer / self.per_buffer], layer % self.per_buffer);
        buffer.locate(context, place * layer_size(heads, self.pages))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use laneway_device::{Bytes, DeviceError};

    use super::*;

    const GIB: usize = 1 << 30;

    /// A stretch of addresses from a driver that allocates at most 4 GiB at once. Its context is
    /// the next free address.
    #[derive(Debug)]
    struct Stretch(std::ops::Range<usize>);

    impl Memory for Stretch {
        type Context = Cell<usize>;
        /// Where it is, and where its allocation ends.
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

        fn get(&self) -> Result<Vec<u8>> {
            unreachable!("only kernels read a cache")
        }
    }

    #[test]
    fn granites_context_of_6_gib_is_cut_between_layers() {
        let (heads, next) = (Heads { query: 16, kv: 8, size: 64 }, Arc::default());
        let shape =
            Shape { layers: 24, width: 1024, inner: 512, heads, experts: None, vocabulary: 1 };
        let cache = Cache::<Stretch>::new(&next, &shape, Pages(131_072 / 64)).unwrap();
        assert_eq!(next.get(), 6 * GIB);
        for layer in 0..24 {
            let (start, end) = cache.layer(&next, layer, heads, 0).unwrap();
            assert!(start == layer * GIB / 4 && start + GIB / 4 <= end, "layer {layer}");
        }

        let most = Cache::<Stretch>::most_pages(&next, &shape);
        assert!(Cache::<Stretch>::new(&next, &shape, most).is_ok());
        assert!(Cache::<Stretch>::new(&next, &shape, most + Pages(1)).is_err());
    }
}
