//! Compares dequantised tensors with the numbers that PyPI's `gguf` package gets from the same
//! bytes.

use laneway_device::{Dtype, Tensor};

const BLOCKS: usize = 512;

fn quantised() -> impl Iterator<Item = Dtype> {
    Dtype::ALL.iter().copied().filter(|dtype| dtype.is_quantised())
}

/// Pseudo-random bytes. `tests/peers/blocks.py` generates the same ones.
fn noise(count: usize) -> Vec<u8> {
    let mut state = 1_u64;
    let next = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..count).map(next).collect()
}

fn checksum(numbers: impl IntoIterator<Item = f32>) -> u64 {
    numbers.into_iter().fold(0xcbf29ce484222325, |state, number| {
        let word = if number.is_nan() { u32::MAX } else { number.to_bits() };
        (state ^ u64::from(word)).wrapping_mul(0x100000001b3)
    })
}

#[test]
fn every_block_gives_the_bits_that_gguf_gives() {
    let describe = |dtype: Dtype| {
        let bytes = noise(BLOCKS * dtype.size());
        let numbers = Tensor::new(dtype, BLOCKS / 2, 2 * dtype.block(), &bytes).unwrap().to_f32();
        format!("{dtype} {} {} {:016x}", dtype.block(), dtype.size(), checksum(numbers))
    };
    let wanted = include_str!("blocks.txt").lines().filter(|line| !line.starts_with('#'));
    assert_eq!(quantised().map(describe).collect::<Vec<_>>(), wanted.collect::<Vec<_>>());
}

#[test]
fn a_slice_widens_to_its_own_rows() {
    for dtype in quantised() {
        let (bytes, width) = (noise(12 * dtype.size()), 3 * dtype.block());
        let tensor = Tensor::new(dtype, 4, width, &bytes).unwrap();
        let [found, wanted] = [tensor.slice(1..3), tensor].map(|it| it.to_f32().into_iter());
        assert_eq!(checksum(found), checksum(wanted.skip(width).take(2 * width)), "{dtype}");
    }
}

#[test]
fn rows_that_split_a_block_are_refused_by_name() {
    let refusal = |rows, columns| Tensor::new(Dtype::Q4K, rows, columns, &[0; 144]).unwrap_err();
    assert!(refusal(2, 128).to_string().ends_with("128 numbers is not whole Q4_K blocks of 256"));
    assert!(refusal(2, 256).to_string().ends_with("144 bytes are not 2 × 256 numbers in Q4_K"));
    assert!(refusal(usize::MAX, 256).to_string().contains("144 bytes are not"));
}
