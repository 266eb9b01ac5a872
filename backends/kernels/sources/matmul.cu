// The general matmul: a block computes one tile of results, and every warp both fetches and
// multiplies.

// The row of the weights that is loaded into row `row` of a thread block's tile. The permutation
// leaves each lane of a warp with four consecutive columns of results. It only moves bits of the
// index, so it can be applied separately to a thread's first row and to the offset of each later
// row that the thread loads.
INLINE int shuffled(int row) {
    return (row & ~15) | (row & 6) << 1 | (row & 8) >> 2 | (row & 1);
}

// A block of `DOWN × ACROSS` warps computes `HEIGHT × WIDTH` results. Its inputs pass through
// `STAGES` buffers in shared memory, each of which holds `STEP` numbers of every row.
template <int HEIGHT, int WIDTH, int DOWN, int ACROSS, int STAGES>
struct Tile {
    static constexpr int THREADS = DOWN * ACROSS * WARP;
    static constexpr int SLICES = STEP / 16, CHUNKS = STEP / 8, PASS = THREADS / CHUNKS;
    static constexpr int STAGE_BYTES = (HEIGHT + WIDTH) * STEP * 2;
    // Each warp computes `M × N` squares of 16 × 16 results.
    static constexpr int M = HEIGHT / DOWN / 16, N = WIDTH / ACROSS / 16;

    const Product& p;
    Share share;
    int first_column;
    int lane = threadIdx.x % WARP;
    int warp_row = threadIdx.x / WARP / ACROSS * M * 16;
    int warp_column = threadIdx.x / WARP % ACROSS * N * 16;
    float sums[M][N][2][4] = {};
    // For each row of results that this thread holds, the row of `out` that it goes to, or -1.
    int routes[2 * M] = {};

    INLINE char* stage(int step) {
        return shared_memory() + unsigned(step) % STAGES * STAGE_BYTES;
    }

#if PORTABLE
    // Each thread multiplies its own rows by its own columns, four numbers at a time.
    MEMBER void add_product(int at) {
        const auto four = [=](int row, int below) {
            const char* chunk = stage(0) + chunk_at<CHUNKS>(row, at / 8, below);
            return load_four(reinterpret_cast<const Bf16*>(chunk) + at % 8);
        };
        float4 x[2 * M];
#pragma unroll
        for (int own = 0; own < 2 * M; own++) x[own] = four(warp_row + lane / 4, own * 8);
#pragma unroll
        for (int i = 0; i < 4 * N; i++) {
            const float4 w = four(HEIGHT + warp_column + lane % 4 * 2, i / 2 * 8 + i % 2);
#pragma unroll
            for (int own = 0; own < 2 * M; own++) {
                float& sum = sums[own / 2][i / 4][i / 2 % 2][own % 2 * 2 + i % 2];
                sum = add_dot(x[own], w, sum);
            }
        }
    }

    template <typename Fetch>
    MEMBER void walk(int steps, const Fetch& fetch) {
        for (int step = 0; step < steps; step++) {
            fetch(step, 0, 1);
            __syncthreads();
#pragma unroll 1
            for (int at = 0; at < STEP; at += 4) add_product(at);
            __syncthreads();
        }
    }
#else
    // A warp's inputs to one multiplication on the tensor cores.
    struct Fragments {
        unsigned x[M][4], weights[N][4];
    };

    MEMBER Fragments load(int step, int slice) const {
        const int x_row = warp_row + lane % 16, x_chunk = 2 * slice + lane / 16;
        const int row = HEIGHT + warp_column + lane / 16 * 8 + lane % 8;
        const int chunk = 2 * slice + lane / 8 % 2;
        Fragments next;
#pragma unroll
        for (int m = 0; m < M; m++) {
            load_matrices(next.x[m], stage(step) + chunk_at<CHUNKS>(x_row, x_chunk, m * 16));
        }
#pragma unroll
        for (int n = 0; n < N; n++) {
            load_matrices(next.weights[n], stage(step) + chunk_at<CHUNKS>(row, chunk, n * 16));
        }
        return next;
    }

    MEMBER void add_product(const Fragments& of) {
#pragma unroll
        for (int n = 0; n < N; n++) {
#pragma unroll
            for (int m = 0; m < M; m++) {
                multiply(sums[m][n][0], of.x[m], of.weights[n][0], of.weights[n][1]);
                multiply(sums[m][n][1], of.x[m], of.weights[n][2], of.weights[n][3]);
            }
        }
    }

    template <typename Fetch>
    MEMBER void walk(int steps, const Fetch& fetch) {
        const auto await_next_step = [] {
            copy_wait<STAGES - 2>();
            __syncthreads();
        };

        for (int step = 0; step < STAGES - 1; step++) fetch(step, 0, 1);
        await_next_step();
        // Here a step is `STEP` numbers of each row, and is multiplied in `SLICES` slices. While
        // one slice is multiplied, the next is loaded into registers and a later step is fetched
        // into shared memory.
        Fragments next = load(0, 0);
        for (int step = 0; step < steps; step++) {
#pragma unroll
            for (int slice = 1; slice <= SLICES; slice++) {
                const Fragments current = next;
                if (slice == SLICES) await_next_step();
                next = load(step + slice / SLICES, slice % SLICES);
                if (slice < SLICES) fetch(step + STAGES - 1, slice - 1, SLICES - 1);
                add_product(current);
            }
        }
        copy_wait<0>();
    }
#endif

    MEMBER void accumulate() {
        const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        int sources[HEIGHT / PASS];
#pragma unroll
        for (int i = 0; i < HEIGHT / PASS; i++) {
            sources[i] = p.route(share, min(row + i * PASS, share.count - 1)) / p.fan;
        }
        const Bf16* w = p.matrix(share) + Wide(first_column + shuffled(row)) * p.depth;

        // Starts part `part` of the copies for one step, which is `STEP` numbers of each row. Past
        // the last step, the copies write zeros.
        const int steps = p.depth / STEP;
        const auto fetch = [&](int step, int part, int parts) {
            const int at = min(step, steps - 1) * STEP + chunk * 8;
#pragma unroll
            for (int below = part * PASS; below < HEIGHT + WIDTH; below += parts * PASS) {
                char* to = stage(step) + chunk_at<CHUNKS>(row, chunk, below);
                if (below < HEIGHT) {
                    const Bf16* from = row_at(p.x + at, sources[below / PASS], p.depth);
                    copy_start(to, from, step < steps && below < share.count - row);
                } else {
                    copy_start(to, row_at(w + at, shuffled(below - HEIGHT), p.depth), step < steps);
                }
            }
            if (part == parts - 1) copy_group();
        };
        walk(steps, fetch);
    }

    // Calls `visit(four consecutive results, their offset in out, columns left in the row)` for all
    // the results of this lane.
    template <typename Visit>
    MEMBER void each(Visit visit) {
#pragma unroll
        for (int four = 0; four < 2 * M * N; four++) {
            const int own = four / N, n = four % N, i = own % 2 * 2;
            const int column = first_column + warp_column + n * 16 + lane % 4 * 4;
            if (routes[own] < 0 || column >= p.columns) continue;
            auto& [left, right] = sums[own / 2][n];
            float4 y = {left[i], left[i + 1], right[i], right[i + 1]};
            visit(y, Wide(routes[own]) * p.columns + column, p.columns - column);
            left[i] = y.x, left[i + 1] = y.y, right[i] = y.z, right[i + 1] = y.w;
        }
    }

    MEMBER void finish() {
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            const int row = warp_row + own * 8 + lane / 4;
            routes[own] = row < share.count ? p.route(share, row) : -1;
        }
        float* floats = static_cast<float*>(p.out);
        if (p.epilogue == STORE) {
            each([&](float4 y, Wide at, int) { store_four(static_cast<Bf16*>(p.out) + at, y); });
        } else if (p.epilogue == GATE) {
            each([&](float4 y, Wide at, int) {
                static_cast<unsigned*>(p.out)[at / 4] = pack(gate(y.x, y.y), gate(y.z, y.w));
            });
        } else if (p.epilogue == ADD) {
            // A load would have to wait for earlier stores, so all the loads go first.
            each([&](float4& y, Wide at, int) {
                y = add_scaled(p.scale, y, load_four(floats + at));
            });
            each([&](float4 y, Wide at, int) { store_four(floats + at, y); });
        } else if (p.epilogue == SCORES) {
            each([&](float4 y, Wide at, int room) {
                const float scores[] = {y.x, y.y, y.z, y.w};
                for (int i = 0; i < 4; i++) {
                    if (i < room) floats[at + i] = p.scale * scores[i];
                }
            });
        }
    }

    INLINE void run(const Product& p) {
        await_previous_kernel();
        const int across = (p.columns + WIDTH - 1) / WIDTH;
        TileFinder<HEIGHT> finder;
        Tile tile = {p, p.share(finder, blockIdx.x / across), int(blockIdx.x % across * WIDTH)};
        if (tile.share.count <= 0) return;
        tile.accumulate();
        tile.finish();
    }
};

#if !HOPPER
KERNEL(matmul_large, MatmulArgs, (Tile<LARGE_TILE>::THREADS), 1) {
    Tile<LARGE_TILE>::run({p});
}
#endif
KERNEL(matmul_medium, MatmulArgs, (Tile<MEDIUM_TILE>::THREADS), 1) {
    Tile<MEDIUM_TILE>::run({p});
}
