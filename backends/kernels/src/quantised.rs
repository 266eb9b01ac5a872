//! Quantised matrices: their layout on the GPU, and the source of the kernels that read them.

use laneway_device::host::Runs;
use laneway_device::quantised::Levels;
use laneway_device::{Dtype, Tensor};

use crate::source::{preamble, source_file};
use crate::{Dialect, Kernel};

/// The rows of weights in a row block: the part of a matrix that one thread block takes.
pub const ROW_BLOCK: usize = 32;

/// How many rows of inputs a thread block multiplies by its `ROW_BLOCK` rows of quantised weights.
/// Each thread block dequantises those weights for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantisedTile {
    /// The matmul kernel that uses this size of tile.
    pub kernel: Kernel,
    /// How many rows of inputs one thread block multiplies.
    pub rows: usize,
}

impl QuantisedTile {
    /// The two heights of tile for a quantised matmul: the short one, which is for decoding, and
    /// the tall one, which is for short reads.
    pub(crate) fn all(dialect: Dialect) -> [Self; 2] {
        // A tall tile with more rows would not fit the 64 KiB of shared memory that an AMD card
        // gives a thread block.
        let tall = if dialect == Dialect::Portable { 16 } else { 32 };
        [
            Self { kernel: Kernel::MatmulQuantisedShort, rows: 8 },
            Self { kernel: Kernel::MatmulQuantisedTall, rows: tall },
        ]
    }

    /// The matmul tile for `rows` rows of inputs that are divided among `matrices` matrices.
    pub fn choose(dialect: Dialect, rows: usize, matrices: usize) -> Self {
        let [short, tall] = Self::all(dialect);
        if rows > matrices * short.rows { tall } else { short }
    }
}

/// The columns in a stretch: the part of a row block that is widened (dequantised to bf16) at once.
/// In every dtype, this is a whole number of ggml blocks.
const STRETCH_DEPTH: usize = 256;

/// The bytes in a stretch (`ROW_BLOCK` rows by `STRETCH_DEPTH` columns of weights) in Q8_0, the
/// quantised dtype that takes the most space.
const LONGEST_STRETCH: usize = ROW_BLOCK * 272;

/// The bytes between dequantised rows in shared memory. The padding puts eight consecutive rows in
/// different banks.
const WIDENED_PITCH: usize = 2 * STRETCH_DEPTH + 16;

const WIDEN_STAGES: usize = 2;

pub(crate) const WIDEN_THREADS: usize = 128;

/// How a quantised matrix is packed: the dtype of its even rows, and the dtype of its odd rows. In
/// a gated matrix these are the dtypes of the gate matrix and of the up matrix.
///
/// Each ggml block keeps the bytes that it has in the file, but the blocks are put in the order
/// that the kernels read them: by row blocks of [`ROW_BLOCK`] rows, then by stretches of 256
/// columns, with the even rows before the odd rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing([Dtype; 2]);

impl Packing {
    /// Returns `None` unless both dtypes are quantised.
    pub fn new(even: Dtype, odd: Dtype) -> Option<Self> {
        (even.is_quantised() && odd.is_quantised()).then_some(Self([even, odd]))
    }

    /// Whether either dtype stores its weights as indices into a lookup table (ggml's "grid"),
    /// which makes it slower to widen to bf16.
    pub fn are_looked_up(self) -> bool {
        use Dtype::{Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
        self.0.iter().any(|it| matches!(it, Iq2Xxs | Iq2Xs | Iq2S | Iq3Xxs | Iq3S))
    }

    /// The bytes in a matrix of this size, with its rows padded to a multiple of `ROW_BLOCK` and
    /// its columns to a multiple of `STRETCH_DEPTH`.
    pub fn size(self, outputs: usize, inputs: usize) -> usize {
        let row_blocks = outputs.div_ceil(ROW_BLOCK);
        row_blocks.saturating_mul(inputs.div_ceil(STRETCH_DEPTH)).saturating_mul(self.stretch())
    }

    /// Packs `rows` into `out`. The even rows must have this packing's first dtype, and the odd
    /// rows its second. It skips the padding, which must be zero already.
    ///
    /// # Panics
    ///
    /// If `out` is shorter than the [size](Self::size) of the rows.
    pub fn pack<'a>(self, rows: impl Iterator<Item = Tensor<'a>>, out: &mut [u8]) {
        let stretch = self.stretch();
        for (index, row) in rows.enumerate() {
            let first = self.start_of(index, row.columns());
            for (step, blocks) in row.bytes().chunks(row_length(self.0[index % 2])).enumerate() {
                out[first + step * stretch..][..blocks.len()].copy_from_slice(blocks);
            }
        }
    }

    /// Finds one row of a [packed](Self::pack) `matrix` that has `inputs` columns.
    ///
    /// # Panics
    ///
    /// If the matrix has no such row.
    pub fn row(self, matrix: &[u8], inputs: usize, row: usize) -> Runs<'_> {
        let bytes = &matrix[self.start_of(row, inputs)..];
        Runs { dtype: self.0[row % 2], bytes, length: STRETCH_DEPTH, stride: self.stretch() }
    }

    fn start_of(self, row: usize, inputs: usize) -> usize {
        let (lengths, odd) = (self.0.map(row_length), row % 2);
        row / ROW_BLOCK * inputs.div_ceil(STRETCH_DEPTH) * self.stretch()
            + odd * ROW_BLOCK / 2 * lengths[0]
            + row % ROW_BLOCK / 2 * lengths[odd]
    }

    /// The source of the [quantised kernels](crate::Kernel::QUANTISED), for these dtypes only.
    pub fn source(self, dialect: Dialect) -> String {
        let [short, tall] = QuantisedTile::all(dialect);
        let sizes = [
            ("SHORT_TILE", short.rows),
            ("TALL_TILE", tall.rows),
            ("WIDENED_PITCH", WIDENED_PITCH),
            ("STRETCH_DEPTH", STRETCH_DEPTH),
            ("WIDEN_THREADS", WIDEN_THREADS),
            ("WIDEN_STAGES", WIDEN_STAGES),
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
            source_file!("blocks.cuh"),
            source_file!("product.cuh"),
            source_file!("widening.cuh"),
            source_file!("quantised.cu"),
        ]
        .concat()
    }

    fn stretch(self) -> usize {
        ROW_BLOCK / 2 * (row_length(self.0[0]) + row_length(self.0[1]))
    }
}

/// The bytes of shared memory for a kernel that dequantises `ROW_BLOCK` rows of weights to bf16,
/// and also holds `rows` rows of inputs.
pub(crate) fn shared_bytes(rows: usize) -> usize {
    ROW_BLOCK * WIDENED_PITCH + WIDEN_STAGES * (LONGEST_STRETCH + rows * WIDENED_PITCH)
}

/// The bytes that one row takes in a stretch, which is `STRETCH_DEPTH` columns.
fn row_length(dtype: Dtype) -> usize {
    STRETCH_DEPTH / dtype.block() * dtype.size()
}

/// Declares the C++ struct `name`, which describes `dtype` to `blocks.cuh`.
fn format_of(name: &str, dtype: Dtype) -> String {
    let coding = dtype.coding().expect("the dtypes of a packing are quantised");
    let (zero, table) = match (coding.levels, dtype.grid()) {
        (_, Some(magnitudes)) => (0, magnitudes),
        (Levels::Table(levels), _) => (128, levels.map(|level| level as u8 ^ 128).to_vec()),
        (Levels::Around(zero), _) => (zero, vec![0; 4]),
    };
    let words = table.as_chunks().0.iter().map(|&word| format!("{:#x},", u32::from_le_bytes(word)));
    let words = String::from_iter(words);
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
        let all: Vec<_> = Dtype::ALL.iter().copied().filter(|it| it.is_quantised()).collect();
        for packing in all.chunks(2).map(|pair| Packing([pair[0], pair[pair.len() - 1]])) {
            let bytes = packing.0.map(|dtype| vec![1; 2 * row_length(dtype)]);
            let row = |index: usize| Tensor::new(packing.0[index % 2], 1, 512, &bytes[index % 2]);
            let mut out = vec![0; packing.size(WEIGHT_ROWS, 512)];
            packing.pack((0..WEIGHT_ROWS).map(|index| row(index).unwrap()), &mut out);
            assert_eq!(out.len(), WEIGHT_ROWS / 2 * bytes.concat().len(), "{packing:?}");
            assert!(!out.contains(&0) && packing.stretch() <= LONGEST_STRETCH, "{packing:?}");
        }
    }
}
