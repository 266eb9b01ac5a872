//! Dot products of one row of stored weights with a few rows of numbers.
//!
//! The speed is limited by memory, so this is plain Rust, compiled once for each instruction set.

use laneway_device::host::Runs;
use laneway_device::quantised::Block;

use super::Kernels;

/// How many partial sums a dot product keeps. They fill four of the widest vector registers, which
/// hides the latency of an addition.
const LANES: usize = 64;

/// How many bytes ahead weights are prefetched. The processor's own prefetcher stops at the end of
/// each memory page.
const AHEAD: usize = 4096;

/// The scratch memory that one task needs for its dot products.
#[derive(Default)]
pub struct Dots {
    widened: Vec<f32>,
    sums: Vec<f32>,
}

impl Dots {
    /// Multiplies each row of `x`, which has `width` numbers, by each of `weights`.
    pub fn of<const N: usize>(
        &mut self,
        kernels: &Kernels,
        weights: [Runs<'_>; N],
        x: &[f32],
        width: usize,
    ) -> impl Iterator<Item = [f32; N]> + use<'_, N> {
        let rows = x.len() / width;
        self.widened.resize(width, 0.0);
        self.sums.resize(N * rows, 0.0);
        for (weights, sums) in weights.into_iter().zip(self.sums.chunks_mut(rows)) {
            // SAFETY: `Kernels::of` checked that the processor has the instruction set.
            unsafe { (kernels.dots)(weights, x, &mut self.widened, sums) };
        }
        let sums = &self.sums;
        (0..rows).map(move |row| std::array::from_fn(|index| sums[index * rows + row]))
    }
}

/// Sets each of `sums` to the dot product of `weights` and one row of `x`. `widened` is scratch
/// memory, exactly as long as a row.
#[inline(always)]
pub fn dots(weights: Runs<'_>, x: &[f32], widened: &mut [f32], sums: &mut [f32]) {
    let Runs { dtype, bytes, length, stride } = weights;
    let rows = x.chunks(widened.len());
    let Some(coding) = dtype.coding() else {
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = 0.0;
            for (run, x) in row.chunks(length).enumerate() {
                let run = bytes[run * stride..][..2 * x.len()].as_chunks().0;
                *sum += dot(run, x, |it| f32::from_bits(u32::from(u16::from_le_bytes(it)) << 16));
            }
        }
        return;
    };
    let (mut block, size) = (Block::default(), dtype.size());
    for (run, numbers) in widened.chunks_mut(length).enumerate() {
        for (index, numbers) in numbers.chunks_mut(coding.block).enumerate() {
            let bytes = &bytes[run * stride + index * size..][..size];
            bytes.iter().step_by(64).for_each(prefetch);
            block.read(dtype, bytes);
            coding.widen(&block, numbers);
        }
    }
    for (sum, row) in sums.iter_mut().zip(rows) {
        *sum = dot(widened, row, |weight| weight);
    }
}

#[inline(always)]
fn dot<W: Copy>(weights: &[W], x: &[f32], widen: impl Fn(W) -> f32) -> f32 {
    let ((weights, last), (x, last_x)) = (weights.as_chunks::<LANES>(), x.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (weights, x) in weights.iter().zip(x) {
        weights.iter().step_by(64 / size_of::<W>()).for_each(prefetch);
        for lane in 0..LANES {
            sums[lane] += widen(weights[lane]) * x[lane];
        }
    }
    let rest: f32 = last.iter().zip(last_x).map(|(&weight, x)| widen(weight) * x).sum();
    for half in [32, 16, 8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }
    sums[0] + rest
}

/// Prefetches the cache line that lies [`AHEAD`] bytes after `item`.
#[inline(always)]
fn prefetch<T>(item: &T) {
    super::prefetch(std::ptr::from_ref(item).cast::<u8>().wrapping_add(AHEAD));
}
