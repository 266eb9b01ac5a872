// Widens quantised matrices to bf16: into the ring, or into shared memory as they are multiplied.
//
// A matrix is stored in bands of `BAND_ROWS` rows, and a band in stretches of `BAND_DEPTH` columns.
// A stretch holds the blocks of its even rows, which are in format `Even`, and then its odd rows'.

constexpr int BAND_CHUNKS = BAND_DEPTH / 8;
constexpr int EVEN_BYTES = BAND_DEPTH / Even::BLOCK * Even::SIZE;
constexpr int ODD_BYTES = BAND_DEPTH / Odd::BLOCK * Odd::SIZE;
constexpr int STRETCH_BYTES = BAND_ROWS / 2 * (EVEN_BYTES + ODD_BYTES);
static_assert(BAND_THREADS * RUN == BAND_ROWS * BAND_DEPTH, "each thread widens one run");
static_assert(STRETCH_BYTES <= LONGEST_STRETCH && STRETCH_BYTES % 16 == 0, "a stretch is misshapen");

// Shared memory holds one widened stretch, even rows first, and then the stages of stored ones.
INLINE char* widened() {
    return shared_memory();
}

INLINE char* stored(int step) {
    return widened() + BAND_ROWS * BAND_DEPTH * 2 + unsigned(step) % BAND_STAGES * LONGEST_STRETCH;
}

INLINE void widen_stretch(int step) {
    const int row = threadIdx.x % 16, run = threadIdx.x / 16 % 8, odd = threadIdx.x / 128;
    const auto* blocks = reinterpret_cast<const unsigned char*>(stored(step));
    uint4 eights[RUN / 8];
    if (!odd || Even::TYPE == Odd::TYPE) {
        Run<Even>::widen(blocks + (16 * odd + row) * EVEN_BYTES, run, eights);
    } else if constexpr (Even::TYPE != Odd::TYPE) {
        Run<Odd>::widen(blocks + 16 * EVEN_BYTES + row * ODD_BYTES, run, eights);
    }
#pragma unroll
    for (int i = 0; i < RUN / 8; i++) {
        char* to = widened() + chunk_at<BAND_CHUNKS>(16 * odd + row, 4 * run + i, 0);
        *reinterpret_cast<uint4*>(to) = eights[i];
    }
}

// Widens each stretch of band number `band`, and calls `use(step, its columns within depth)`.
// `fetch(step, its columns)` starts any other copies that `use` will need.
template <typename Fetch, typename Use>
INLINE void walk_band(const char* matrix, int band, int depth, Fetch fetch, Use use) {
    const int steps = (depth + BAND_DEPTH - 1) / BAND_DEPTH;
    const auto columns = [=](int step) { return min(BAND_DEPTH, depth - step * BAND_DEPTH); };
    const auto start = [&](int step) {
        if (step < steps) {
            const char* from = matrix + (Wide(band) * steps + step) * STRETCH_BYTES;
            for (int at = threadIdx.x * 16; at < STRETCH_BYTES; at += BAND_THREADS * 16) {
                copy_start(stored(step) + at, from + at, true);
            }
            fetch(step, columns(step));
        }
        copy_group();
    };
    for (int step = 0; step < BAND_STAGES - 1; step++) start(step);
    for (int step = 0; step < steps; step++) {
        copy_wait<BAND_STAGES - 2>();
        __syncthreads();
        start(step + BAND_STAGES - 1);
        widen_stretch(step);
        __syncthreads();
        use(step, columns(step));
    }
}

// Fills slot `i` of the ring from the expert `order[i]`, unless that is -1. A block takes a band.
KERNEL(BAND_THREADS) widen(const char* weights, const int* slots, Wide stride, const int* order,
                           int bands, int depth, Bf16* ring) {
    await_last_kernel();
    const int expert = order[blockIdx.x / bands];
    if (expert < 0) return;
    ring += Wide(blockIdx.x) * BAND_ROWS * depth;
    const auto write = [=](int step, int columns) {
        const int chunk = threadIdx.x % BAND_CHUNKS;
        if (8 * chunk >= columns) return;
#pragma unroll
        for (int below = 0; below < BAND_ROWS; below += BAND_THREADS / BAND_CHUNKS) {
            const int row = below + threadIdx.x / BAND_CHUNKS;
            const char* from = widened() + chunk_at<BAND_CHUNKS>(row % 2 * 16 + row / 2, chunk, 0);
            Bf16* to = ring + Wide(row) * depth + step * BAND_DEPTH + 8 * chunk;
            *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
        }
    };
    const char* matrix = weights + (slots ? slots[expert] : expert) * stride;
    walk_band(matrix, blockIdx.x % bands, depth, [](int, int) {}, write);
}

// The stages of a block's rows of `x` come after those of its weights.
INLINE char* inputs(int step) {
    const int stage = unsigned(step) % BAND_STAGES * BAND_HEIGHT * BAND_DEPTH * 2;
    return stored(0) + BAND_STAGES * LONGEST_STRETCH + stage;
}

// Adds a stretch to the sums of one of the first two warps, in the order that `matmul.cu` does.
// Each takes eight even rows of the weights and eight odd ones: sixteen consecutive columns.
INLINE void multiply_stretch(float (&sums)[2][4], int step, int columns) {
    const int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * 8;
#if PORTABLE
    for (int at = 0; at < columns; at += 4) {
        const auto four = [=](const char* tile, int row) {
            const char* chunk = tile + chunk_at<BAND_CHUNKS>(row, at / 8, 0);
            return load_four(reinterpret_cast<const Bf16*>(chunk) + at % 8);
        };
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float4 x = four(inputs(step), lane / 4 + i / 2 % 2 * 8);
            const float4 w = four(widened(), i / 4 * 16 + first + lane % 4 * 2 + i % 2);
            sums[i / 4][i % 4] = add_dot(x, w, sums[i / 4][i % 4]);
        }
    }
#else
    const int row = lane / 16 * 16 + first + lane % 8;
    for (int at = 0; at < columns; at += STEP) {
#pragma unroll
        for (int slice = 0; slice < STEP / 16; slice++) {
            const int chunk = at / 8 + 2 * slice;
            unsigned x[4], w[4];
            load_matrices(x, inputs(step) + chunk_at<BAND_CHUNKS>(lane % 16, chunk + lane / 16, 0));
            load_matrices(w, widened() + chunk_at<BAND_CHUNKS>(row, chunk + lane / 8 % 2, 0));
            multiply(sums[0], x, w[0], w[1]);
            multiply(sums[1], x, w[2], w[3]);
        }
    }
#endif
}

// `x · Wᵀ` for each expert's routes, with the bits that the widened weights would give. A block
// takes `BAND_HEIGHT` routes through a band. The ending is `STORE` or `GATE`.
KERNEL(BAND_THREADS) matmul_bands(const Bf16* x, const char* weights, Bf16* out, int rows, int depth,
                                  int columns, int ending, const int* counts, const int* lists,
                                  int experts, int fan, const int* slots, Wide stride) {
    await_last_kernel();
    const int bands = columns / BAND_ROWS, band = blockIdx.x % bands;
    const Share share = share_of<BAND_HEIGHT>(counts, experts, blockIdx.x / bands);
    if (share.count <= 0) return;
    const int* routes = lists + Wide(share.expert) * rows + share.first;
    const char* matrix = weights + (slots ? slots[share.expert] : share.expert) * stride;

    // A row of results depends on no other, so the rows past the last route may hold anything.
    const int row = threadIdx.x / 16;
    if (row < share.count) x += Wide(routes[row] / fan) * depth;
    const auto fetch = [=](int step, int length) {
        for (int chunk = threadIdx.x % 16; row < share.count && 8 * chunk < length; chunk += 16) {
            char* to = inputs(step) + chunk_at<BAND_CHUNKS>(row, chunk, 0);
            copy_start(to, x + step * BAND_DEPTH + 8 * chunk, true);
        }
    };
    const bool multiplies = threadIdx.x < 2 * WARP;
    float sums[2][4] = {};
    walk_band(matrix, band, depth, fetch, [&](int step, int length) {
        if (multiplies) multiply_stretch(sums, step, length);
    });

    const int column = band * BAND_ROWS + threadIdx.x / WARP * 16 + threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const int own = threadIdx.x % WARP / 4 + 4 * i;
        if (!multiplies || own >= share.count) continue;
        const Wide at = Wide(routes[own]) * columns + column;
        const float4 y = {sums[0][i], sums[1][i], sums[0][i + 1], sums[1][i + 1]};
        if (ending == GATE) {
            reinterpret_cast<unsigned*>(out)[at / 4] = pack(gate(y.x, y.y), gate(y.z, y.w));
        } else {
            store_four(out + at, y);
        }
    }
}
