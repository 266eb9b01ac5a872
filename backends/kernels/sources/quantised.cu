// The kernels that read quantised matrices.

// Widens (dequantises) quantised matrices to bf16, into `scratch`. Each thread
// block takes `ROW_BLOCK` rows of one matrix.
KERNEL(widen, FillScratchArgs, WIDEN_THREADS) {
    await_previous_kernel();
    const int expert = p.order ? p.order[blockIdx.x / p.row_blocks] : 0;
    if (expert < 0) return;
    const unsigned warp = threadIdx.x / WARP, own = threadIdx.x % WARP * 8;
    p.scratch += (Wide(blockIdx.x) * ROW_BLOCK + warp) * p.depth + own;
    const auto write = [=](unsigned, unsigned column) {
        if (column + own >= p.depth) return;
#pragma unroll
        for (unsigned below = 0; below < ROW_BLOCK; below += WIDEN_THREADS / WARP) {
            const char* from = widened(warp % 2 * 16 + warp / 2 + below / 2) + 2 * own;
            *reinterpret_cast<uint4*>(p.scratch + below * p.depth + column) =
                *reinterpret_cast<const uint4*>(from);
        }
    };
    const char* matrix = p.weights + (p.slots ? p.slots[expert] : expert) * p.stride;
    walk_row_block(matrix, blockIdx.x % p.row_blocks, p.depth, [](unsigned, unsigned) {}, write);
}

struct EmbedQuantisedArgs {
    const unsigned* ids;
    const char* table;
    unsigned first, count;
    float scale;
    float* out;
    unsigned depth;
};

// Looks up embeddings in a quantised table. A block takes one row of the step, and does nothing if
// that row's id is outside this part of the table.
KERNEL(embed_quantised, EmbedQuantisedArgs, WIDEN_THREADS) {
    await_previous_kernel();
    const unsigned id = p.ids[blockIdx.x] - p.first, own = threadIdx.x * 4;
    if (id >= p.count) return;
    const auto* row = reinterpret_cast<const Bf16*>(widened(id % 2 * 16 + id % ROW_BLOCK / 2));
    const auto write = [=](unsigned, unsigned column) {
        if (own >= STRETCH_DEPTH || column + own >= p.depth) return;
        const float4 scaled = add_scaled(p.scale, load_four(row + own), {});
        store_four(p.out + Wide(blockIdx.x) * p.depth + column + own, scaled);
    };
    walk_row_block(p.table, id / ROW_BLOCK, p.depth, [](unsigned, unsigned) {}, write);
}

// A matmul that dequantises its weights as it goes. A thread block multiplies up to `HEIGHT` routes
// by `ROW_BLOCK` rows of weights. Each warp takes eight even and eight odd rows of weights, which
// give sixteen consecutive columns of results, for up to `EIGHTS * 8` routes.
template <int HEIGHT>
struct QuantisedTile {
    static constexpr int WARPS = WIDEN_THREADS / WARP, EIGHTS = (HEIGHT / 8 - 1) / (WARPS / 2) + 1;

    const Product& p;
    Share share;
    unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int first_route = warp / 2 * EIGHTS * 8;
    // This thread's results. Each set of four holds the sums of an even-numbered column for two
    // routes, and then the next column's sums for the same routes.
    float sums[EIGHTS][4] = {};

    // The address of a row of `x` in shared memory. The buffers ("stages") for `x` lie after those
    // for the weights.
    INLINE char* inputs(unsigned stage, unsigned row) {
        return stored(WIDEN_STAGES) + (stage * HEIGHT + row) * WIDENED_PITCH;
    }

    MEMBER int route(int row) const {
        return row < min(share.count, HEIGHT) ? p.route(share, row) : -1;
    }

    // Adds the products of `LENGTH` inputs, from input `first` on, for `8 * FILLED` routes. The
    // order of the additions is the same as in `matmul.cu`.
    template <int FILLED, int LENGTH>
    MEMBER void add_products(unsigned stage, unsigned first) {
#if PORTABLE
#pragma unroll 1
        for (unsigned at = first; at < first + LENGTH; at += 4) {
            const auto four = [=](const char* row) {
                return load_four(reinterpret_cast<const Bf16*>(row) + at);
            };
#pragma unroll
            for (int i = 0; i < 4 * FILLED; i++) {
                const float4 w = four(widened(i / 2 % 2 * 16 + warp % 2 * 8 + lane / 4));
                const float4 x = four(inputs(stage, first_route + i / 4 * 8 + lane % 4 * 2 + i % 2));
                sums[i / 4][i % 4] = add_dot(x, w, sums[i / 4][i % 4]);
            }
        }
#else
        const char* weights = widened(lane / 8 % 2 * 16 + warp % 2 * 8 + lane % 8) + lane / 16 * 16;
        const char* rows = inputs(stage, first_route + lane % 8) + lane / 8 * 16;
#pragma unroll
        for (unsigned at = 0; at < 2 * LENGTH; at += 64) {
            unsigned w[2][4], x[4];
            load_matrices(w[0], weights + 2 * first + at);
            load_matrices(w[1], weights + 2 * first + at + 32);
#pragma unroll
            for (int eight = 0; eight < FILLED; eight++) {
                load_matrices(x, rows + eight * 8 * WIDENED_PITCH + 2 * first + at);
                multiply(sums[eight], w[0], x[0], x[1]);
                multiply(sums[eight], w[1], x[2], x[3]);
            }
        }
#endif
    }

    MEMBER void accumulate(unsigned row_block) {
        // Each warp fetches one row of `x` at a time. Rows past the last route keep whatever shared
        // memory held, which is harmless because their results are dropped.
        const Bf16* sources[HEIGHT / WARPS];
#pragma unroll
        for (int i = 0; i < HEIGHT / WARPS; i++) {
            const int own = route(warp + i * WARPS);
            sources[i] = own < 0 ? nullptr : p.x + Wide(own / unsigned(p.fan)) * p.depth + lane * 8;
        }
        const auto fetch = [&](unsigned stage, int column) {
            if (column + int(lane) * 8 >= p.depth) return;
#pragma unroll
            for (int i = 0; i < HEIGHT / WARPS; i++) {
                char* to = inputs(stage, warp + i * WARPS) + lane * 16;
                if (sources[i]) copy_start(to, sources[i] + column, true);
            }
        };
        const auto use = [&](unsigned stage, int column) {
            if (first_route >= min(share.count, HEIGHT)) return;
            if (column + STRETCH_DEPTH <= p.depth) {
                return add_products<EIGHTS, STRETCH_DEPTH>(stage, 0);
            }
#pragma unroll 1
            for (int at = 0; column + at < p.depth; at += STEP) add_products<EIGHTS, STEP>(stage, at);
        };
        const char* matrix = reinterpret_cast<const char*>(p.matrix(share));
        walk_row_block(matrix, row_block, p.depth, fetch, use);
    }

    // Applies the epilogue to one route's results in `column` and `column + 1`.
    MEMBER void finish(int route, int column, float even, float odd) const {
        const Wide at = Wide(route) * p.columns + column;
        float* floats = static_cast<float*>(p.out) + at;
        if (p.epilogue == STORE) {
            static_cast<unsigned*>(p.out)[at / 2] = pack(even, odd);
        } else if (p.epilogue == GATE) {
            static_cast<Bf16*>(p.out)[at / 2] = Bf16(pack(gate(even, odd), 0));
        } else if (p.epilogue == ADD) {
            float2& sum = *reinterpret_cast<float2*>(floats);
            sum = {fmaf(p.scale, even, sum.x), fmaf(p.scale, odd, sum.y)};
        } else {
            floats[0] = p.scale * even;
            if (column + 1 < p.columns) floats[1] = p.scale * odd;
        }
    }

    INLINE void run(const Product& p) {
        await_previous_kernel();
        TileFinder<HEIGHT> finder;
        QuantisedTile own = {p, p.share(finder, blockIdx.x / p.row_blocks)};
        if (own.share.count <= 0) return;
        int routes[2 * EIGHTS];
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            routes[i] = own.route(own.first_route + i / 2 * 8 + own.lane % 4 * 2 + i % 2);
        }
        const unsigned row_block = blockIdx.x % p.row_blocks;
        own.accumulate(row_block);
        const int first = p.first_column + row_block * ROW_BLOCK;
        const int column = first + own.warp % 2 * 16 + own.lane / 4 * 2;
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            if (routes[i] < 0 || column >= p.columns) continue;
            own.finish(routes[i], column, own.sums[i / 2][i % 2], own.sums[i / 2][i % 2 + 2]);
        }
    }
};

// These matmuls give the same bits as a bf16 matmul of the widened weights.
KERNEL(matmul_quantised_short, MatmulArgs, WIDEN_THREADS) { QuantisedTile<SHORT_TILE>::run({p}); }
KERNEL(matmul_quantised_tall, MatmulArgs, WIDEN_THREADS) { QuantisedTile<TALL_TILE>::run({p}); }
