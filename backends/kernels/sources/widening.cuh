// Widens (dequantises) one row block of a quantised matrix to bf16, in shared memory.
//
// A matrix is stored in row blocks of `ROW_BLOCK` rows, and a row block in stretches of
// `STRETCH_DEPTH` columns. A stretch holds the ggml blocks of its even rows, which are in format
// `Even`, and then those of its odd rows, in format `Odd`.
//
// The speed is limited by instructions, not by memory. So loops are unrolled, and rows in shared
// memory are padded rather than swizzled, which makes nearly every address a register plus a
// constant.

constexpr int EVEN_BYTES = STRETCH_DEPTH / Even::BLOCK * Even::SIZE;
constexpr int ODD_BYTES = STRETCH_DEPTH / Odd::BLOCK * Odd::SIZE;
constexpr int STRETCH_BYTES = ROW_BLOCK / 2 * (EVEN_BYTES + ODD_BYTES);
static_assert(STRETCH_BYTES <= LONGEST_STRETCH && STRETCH_BYTES % 16 == 0, "a stretch is misshapen");

// Shared memory holds one stretch (`STRETCH_DEPTH` columns of a row block) in bf16, even rows
// first. After it come the buffers, numbered by `stage`, that hold stretches that are still
// quantised.
INLINE char* widened(unsigned row) {
    return shared_memory() + row * WIDENED_PITCH;
}

INLINE char* stored(unsigned stage) {
    return widened(ROW_BLOCK) + stage * LONGEST_STRETCH;
}

// Converts this thread's part of one row of quantised weights to bf16, 32 numbers at a time.
template <typename Format>
INLINE void widen_runs(const char* blocks, char* row) {
    constexpr unsigned RUNS = ROW_BLOCK * STRETCH_DEPTH / RUN / WIDEN_THREADS;
    const unsigned first = threadIdx.x % (WIDEN_THREADS / 2) / 16 * RUNS;
    uint4 eights[RUNS][RUN / 8];
#pragma unroll
    for (unsigned i = 0; i < RUNS; i++) Run<Format>::widen(blocks, first + i, eights[i]);
#pragma unroll
    for (unsigned i = 0; i < RUNS * RUN / 8; i++) {
        reinterpret_cast<uint4*>(row + 2 * RUN * first)[i] = eights[i / (RUN / 8)][i % (RUN / 8)];
    }
}

// Widens (dequantises) to bf16 the `ROW_BLOCK` by `STRETCH_DEPTH` weights that are in shared-memory
// buffer number `stage`. This function is not inlined, which halves the time that a dtype's kernels
// take to compile.
static __device__ __attribute__((noinline)) void widen_stretch(unsigned stage) {
    const unsigned row = threadIdx.x % 16, odd = threadIdx.x / (WIDEN_THREADS / 2);
    if (!odd || Even::TYPE == Odd::TYPE) {
        widen_runs<Even>(stored(stage) + (16 * odd + row) * EVEN_BYTES, widened(16 * odd + row));
    } else if constexpr (Even::TYPE != Odd::TYPE) {
        widen_runs<Odd>(stored(stage) + 16 * EVEN_BYTES + row * ODD_BYTES, widened(16 + row));
    }
}

// Widens each stretch (`STRETCH_DEPTH` columns) of one row block to bf16, and calls `use(stage,
// first column)` on it. Ahead of that, `fetch(stage, first column)` is called to start any other
// copies that `use` will need. `stage` is the number of the stretch's buffer in shared memory.
template <typename Fetch, typename Use>
INLINE void walk_row_block(const char* matrix, unsigned row_block, unsigned depth, Fetch fetch,
                           Use use) {
    const unsigned steps = (depth + STRETCH_DEPTH - 1) / STRETCH_DEPTH, own = threadIdx.x * 16;
    const char* next = matrix + Wide(row_block * steps) * STRETCH_BYTES + own;
    const auto start = [&](unsigned step) {
        if (step < steps) {
#pragma unroll
            for (unsigned at = 0; at < STRETCH_BYTES; at += WIDEN_THREADS * 16) {
                if (at + WIDEN_THREADS * 16 > STRETCH_BYTES && at + own >= STRETCH_BYTES) break;
                copy_start(stored(step % WIDEN_STAGES) + own + at, next + at, true);
            }
            next += STRETCH_BYTES;
            fetch(step % WIDEN_STAGES, step * STRETCH_DEPTH);
        }
        copy_group();
    };
#pragma unroll
    for (unsigned step = 0; step < WIDEN_STAGES - 1; step++) start(step);
#pragma unroll 1
    for (unsigned step = 0; step < steps; step++) {
        copy_wait<WIDEN_STAGES - 2>();
        __syncthreads();
        start(step + WIDEN_STAGES - 1);
        widen_stretch(step % WIDEN_STAGES);
        __syncthreads();
        use(step % WIDEN_STAGES, step * STRETCH_DEPTH);
    }
}
