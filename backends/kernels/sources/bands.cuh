// Widens a band of a quantised matrix to bf16 in shared memory, a stretch at a time.
//
// A matrix is stored in bands of `BAND_ROWS` rows, and a band in stretches of `BAND_DEPTH` columns.
// A stretch holds the blocks of its even rows, which are in format `Even`, and then its odd rows'.
//
// Instructions bound this, not memory. So loops are unrolled, and rows in shared memory are
// padded rather than shuffled: nearly every address is a register plus a constant.

constexpr int EVEN_BYTES = BAND_DEPTH / Even::BLOCK * Even::SIZE;
constexpr int ODD_BYTES = BAND_DEPTH / Odd::BLOCK * Odd::SIZE;
constexpr int STRETCH_BYTES = BAND_ROWS / 2 * (EVEN_BYTES + ODD_BYTES);
static_assert(STRETCH_BYTES <= LONGEST_STRETCH && STRETCH_BYTES % 16 == 0, "a stretch is misshapen");

// Shared memory holds one widened stretch, even rows first, and then the stages of stored ones.
INLINE char* widened(unsigned row) {
    return shared_memory() + row * BAND_PITCH;
}

INLINE char* stored(unsigned stage) {
    return widened(BAND_ROWS) + stage * LONGEST_STRETCH;
}

// Widens this thread's runs of one row.
template <typename Format>
INLINE void widen_runs(const char* blocks, char* row) {
    constexpr unsigned RUNS = BAND_ROWS * BAND_DEPTH / RUN / BAND_THREADS;
    const unsigned first = threadIdx.x % (BAND_THREADS / 2) / 16 * RUNS;
    uint4 eights[RUNS][RUN / 8];
#pragma unroll
    for (unsigned i = 0; i < RUNS; i++) Run<Format>::widen(blocks, first + i, eights[i]);
#pragma unroll
    for (unsigned i = 0; i < RUNS * RUN / 8; i++) {
        reinterpret_cast<uint4*>(row + 2 * RUN * first)[i] = eights[i / (RUN / 8)][i % (RUN / 8)];
    }
}

// Every kernel calls the one copy of this, which halves the time that a dtype takes to compile.
static __device__ __attribute__((noinline)) void widen_stretch(unsigned stage) {
    const unsigned row = threadIdx.x % 16, odd = threadIdx.x / (BAND_THREADS / 2);
    if (!odd || Even::TYPE == Odd::TYPE) {
        widen_runs<Even>(stored(stage) + (16 * odd + row) * EVEN_BYTES, widened(16 * odd + row));
    } else if constexpr (Even::TYPE != Odd::TYPE) {
        widen_runs<Odd>(stored(stage) + 16 * EVEN_BYTES + row * ODD_BYTES, widened(16 + row));
    }
}

// Widens each stretch of band number `band`, and calls `use(its stage, its first column)`.
// `fetch` takes the same, and starts any other copies that `use` will need.
template <typename Fetch, typename Use>
INLINE void walk_band(const char* matrix, unsigned band, unsigned depth, Fetch fetch, Use use) {
    const unsigned steps = (depth + BAND_DEPTH - 1) / BAND_DEPTH, own = threadIdx.x * 16;
    const char* next = matrix + Wide(band * steps) * STRETCH_BYTES + own;
    const auto start = [&](unsigned step) {
        if (step < steps) {
#pragma unroll
            for (unsigned at = 0; at < STRETCH_BYTES; at += BAND_THREADS * 16) {
                if (at + BAND_THREADS * 16 > STRETCH_BYTES && at + own >= STRETCH_BYTES) break;
                copy_start(stored(step % BAND_STAGES) + own + at, next + at, true);
            }
            next += STRETCH_BYTES;
            fetch(step % BAND_STAGES, step * BAND_DEPTH);
        }
        copy_group();
    };
#pragma unroll
    for (unsigned step = 0; step < BAND_STAGES - 1; step++) start(step);
#pragma unroll 1
    for (unsigned step = 0; step < steps; step++) {
        copy_wait<BAND_STAGES - 2>();
        __syncthreads();
        start(step + BAND_STAGES - 1);
        widen_stretch(step % BAND_STAGES);
        __syncthreads();
        use(step % BAND_STAGES, step * BAND_DEPTH);
    }
}
