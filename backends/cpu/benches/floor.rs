//! Measures this processor's peak rates, and prints them as JSON: floating-point operations, 16-bit
//! integer operations and bytes read from memory, each per second.
//!
//! ```sh
//! cargo bench -p laneway-cpu --bench floor -- 2         # on two threads
//! cargo bench -p laneway-cpu --bench floor -- 2 avx2    # as if it had no AVX-512
//! ```

#![allow(unsafe_code, reason = "the limits are reached only with the processor's own vectors")]

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, thread};

use memmap2::MmapMut;

/// The bytes that are read, over all threads: far more than any cache holds.
const MEMORY: usize = 2 << 30;
/// How many cache lines a thread reads between two checks of the clock.
const STRETCH: usize = 1 << 18;
/// How long each loop runs.
const DURATION: Duration = Duration::from_millis(400);
/// How many iterations an arithmetic loop runs between two checks of the clock.
const ITERATIONS: usize = 100_000;

/// A loop that returns how many operations it did.
type Loop = fn() -> usize;

fn main() -> std::io::Result<()> {
    let threads = env::args().find_map(|word| word.parse().ok());
    let threads = threads.map_or_else(thread::available_parallelism, Ok)?.get();
    let mut memory = MmapMut::map_anon(MEMORY)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory.fill(1);

    let [flops, whole] = arithmetic(!env::args().any(|word| word == "avx2"))
        .map(|loops| fastest(loops.into_iter().map(|work| rate(threads, |_, _| work()))));
    let stretches: Vec<_> = bytemuck::cast_slice(&memory).chunks(STRETCH).collect();
    let stretch =
        |thread, round| stretches[(stretches.len() * thread / threads + round) % stretches.len()];
    // A core reads faster from several addresses at once. The best number depends on the processor,
    // so several are tried.
    let ways = [read::<1>, read::<2>, read::<4>, read::<8>];
    let bandwidth = fastest(ways.map(|read| rate(threads, |at, round| read(stretch(at, round)))));
    println!(r#"{{"flops": {flops:.0}, "whole": {whole:.0}, "bandwidth": {bandwidth:.0}}}"#);
    Ok(())
}

fn fastest(rates: impl IntoIterator<Item = f64>) -> f64 {
    rates.into_iter().fold(0.0, f64::max)
}

/// The total work per second of `threads` threads that call `work(thread, round)` repeatedly. Each
/// call returns how much it did. No thread waits for another, as in a pool whose threads take each
/// other's tasks.
fn rate(threads: usize, work: impl Fn(usize, usize) -> usize + Sync) -> f64 {
    let one = |thread| {
        let start = Instant::now();
        let rounds = (0..).take_while(|_| start.elapsed() < DURATION);
        rounds.map(|round| work(thread, round)).sum::<usize>() as f64
            / start.elapsed().as_secs_f64()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|at| scope.spawn(move || one(at))).collect();
        workers.into_iter().map(|worker| worker.join().expect("it can't panic")).sum()
    })
}

/// Reads a word of each cache line, from `WAYS` parts of `lines` at once. Returns the size of the
/// cache lines that were read, in bytes.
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

/// The arithmetic loops that this processor can run: first those in floats, then those in integers.
#[cfg(target_arch = "x86_64")]
fn arithmetic(with_avx512: bool) -> [Vec<Loop>; 2] {
    /// Makes a loop that repeats the instructions on twelve accumulator registers, which is enough
    /// to hide their latency. `products` is the number of multiply-adds that the instructions do
    /// for one register. Gives `None` if the processor lacks `feature`.
    macro_rules! sums {
        ($feature:tt, $products:literal, $($instruction:literal),+) => {
            is_x86_feature_detected!($feature).then_some::<Loop>(|| {
                // SAFETY: the instructions' feature was just detected, and they change only
                // registers that the declared ABI lets a call clobber.
                unsafe {
                    std::arch::asm!(
                        "vzeroall",
                        "2:",
                        ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11",
                        $($instruction,)+
                        ".endr",
                        "dec rcx",
                        "jnz 2b",
                        "vzeroall",
                        inout("rcx") ITERATIONS => _,
                        clobber_abi("sysv64"),
                    );
                }
                2 * $products * 12 * ITERATIONS
            })
        };
    }
    let narrow = [
        sums!("fma", 8, r"vfmadd231ps ymm\sum, ymm14, ymm15"),
        sums!("avx2", 16, "vpmaddwd ymm13, ymm14, ymm15", r"vpaddd ymm\sum, ymm\sum, ymm13"),
    ];
    let wide = [
        [
            sums!("avx512f", 16, r"vfmadd231ps zmm\sum, zmm14, zmm15"),
            sums!("avx512bf16", 32, r"vdpbf16ps zmm\sum, zmm14, zmm15"),
        ],
        [
            sums!(
                "avx512bw",
                32,
                "vpmaddwd zmm13, zmm14, zmm15",
                r"vpaddd zmm\sum, zmm\sum, zmm13"
            ),
            sums!("avx512vnni", 32, r"vpdpwssd zmm\sum, zmm14, zmm15"),
        ],
    ];
    [0, 1].map(|kind| {
        let wide = wide[kind].into_iter().flatten().filter(|_| with_avx512);
        wide.chain([narrow[kind].unwrap_or(multiply_add)]).collect()
    })
}

/// On other architectures there is no integer loop, so the float loop gives both figures.
#[cfg(not(target_arch = "x86_64"))]
fn arithmetic(_with_avx512: bool) -> [Vec<Loop>; 2] {
    [vec![multiply_add], vec![multiply_add]]
}

/// Multiply-adds in whatever vectors the compiler chooses.
fn multiply_add() -> usize {
    let (mut sums, [a, b]) = (black_box([0.0_f32; 64]), black_box([0.5, 1.0]));
    for _ in 0..ITERATIONS {
        sums.iter_mut().for_each(|sum| *sum = sum.mul_add(a, b));
    }
    2 * black_box(sums).len() * ITERATIONS
}
