// The matmul for a few rows, where nearly all the time goes into fetching the weights.
//
// A tensor core multiplies 16 rows of one matrix by 8 rows of another. Here the 16 are rows of
// weights and the 8 are the step's rows, so little work goes into padding. Each result is summed in
// the same order as in the other matmuls, and so has the same bits.

// A block computes `HEIGHT × WIDTH` results, and each warp 8 × 16 of them. The inputs pass through
// `STAGES` buffers in shared memory, each with `DEPTH` numbers of every row: first the rows of the
// weights, then the rows of `x`.
template <int HEIGHT, int WIDTH, int DEPTH, int STAGES>
struct Thin {
    static_assert(HEIGHT == 16, "each thread must have one pair of rows to copy");
    static constexpr int THREADS = WIDTH / 8 * WARP;
    // Eight threads copy each pair of rows of the weights. One pass of all the threads copies
    // `PASS` rows of `x`.
    static constexpr int PASS = THREADS / 8, PASSES = (HEIGHT + PASS - 1) / PASS;
    // Rows are swizzled and not padded, because asynchronous copies to rows that start in the middle
    // of a 32-byte sector are several times slower.
    static constexpr int CHUNKS = DEPTH / 8, ROW_BYTES = DEPTH * 2;
    static constexpr int STAGE_BYTES = (WIDTH + HEIGHT) * ROW_BYTES;

    const Product& p;
    Share share;
    int first_column;
    int lane = threadIdx.x % WARP;
    int warp_row = threadIdx.x / WARP / (WIDTH / 16) * 8;
    int warp_column = threadIdx.x / WARP % (WIDTH / 16) * 16;
    // The rows of weights and of inputs that this thread copies to shared memory. An entry of `x`
    // is null if the block has no such row.
    const Bf16* weights = nullptr;
    const Bf16* x[PASSES] = {};
    // For each of this warp lane's two rows of results, the row of `out` that it goes to, or -1.
    int routes[2] = {};
    // Both rows' sums for one column, and then both rows' sums for the next column.
    float sums[4] = {};

    INLINE char* stage(unsigned step) {
        return shared_memory() + step % STAGES * STAGE_BYTES;
    }

    MEMBER int route(int row) const {
        return row < min(share.count, HEIGHT) ? p.route(share, row) : -1;
    }

    MEMBER void find_inputs() {
        const int row = threadIdx.x / 8, at = threadIdx.x % 8 * 8;
        weights = row_at(p.matrix(share) + at, first_column + 2 * row, p.depth);
#pragma unroll
        for (int own = 0; own < 2; own++) routes[own] = route(warp_row + lane % 4 * 2 + own);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int source = route(row + pass * PASS);
            if (source >= 0) x[pass] = row_at(p.x + at, unsigned(source) / p.fan, p.depth);
        }
    }

    // Starts to copy the `step`th group of `DEPTH` numbers of each row to shared memory. Where the
    // thread block has fewer rows than its tile, the spare rows keep whatever shared memory held,
    // which is harmless because their results are dropped.
    MEMBER void fetch(unsigned step) const {
        const unsigned row = threadIdx.x / 8, first = step * DEPTH;
        char* to = stage(step) + chunk_at<CHUNKS>(row, threadIdx.x % 8, 0);
        // In shared memory, a warp's eight even rows of weights come before its eight odd rows, so
        // each of its threads ends up with the results for two neighbouring columns.
        char* even = to + row / 8 * 8 * ROW_BYTES;
        const auto copy_row = [&](char* to, const Bf16* from) {
#pragma unroll
            for (int at = 0; at < DEPTH; at += STEP) {
                copy_start(to + 2 * at, from + first + at, at == 0 || first + at < p.depth);
            }
        };
        copy_row(even, weights);
        copy_row(even + 8 * ROW_BYTES, weights + p.depth);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            if (x[pass]) copy_row(to + (WIDTH + pass * PASS) * ROW_BYTES, x[pass]);
        }
    }

#if PORTABLE
    MEMBER void take(const char* from, bool) {
        const auto four = [=](int row, int at) {
            const char* chunk = from + chunk_at<CHUNKS>(row, at / 8, 0);
            return load_four(reinterpret_cast<const Bf16*>(chunk) + at % 8);
        };
#pragma unroll 1
        for (int at = 0; at < DEPTH; at += 4) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                sums[i] = add_dot(four(WIDTH + warp_row + lane % 4 * 2 + i % 2, at),
                                  four(warp_column + i / 2 * 8 + lane / 4, at), sums[i]);
            }
        }
    }

    MEMBER void take_last() {}
#else
    // The warp's share of one stage, which is multiplied while the next stage replaces it. Otherwise
    // each link in the chain of products would wait for its own loads from shared memory.
    unsigned tall[DEPTH / 16][4] = {}, wide[DEPTH / 32][4] = {};

    MEMBER void add_product(int k) {
        multiply(sums, tall[k], wide[k / 2][k % 2 * 2], wide[k / 2][k % 2 * 2 + 1]);
    }

    // Loads a stage into registers, and multiplies the one before unless this is the first.
    MEMBER void take(const char* from, bool is_first) {
        // Only the low three bits of a chunk's number are swizzled.
        const auto chunk = [=](int row, int first, int own) {
            return from + chunk_at<CHUNKS>(row, first % 8 + own, 0) + first / 8 * 128;
        };
#pragma unroll
        for (int k = 0; k < DEPTH / 16; k++) {
            if (!is_first) add_product(k);
            load_matrices(tall[k], chunk(warp_column + lane % 16, 2 * k, lane / 16));
            if (k % 2 == 0) continue;
            load_matrices(wide[k / 2], chunk(WIDTH + warp_row + lane % 8, 2 * k - 2, lane / 8));
        }
    }

    MEMBER void take_last() {
#pragma unroll
        for (int k = 0; k < DEPTH / 16; k++) add_product(k);
    }
#endif

    MEMBER void walk() {
        const auto start = [&](int step) {
            if (step * DEPTH < p.depth) fetch(step);
            copy_group();
        };
        const auto advance = [&](int step, bool is_first) {
            copy_wait<STAGES - 2>();
            __syncthreads();
            start(step + STAGES - 1);
            if (warp_row < share.count) take(stage(step), is_first);
        };
#pragma unroll
        for (int step = 0; step < STAGES - 1; step++) start(step);
        advance(0, true);
#pragma unroll 1
        for (int step = 1; step * DEPTH < p.depth; step++) advance(step, false);
        if (warp_row < share.count) take_last();
    }

    // For each of this thread's two rows of results that exists, calls `visit` with the row's
    // number (0 or 1), the offset in `out` of the thread's two results in that row, and how many
    // columns the row has from there on.
    template <typename Visit>
    MEMBER void each(Visit visit) const {
        const int column = p.first_column + first_column + warp_column + lane / 4 * 2;
#pragma unroll
        for (int own = 0; own < 2; own++) {
            if (routes[own] < 0 || column >= p.columns) continue;
            visit(own, Wide(routes[own]) * p.columns + column, p.columns - column);
        }
    }

    MEMBER void compute() {
        float* floats = static_cast<float*>(p.out);
        const auto pair = [=](Wide at) { return reinterpret_cast<float2*>(floats + at); };
        float2 before[2] = {};
        if (p.epilogue == ADD) each([&](int own, Wide at, int) { before[own] = *pair(at); });
        walk();
        each([&](int own, Wide at, int room) {
            const float a = sums[own], b = sums[2 + own];
            if (p.epilogue == STORE) {
                static_cast<unsigned*>(p.out)[at / 2] = pack(a, b);
            } else if (p.epilogue == GATE) {
                static_cast<Bf16*>(p.out)[at / 2] = Bf16(pack(gate(a, b), 0));
            } else if (p.epilogue == ADD) {
                *pair(at) = {fmaf(p.scale, a, before[own].x), fmaf(p.scale, b, before[own].y)};
            } else {
                floats[at] = p.scale * a;
                if (room > 1) floats[at + 1] = p.scale * b;
            }
        });
    }

    INLINE void run(const Product& p) {
        // The routes can be read before the previous kernel has ended, unless that kernel wrote
        // them. With resident experts, a down matmul overlaps only with the gated matmul and with
        // what runs alongside that, and neither writes routes.
        const bool routes_are_new = p.counts && (p.epilogue == GATE || p.slots);
        if (routes_are_new) await_previous_kernel();
        const unsigned across = (p.columns - p.first_column + WIDTH - 1) / WIDTH;
        // The launch has tiles for the worst spread of routes, so the last ones are often empty. Taking
        // tiles from both ends in turn lets their blocks pass among the others, not while memory idles.
        const unsigned turn = blockIdx.x / across, column = blockIdx.x % across;
        const unsigned tile = turn % 2 == 0 ? turn / 2 : gridDim.x / across - 1 - turn / 2;
        const Share share = p.counts ? find_share<HEIGHT>(p.counts, p.experts, tile)
                                     : Share{0, int(tile * HEIGHT), int(p.rows - tile * HEIGHT)};
        Thin thin = {p, share, int(column * WIDTH)};
        if (share.count > 0) thin.find_inputs();
        if (!routes_are_new) begin_work(p.alongside);
        if (share.count > 0) thin.compute();
        end_work(p.alongside);
    }
};

KERNEL(matmul_small, MatmulArgs, (Thin<SMALL_TILE>::THREADS), 1) {
    Thin<SMALL_TILE>::run({p});
}

KERNEL(matmul_narrow, MatmulArgs, (Thin<NARROW_TILE>::THREADS), 1) {
    Thin<NARROW_TILE>::run({p});
}
