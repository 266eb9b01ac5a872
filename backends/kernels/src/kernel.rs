//! The kernels and their arguments, and the threads and shared memory that each is launched with.
//!
//! `build.rs` generates [`Kernel`] and the structs of arguments from the kernels' own source.

use std::ffi::{CStr, c_void};
use std::mem::offset_of;

use crate::delta;
use crate::quantised::{self, QuantisedTile, WIDEN_THREADS};
use crate::reading::Reading;
use crate::{CHOOSE_ROWS, Dialect, ROW_THREADS, SAMPLE_THREADS, Tile, WARP, attention};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The most fields in a struct of [`Arguments`].
pub const MOST_ARGUMENTS: usize = 20;

/// A `repr(C)` struct with all of a kernel's arguments.
pub trait Arguments {
    /// The kernels that take this struct.
    const KERNELS: &[Kernel];

    /// The struct's bytes, without its type.
    fn bytes(&self) -> ArgumentBytes;
}

/// The bytes of any kernel's [`Arguments`]. Padding is zero, so equal arguments have equal bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct ArgumentBytes {
    bytes: [u8; 8 * MOST_ARGUMENTS],
    /// Where each field starts in `bytes`.
    offsets: [u8; MOST_ARGUMENTS],
}

impl ArgumentBytes {
    /// Arguments that are all zero, for any kernel.
    pub const ZERO: Self = Self { bytes: [0; _], offsets: [0; _] };

    /// A pointer to each field, in the form that a driver's launch call takes. The driver reads
    /// only as many pointers as the kernel has parameters.
    pub fn pointers(&self) -> [*mut c_void; MOST_ARGUMENTS] {
        self.offsets.map(|at| self.bytes[at.into()..].as_ptr().cast_mut().cast())
    }

    fn put<const N: usize>(&mut self, index: usize, at: usize, field: [u8; N]) {
        self.bytes[at..at + N].copy_from_slice(&field);
        self.offsets[index] = at as u8;
    }
}

impl Kernel {
    /// The kernels of a [quantised matrix's source](crate::Packing::source).
    pub const QUANTISED: [Self; 4] =
        [Self::Widen, Self::EmbedQuantised, Self::MatmulQuantisedShort, Self::MatmulQuantisedTall];

    /// The kernels of a dialect's main [`source`](crate::source()).
    pub fn main(dialect: Dialect) -> Vec<Self> {
        let exists = |&kernel: &Self| kernel != Self::MatmulWide || dialect == Dialect::Hopper;
        let main = Self::ALL.iter().copied().filter(|kernel| !Self::QUANTISED.contains(kernel));
        main.filter(exists).collect()
    }

    /// The kernel's symbol in the compiled code.
    pub fn name(self) -> &'static CStr {
        Self::NAMES[self as usize]
    }

    /// The threads in one of the kernel's blocks, and the bytes of shared memory that a block is
    /// given at launch. A kernel that is not listed here has `ROW_THREADS` threads, and no bytes.
    pub fn block(self, dialect: Dialect, head_size: usize) -> (usize, usize) {
        if let Some(tile) = Tile::all(dialect).into_iter().find(|tile| tile.kernel == self) {
            return (tile.threads(), tile.shared_bytes());
        }
        let [short, tall] = QuantisedTile::all(dialect);
        let widening = |rows| (WIDEN_THREADS, quantised::shared_bytes(rows));
        match self {
            Self::AttendRows | Self::AttendFully => {
                let reading = Reading::new(dialect, head_size);
                (reading.threads, reading.shared_bytes)
            }
            Self::Convolve => (delta::CONVOLVE_THREADS, 0),
            Self::DeltaRead => (delta::READ_THREADS, 0),
            Self::DeltaDecode => (delta::DECODE_THREADS, 0),
            Self::SampleRows => (SAMPLE_THREADS, 0),
            Self::Choose => (CHOOSE_ROWS * WARP, 0),
            Self::Widen | Self::EmbedQuantised => widening(0),
            Self::MatmulQuantisedShort => widening(short.rows),
            Self::MatmulQuantisedTall => widening(tall.rows),
            _ => attention::block(self, dialect, head_size).unwrap_or((ROW_THREADS, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HEAD_SIZES;

    #[test]
    fn every_kernel_fits_the_least_shared_memory_that_its_dialect_runs_on() {
        let limits = [(Dialect::Hopper, 227), (Dialect::Nvidia, 99), (Dialect::Portable, 64)];
        for (dialect, kibibytes) in limits {
            for kernel in Kernel::main(dialect).into_iter().chain(Kernel::QUANTISED) {
                for head_size in HEAD_SIZES {
                    let (_, bytes) = kernel.block(dialect, head_size);
                    assert!(bytes <= kibibytes << 10, "{kernel:?} in {dialect:?}");
                }
            }
        }
    }
}
