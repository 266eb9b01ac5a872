//! Quantised matrices: how their blocks lie, and the program that reads them.

use std::fmt::Write;

use laneway_device::host::Runs;
use laneway_device::quantised::Levels;
use laneway_device::{Dtype, Tensor};

use crate::Dialect;
use crate::source::{preamble, source};

/// The rows of weights in a band.
pub const BAND_ROWS: usize = 32;

/// How many rows a block takes through a band, which it widens for them alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BandHeight {
    /// For decoding.
    Short,
    /// For short reads.
    Tall,
}

impl BandHeight {
    const SHORT: usize = 8;

    /// The one for `rows` rows that are spread over `matrices`.
    pub fn choose(rows: usize, matrices: usize) -> Self {
        if rows > matrices * Self::SHORT { Self::Tall } else { Self::Short }
    }

    /// Its rows.
    pub fn rows(self, dialect: Dialect) -> usize {
        match (self, dialect) {
            (Self::Short, _) => Self::SHORT,
            // More would not fit the 64 KiB that a block has on an AMD card.
            (Self::Tall, Dialect::Portable) => 16,
            (Self::Tall, _) => 32,
        }
    }
}

/// The columns in a stretch of a band: whole blocks of any dtype.
const BAND_DEPTH: usize = 256;

/// The bytes in a stretch of Q8_0, which is the largest.
const LONGEST_STRETCH: usize = BAND_ROWS * 272;

/// The bytes between rows in shared memory, where eight rows must start in different banks.
const BAND_PITCH: usize = 2 * BAND_DEPTH + 16;

const BAND_STAGES: usize = 2;

pub(crate) const BAND_THREADS: usize = 128;

/// The dtypes of a quantised matrix's even rows and of its odd ones, which in a gated matrix are
/// the gate's and the up matrix's.
///
/// Its blocks stay as a file has them, but in the order that the kernels read them: by bands of
/// [`BAND_ROWS`] rows, then by stretches of 256 columns, the even rows before the odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bands([Dtype; 2]);

impl Bands {
    /// `None` unless both are quantised.
    pub fn new(even: Dtype, odd: Dtype) -> Option<Self> {
        (even.is_quantised() && odd.is_quantised()).then_some(Self([even, odd]))
    }

    /// Whether their codes name points of a grid, which makes them dearer to widen.
    pub fn are_looked_up(self) -> bool {
        use Dtype::{Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
        self.0.iter().any(|it| matches!(it, Iq2Xxs | Iq2Xs | Iq2S | Iq3Xxs | Iq3S))
    }

    /// For tests: a few that have every quantised dtype among them.
    pub fn covering() -> Vec<Self> {
        let all: Vec<_> = Dtype::ALL.iter().copied().filter(|it| it.is_quantised()).collect();
        all.chunks(2).map(|pair| Self([pair[0], pair[pair.len() - 1]])).collect()
    }

    /// The bytes in so many `outputs`, which are padded to whole bands and whole stretches.
    pub fn size(self, outputs: usize, inputs: usize) -> usize {
        let bands = outputs.div_ceil(BAND_ROWS);
        bands.saturating_mul(inputs.div_ceil(BAND_DEPTH)).saturating_mul(self.stretch())
    }

    /// Writes `rows`, of these dtypes in turn, to `out`. It skips the padding, which must be zero.
    ///
    /// # Panics
    ///
    /// If `out` is shorter than their [size](Self::size).
    pub fn pack<'a>(self, rows: impl Iterator<Item = Tensor<'a>>, out: &mut [u8]) {
        let stretch = self.stretch();
        for (index, row) in rows.enumerate() {
            let first = self.start_of(index, row.columns());
            for (step, blocks) in row.bytes().chunks(row_length(self.0[index % 2])).enumerate() {
                out[first + step * stretch..][..blocks.len()].copy_from_slice(blocks);
            }
        }
    }

    /// Finds one row of a `matrix` of so many `inputs` that has been [packed](Self::pack).
    ///
    /// # Panics
    ///
    /// If it has no such row.
    pub fn row(self, matrix: &[u8], inputs: usize, row: usize) -> Runs<'_> {
        let bytes = &matrix[self.start_of(row, inputs)..];
        Runs { dtype: self.0[row % 2], bytes, length: BAND_DEPTH, stride: self.stretch() }
    }

    fn start_of(self, row: usize, inputs: usize) -> usize {
        let (lengths, odd) = (self.0.map(row_length), row % 2);
        row / BAND_ROWS * inputs.div_ceil(BAND_DEPTH) * self.stretch()
            + odd * BAND_ROWS / 2 * lengths[0]
            + row % BAND_ROWS / 2 * lengths[odd]
    }

    /// The source of [`Kernel::BANDS`](crate::Kernel::BANDS), for these dtypes only.
    pub fn program(self, dialect: Dialect) -> String {
        let sizes = [
            ("SHORT_BAND", BandHeight::Short.rows(dialect)),
            ("TALL_BAND", BandHeight::Tall.rows(dialect)),
            ("BAND_PITCH", BAND_PITCH),
            ("BAND_DEPTH", BAND_DEPTH),
            ("BAND_THREADS", BAND_THREADS),
            ("BAND_STAGES", BAND_STAGES),
            ("LONGEST_STRETCH", LONGEST_STRETCH),
        ];
        let types: Vec<_> = Dtype::ALL.iter().map(|dtype| dtype.name()).collect();
        let [even, odd] = self.0;
        [
            &preamble(dialect, &sizes),
            "#line 1 \"formats\"\n",
            &format!("enum Type {{ {} }};\n", types.join(", ")),
            &format_of("Even", even),
            &if odd == even { "typedef Even Odd;\n".into() } else { format_of("Odd", odd) },
            source!("blocks.cuh"),
            source!("product.cuh"),
            source!("bands.cuh"),
            source!("bands.cu"),
        ]
        .concat()
    }

    fn stretch(self) -> usize {
        BAND_ROWS / 2 * (row_length(self.0[0]) + row_length(self.0[1]))
    }
}

/// The shared memory of a kernel that walks a band beside so many `rows` of inputs.
pub(crate) fn shared_bytes(rows: usize) -> usize {
    BAND_ROWS * BAND_PITCH + BAND_STAGES * (LONGEST_STRETCH + rows * BAND_PITCH)
}

/// The bytes of one row in a stretch.
fn row_length(dtype: Dtype) -> usize {
    BAND_DEPTH / dtype.block() * dtype.size()
}

/// What `blocks.cuh` calls a format, under this `name`.
fn format_of(name: &str, dtype: Dtype) -> String {
    let coding = dtype.coding().expect("bands are quantised");
    let (zero, table) = match (coding.levels, dtype.grid()) {
        (_, Some(magnitudes)) => (0, magnitudes),
        (Levels::Table(levels), _) => (128, levels.map(|level| level as u8 ^ 128).to_vec()),
        (Levels::Around(zero), _) => (zero, vec![0; 4]),
    };
    let mut words = String::new();
    for &word in table.as_chunks().0 {
        write!(words, "{:#x},", u32::from_le_bytes(word)).expect("a string takes any text");
    }
    let (block, size, unit) = (coding.block, dtype.size(), coding.unit);
    format!(
        "static __device__ const unsigned {name}_table[] __attribute__((aligned(8))) = {{{words}}};
struct {name} {{
    static constexpr int TYPE = {dtype}, BLOCK = {block}, SIZE = {size}, ZERO = {zero};
    static constexpr float UNIT = {unit:?}f;
    INLINE unsigned table(int word) {{ return {name}_table[word]; }}
}};
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::WEIGHT_ROWS;

    #[test]
    fn packing_moves_each_block_once_and_adds_nothing_to_whole_tiles() {
        for bands in Bands::covering() {
            let bytes = bands.0.map(|dtype| vec![1; 2 * row_length(dtype)]);
            let row = |index: usize| Tensor::new(bands.0[index % 2], 1, 512, &bytes[index % 2]);
            let mut out = vec![0; bands.size(WEIGHT_ROWS, 512)];
            bands.pack((0..WEIGHT_ROWS).map(|index| row(index).unwrap()), &mut out);
            assert_eq!(out.len(), WEIGHT_ROWS / 2 * bytes.concat().len(), "{bands:?}");
            assert!(!out.contains(&0) && bands.stretch() <= LONGEST_STRETCH, "{bands:?}");
        }
    }
}
