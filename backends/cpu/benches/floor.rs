//! Measures the two limits of this processor, and prints them as JSON: how many floating-point
//! operations it does in a second, and how many bytes it reads from memory.
//!
//! ```sh
//! cargo bench -p laneway-cpu --bench floor -- 2    # on two threads
//! ```

#![allow(unsafe_code, reason = "the limits are reached only with the processor's own vectors")]

use std::hint::black_box;
use std::time::Instant;
use std::{env, thread};

use memmap2::MmapMut;

/// The bytes that are read, over all threads: far more than any cache holds.
const MEMORY: usize = 2 << 30;
/// How many times each limit is measured. The median counts.
const REPEATS: usize = 9;

fn main() -> std::io::Result<()> {
    let threads = env::args().find_map(|word| word.parse().ok());
    let threads = threads.map_or_else(thread::available_parallelism, Ok)?.get();
    let mut memory = MmapMut::map_anon(MEMORY)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory.fill(1);

    let flops = rate(threads, |_| arithmetic());
    let shares: Vec<_> = bytemuck::cast_slice(&memory).chunks(MEMORY / 64 / threads).collect();
    // A core reads faster from several places at once, up to a number that depends on its make.
    let ways = [read::<1>, read::<2>, read::<4>, read::<8>];
    let bandwidth = ways.map(|read| rate(threads, |thread| read(shares[thread])));
    let bandwidth = bandwidth.into_iter().fold(0.0, f64::max);
    println!(r#"{{"threads": {threads}, "flops": {flops:.0}, "bandwidth": {bandwidth:.0}}}"#);
    Ok(())
}

/// How much `threads` threads get done in a second, if each call of `work` says how much it did.
fn rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let mut rates = [(); REPEATS].map(|()| {
        let (start, work) = (Instant::now(), &work);
        let done: usize = thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|at| scope.spawn(move || work(at))).collect();
            workers.into_iter().map(|worker| worker.join().expect("it can't panic")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64()
    });
    rates.sort_by(f64::total_cmp);
    rates[REPEATS / 2]
}

/// Reads a word of each cache line, from `WAYS` places at once. Returns the bytes that came.
fn read<const WAYS: usize>(lines: &[[u64; 8]]) -> usize {
    let each = lines.len() / WAYS;
    let ways: [_; WAYS] = std::array::from_fn(|way| &lines[way * each..][..each]);
    let mut sum = 0;
    for at in 0..each {
        for way in ways {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 processor has the instruction, and it never faults.
            unsafe {
                use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T1>(way.as_ptr().wrapping_add(at + 16).cast());
            }
            sum ^= way[at][0];
        }
    }
    black_box(sum);
    WAYS * each * size_of::<[u64; 8]>()
}

/// Runs multiply-adds in the widest f32 vectors that there are. Returns how many operations.
fn arithmetic() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> usize {
            multiply_add::<{ 12 * 16 }>()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> usize {
            multiply_add::<{ 12 * 8 }>()
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has it.
            return unsafe { avx512() };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the processor has both.
            return unsafe { avx2() };
        }
    }
    multiply_add::<{ 16 * 4 }>()
}

/// Keeps `SUMS` independent sums, which are enough registers to hide the instruction's latency.
#[inline(always)]
fn multiply_add<const SUMS: usize>() -> usize {
    const TURNS: usize = 30_000_000;
    let (mut sums, [a, b]) = (black_box([0.0_f32; SUMS]), black_box([0.5, 1.0]));
    for _ in 0..TURNS {
        sums.iter_mut().for_each(|sum| *sum = sum.mul_add(a, b));
    }
    black_box(sums);
    2 * SUMS * TURNS
}
