// `x · Wᵀ` on the tensor cores, for one matrix or for each expert's routes.
//
// Whatever the tile, each result is one chain of multiplications, 16 numbers at a time from first
// to last. So the choice of tile changes the speed and never a bit.

#include "numbers.cuh"

struct Product {
    const Bf16* x;
    const Bf16* weights;
    void* out;
    int rows, depth, columns;
    int ending;
    float scale;
    // For experts, else null: how many routes each has, and its list of them, `rows` apart.
    const int* counts;
    const int* lists;
    int experts;
    // How many consecutive routes share a row of `x`.
    int fan;
};

// The rows of one block: `count` of them, from place `first` in an expert's list or in the batch.
struct Share {
    int expert, first, count;
};

// Deals out each expert's routes in tiles of `HEIGHT`. Tiles past the last are empty.
template <int HEIGHT>
INLINE Share share_of(const Product& p, int tile) {
    if (!p.counts) return {0, tile * HEIGHT, p.rows - tile * HEIGHT};
    const int lane = threadIdx.x % WARP;
    for (int base = 0; base < p.experts; base += WARP) {
        const int count = base + lane < p.experts ? p.counts[base + lane] : 0;
        const int tiles = (count + HEIGHT - 1) / HEIGHT;
        int end = tiles;
#pragma unroll
        for (int gap = 1; gap < WARP; gap *= 2) {
            const int before = from_lane(end, max(lane - gap, 0));
            if (lane >= gap) end += before;
        }
        const int all = from_lane(end, WARP - 1);
        if (tile < all) {
            const int owner = sum_over<WARP>(end <= tile);
            const int first = (tile - from_lane(end - tiles, owner)) * HEIGHT;
            return {base + owner, first, from_lane(count, owner) - first};
        }
        tile -= all;
    }
    return {};
}

// Which row of the weights goes to row `row` of a tile, so that a lane ends with four consecutive
// columns. It only moves bits, so it can be applied to a thread's row and to a pass's separately.
INLINE int shuffled(int row) {
    return (row & ~15) | (row & 6) << 1 | (row & 8) >> 2 | (row & 1);
}

INLINE float gate(float by, float up) {
    return __fdividef(by, 1 + __expf(-by)) * up;
}

// Stores four consecutive results of one row.
template <int ENDING>
INLINE void store(const Product& p, Wide row, int column, float4 y) {
    const Wide at = row * p.columns + column;
    if constexpr (ENDING == STORE) {
        store_four(static_cast<Bf16*>(p.out) + at, y);
    } else if constexpr (ENDING == GATE) {
        static_cast<unsigned*>(p.out)[at / 4] = pack(gate(y.x, y.y), gate(y.z, y.w));
    } else if constexpr (ENDING == ADD) {
        float* sum = static_cast<float*>(p.out) + at;
        store_four(sum, add_scaled(p.scale, y, load_four(sum)));
    } else {
        const float scores[] = {y.x, y.y, y.z, y.w};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (column + i < p.columns) static_cast<float*>(p.out)[at + i] = p.scale * scores[i];
        }
    }
}

// A block of `DOWN × ACROSS` warps computes `HEIGHT × WIDTH` results. Its inputs pass through
// `STAGES` shared buffers, `STEP` numbers deep.
template <int HEIGHT, int WIDTH, int DOWN, int ACROSS, int STAGES>
struct Tile {
    static constexpr int THREADS = DOWN * ACROSS * WARP;
    static constexpr int CHUNKS = STEP / 8, PASS = THREADS / CHUNKS;
    static constexpr int STAGE_BYTES = (HEIGHT + WIDTH) * STEP * 2;
    // A warp's part, in squares of 16.
    static constexpr int M = HEIGHT / DOWN / 16, N = WIDTH / ACROSS / 16;

    const Product& p;
    Share share;
    int first_column;
    int lane = threadIdx.x % WARP;
    int warp_row = threadIdx.x / WARP / ACROSS * M * 16;
    int warp_column = threadIdx.x / WARP % ACROSS * N * 16;
    float sums[M][N][2][4] = {};

    // The route, or the batch's row, in row `row` of this tile.
    __device__ __forceinline__ int route(int row) const {
        const int place = share.first + row;
        return p.counts ? p.lists[Wide(share.expert) * p.rows + place] : place;
    }

    __device__ __forceinline__ void accumulate() {
        const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        const Bf16* x[HEIGHT / PASS];
#pragma unroll
        for (int i = 0; i < HEIGHT / PASS; i++) {
            const int source = route(min(row + i * PASS, share.count - 1)) / p.fan;
            x[i] = p.x + Wide(source) * p.depth + chunk * 8;
        }
        const Wide stored_rows = (p.columns + WEIGHT_ROWS - 1) / WEIGHT_ROWS * WEIGHT_ROWS;
        const Wide weight_row = share.expert * stored_rows + first_column + shuffled(row);
        const Bf16* w = p.weights + weight_row * p.depth + chunk * 8;

        const int steps = p.depth / STEP;
        const auto fetch = [&](int step) {
            if (step < steps) {
                char* stage = shared_memory() + step % STAGES * STAGE_BYTES;
#pragma unroll
                for (int i = 0; i < HEIGHT / PASS; i++) {
                    copy_start(stage + chunk_at<CHUNKS>(row, chunk, i * PASS), x[i] + step * STEP,
                               row + i * PASS < share.count);
                }
#pragma unroll
                for (int i = 0; i < WIDTH / PASS; i++) {
                    copy_start(stage + chunk_at<CHUNKS>(row, chunk, HEIGHT + i * PASS),
                               w + step * STEP + Wide(shuffled(i * PASS)) * p.depth, true);
                }
            }
            copy_group();
        };

        for (int step = 0; step < STAGES - 1; step++) fetch(step);
        for (int step = 0; step < steps; step++) {
            copy_wait<STAGES - 2>();
            __syncthreads();
            fetch(step + STAGES - 1);
            multiply_stage(shared_memory() + step % STAGES * STAGE_BYTES);
        }
    }

    __device__ __forceinline__ void multiply_stage(const char* stage) {
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
            unsigned a[M][4], b[4];
#pragma unroll
            for (int m = 0; m < M; m++) {
                const int row = warp_row + lane % 16;
                load_matrices(a[m], stage + chunk_at<CHUNKS>(row, chunk + lane / 16, m * 16));
            }
#pragma unroll
            for (int n = 0; n < N; n++) {
                const int row = HEIGHT + warp_column + lane / 16 * 8 + lane % 8;
                load_matrices(b, stage + chunk_at<CHUNKS>(row, chunk + lane / 8 % 2, n * 16));
#pragma unroll
                for (int m = 0; m < M; m++) {
                    multiply(sums[m][n][0], a[m], b[0], b[1]);
                    multiply(sums[m][n][1], a[m], b[2], b[3]);
                }
            }
        }
    }

    template <int ENDING>
    __device__ __forceinline__ void finish() const {
#pragma unroll
        for (int eighth = 0; eighth < 2 * M; eighth++) {
            const int row = warp_row + eighth * 8 + lane / 4, i = eighth % 2 * 2;
            if (row >= share.count) return;
            const int to = route(row);
#pragma unroll
            for (int n = 0; n < N; n++) {
                const int column = first_column + warp_column + n * 16 + lane % 4 * 4;
                const auto& y = sums[eighth / 2][n];
                if (column >= p.columns) continue;
                store<ENDING>(p, to, column, {y[0][i], y[0][i + 1], y[1][i], y[1][i + 1]});
            }
        }
    }

    INLINE void run(const Product& p) {
        const int across = (p.columns + WIDTH - 1) / WIDTH;
        Tile tile = {p, share_of<HEIGHT>(p, blockIdx.x / across), int(blockIdx.x % across * WIDTH)};
        if (tile.share.count <= 0) return;
        tile.accumulate();
        switch (p.ending) {
            case STORE: return tile.template finish<STORE>();
            case GATE: return tile.template finish<GATE>();
            case ADD: return tile.template finish<ADD>();
            case SCORES: return tile.template finish<SCORES>();
        }
    }
};

#define MATMUL(name, ...)                                                                         \
    KERNEL((Tile<__VA_ARGS__>::THREADS))                                                          \
    name(const Bf16* x, const Bf16* weights, void* out, int rows, int depth, int columns,         \
         int ending, float scale, const int* counts, const int* lists, int experts, int fan) {    \
        Tile<__VA_ARGS__>::run(                                                                   \
            {x, weights, out, rows, depth, columns, ending, scale, counts, lists, experts, fan}); \
    }

MATMUL(matmul_large, LARGE_TILE)
MATMUL(matmul_medium, MEDIUM_TILE)
MATMUL(matmul_small, SMALL_TILE)
