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
    // The padding keeps eight consecutive rows in different banks.
    static constexpr int ROW_BYTES = DEPTH * 2 + 16, STAGE_BYTES = (WIDTH + HEIGHT) * ROW_BYTES;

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
        char* to = stage(step) + threadIdx.x % 8 * 16 + row * ROW_BYTES;
        // In shared memory, a warp's eight even rows of weights come before its eight odd rows, so
        // each of its threads ends up with the results for two neighbouring columns.
        char* even = to + row / 8 * 8 * ROW_BYTES;
        if (first < p.depth) {
#pragma unroll
            for (int at = 0; at < DEPTH; at += STEP) {
                const bool wanted = at == 0 || first + at < p.depth;
                copy_start(even + 2 * at, weights + first + at, wanted);
                copy_start(even + 8 * ROW_BYTES + 2 * at, weights + p.depth + first + at, wanted);
#pragma unroll
                for (int pass = 0; pass < PASSES; pass++) {
                    char* below = to + (WIDTH + pass * PASS) * ROW_BYTES;
                    if (x[pass]) copy_start(below + 2 * at, x[pass] + first + at, wanted);
                }
            }
        }
        copy_group();
    }

#if PORTABLE
    MEMBER void add_product(const char* from) {
        const auto four = [=](int row, int at) {
            return load_four(reinterpret_cast<const Bf16*>(from + row * ROW_BYTES) + at);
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
#else
    MEMBER void add_product(const char* from) {
        const char* tall = from + (warp_column + lane % 16) * ROW_BYTES + lane / 16 * 16;
        const char* wide = from + (WIDTH + warp_row + lane % 8) * ROW_BYTES + lane / 8 * 16;
        unsigned a[DEPTH / 16][4], b[DEPTH / 32][4];
#pragma unroll
        for (int k = 0; k < DEPTH / 16; k++) {
            load_matrices(a[k], tall + 32 * k);
            if (k % 2 == 0) load_matrices(b[k / 2], wide + 32 * k);
        }
#pragma unroll
        for (int k = 0; k < DEPTH / 16; k++) {
            multiply(sums, a[k], b[k / 2][k % 2 * 2], b[k / 2][k % 2 * 2 + 1]);
        }
    }
#endif

    MEMBER void walk() {
#pragma unroll
        for (int step = 0; step < STAGES - 1; step++) fetch(step);
#pragma unroll 1
        for (int step = 0; step * DEPTH < p.depth; step++) {
            copy_wait<STAGES - 2>();
            __syncthreads();
            fetch(step + STAGES - 1);
            if (warp_row < share.count) add_product(stage(step));
        }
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

    // Asks for the start of each row of weights, or for all of it if the whole launch's weights are
    // few enough to wait in the L2 cache. Memory would otherwise idle during the previous kernel.
    MEMBER void ask_for_weights() const {
        constexpr unsigned MOST = 17 << 20, LEAST = 512;
        const unsigned rows = p.counts ? gridDim.x * WIDTH : p.columns;
        const unsigned bytes = min(2u * p.depth, MOST / rows / LEAST * LEAST);
        if (threadIdx.x < WIDTH && share.first == 0 && bytes > 0) {
            prefetch(row_at(p.matrix(share), first_column + threadIdx.x, p.depth), bytes);
        }
    }

    INLINE void run(const Product& p) {
        // The routes can be read before the previous kernel has ended, unless that kernel wrote
        // them. With resident experts, a down matmul overlaps only with the gated matmul and with
        // what runs alongside that, and neither writes routes.
        const bool routes_are_new = p.counts && (p.epilogue == GATE || p.slots);
        if (routes_are_new) await_previous_kernel();
        const unsigned across = (p.columns - p.first_column + WIDTH - 1) / WIDTH;
        const unsigned tile = blockIdx.x / across;
        const Share share = p.counts ? find_share<HEIGHT>(p.counts, p.experts, tile)
                                     : Share{0, int(tile * HEIGHT), int(p.rows - tile * HEIGHT)};
        Thin thin = {p, share, int(blockIdx.x % across * WIDTH)};
        if (share.count > 0) {
            thin.ask_for_weights();
            thin.find_inputs();
        }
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
