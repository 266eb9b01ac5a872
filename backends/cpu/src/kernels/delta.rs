//! The gated delta rule for one value head, as plain loops that the compiler vectorises.
//!
//! A head's matrix has a line for each number of a key, and a column for each number of a value.
//! Columns don't affect each other, so the matrix is stored as blocks of columns, and one block stays
//! in the processor's nearest cache while several rows go through it. Each column adds its terms from
//! first to last, so the number of rows in a call changes no bit.

use std::array::from_fn;

use super::exp::mul_add;
use super::prefetch;
use super::tile::Simd;

/// How many columns a block has. Any columns after the last whole block are each a block of one.
const BLOCK: usize = 32;

/// Every update adds this to each number of the matrix. Without it, a number that gets no input
/// would decay into the subnormal range, where some processors are a hundred times slower.
const FLOOR: f32 = 1e-24;

/// One head's inputs for some consecutive rows.
pub struct DeltaRows<'a> {
    /// For each row, the share of the matrix that is kept, and the strength of the update.
    pub gates: &'a [[f32; 2]],
    /// Each row's normalised query.
    pub queries: &'a [f32],
    /// Each row's normalised key.
    pub keys: &'a [f32],
    /// Each row's value, which is replaced with the row's result.
    pub values: &'a mut [f32],
}

/// See [`Kernels::delta_rule`](super::Kernels::delta_rule).
#[inline(always)]
pub fn delta_rule<S: Simd>(matrix: &mut [f32], rows: &mut DeltaRows<'_>) {
    let key_size = rows.keys.len() / rows.gates.len();
    let mut blocks = matrix.chunks_exact_mut(key_size * BLOCK);
    let mut column = 0;
    for block in &mut blocks {
        advance::<S, BLOCK>(block.as_chunks_mut().0, column, rows);
        column += BLOCK;
    }
    for (block, column) in blocks.into_remainder().chunks_exact_mut(key_size).zip(column..) {
        advance::<S, 1>(block.as_chunks_mut().0, column, rows);
    }
}

/// Takes all the rows through the block that starts at `column`. A row needs only one pass over the
/// block, because that pass also multiplies the updated numbers by the next row's key.
#[inline(always)]
fn advance<S: Simd, const WIDTH: usize>(
    block: &mut [[f32; WIDTH]],
    column: usize,
    rows: &mut DeltaRows<'_>,
) {
    let (count, key_size, block_bytes) = (rows.gates.len(), block.len(), size_of_val(block));
    let value_size = rows.values.len() / count;
    let mut recalled = [0.0; WIDTH];
    for (line, &key) in block.iter().zip(rows.keys) {
        recalled = scaled_sum::<S, WIDTH>(key, *line, recalled);
    }
    for (row, &[kept, strength]) in rows.gates.iter().enumerate() {
        let value = &mut rows.values[row * value_size + column..][..WIDTH];
        let change = from_fn(|at| strength * mul_add::<S>(-kept, recalled[at], value[at]));
        let query = &rows.queries[row * key_size..][..key_size];
        let key = &rows.keys[row * key_size..][..key_size];
        let next_key = &rows.keys[(row + 1).min(count - 1) * key_size..][..key_size];
        let mut result = [0.0; WIDTH];
        recalled = [0.0; WIDTH];
        for (at, line) in block.iter_mut().enumerate() {
            if row == 0 {
                let in_next_block = line.as_ptr().cast::<u8>().wrapping_add(block_bytes);
                prefetch(in_next_block);
                prefetch(in_next_block.wrapping_add(64));
            }
            let added = scaled_sum::<S, WIDTH>(key[at], change, [FLOOR; WIDTH]);
            let updated = scaled_sum::<S, WIDTH>(kept, *line, added);
            *line = updated;
            result = scaled_sum::<S, WIDTH>(query[at], updated, result);
            recalled = scaled_sum::<S, WIDTH>(next_key[at], updated, recalled);
        }
        value.copy_from_slice(&result);
    }
}

/// `scale * x + sum`.
#[inline(always)]
fn scaled_sum<S: Simd, const N: usize>(scale: f32, x: [f32; N], mut sum: [f32; N]) -> [f32; N] {
    for at in 0..N {
        sum[at] = mul_add::<S>(scale, x[at], sum[at]);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::super::portable::Portable;
    use super::*;

    #[test]
    fn a_matrix_that_only_decays_never_becomes_subnormal() {
        let mut matrix = [1.0; 2 * (BLOCK + 1)];
        for _ in 0..300 {
            let (unit, values) = (&[1.0, 0.0], &mut [0.0; BLOCK + 1]);
            let mut rows = DeltaRows { gates: &[[0.5; 2]], queries: unit, keys: unit, values };
            delta_rule::<Portable>(&mut matrix, &mut rows);
            assert!(matrix.iter().all(|number| number.is_normal()), "{matrix:?}");
        }
        assert!(matrix.iter().all(|number| number.abs() < 1e-20), "{matrix:?}");
    }
}
