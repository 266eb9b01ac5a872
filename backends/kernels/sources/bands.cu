// The kernels that read quantised matrices.

// Fills slot `i` of the ring from the expert `order[i]`, unless that is -1. Without an `order`,
// there is one matrix. A block takes a band.
KERNEL(BAND_THREADS) widen(const char* weights, const int* slots, Wide stride, const int* order,
                           unsigned bands, unsigned depth, Bf16* ring) {
    await_last_kernel();
    const int expert = order ? order[blockIdx.x / bands] : 0;
    if (expert < 0) return;
    const unsigned warp = threadIdx.x / WARP, own = threadIdx.x % WARP * 8;
    ring += (Wide(blockIdx.x) * BAND_ROWS + warp) * depth + own;
    const auto write = [=](unsigned, unsigned column) {
        if (column + own >= depth) return;
#pragma unroll
        for (unsigned below = 0; below < BAND_ROWS; below += BAND_THREADS / WARP) {
            const char* from = widened(warp % 2 * 16 + warp / 2 + below / 2) + 2 * own;
            *reinterpret_cast<uint4*>(ring + below * depth + column) =
                *reinterpret_cast<const uint4*>(from);
        }
    };
    const char* matrix = weights + (slots ? slots[expert] : expert) * stride;
    walk_band(matrix, blockIdx.x % bands, depth, [](unsigned, unsigned) {}, write);
}

// As `embed`, from the `count` rows of a table that start at id `first`. A block takes a row.
KERNEL(BAND_THREADS) embed_bands(const unsigned* ids, const char* table, unsigned first,
                                 unsigned count, float scale, float* out, unsigned depth) {
    await_last_kernel();
    const unsigned id = ids[blockIdx.x] - first, own = threadIdx.x * 4;
    if (id >= count) return;
    const auto* row = reinterpret_cast<const Bf16*>(widened(id % 2 * 16 + id % BAND_ROWS / 2));
    const auto write = [=](unsigned, unsigned column) {
        if (own >= BAND_DEPTH || column + own >= depth) return;
        const float4 scaled = add_scaled(scale, load_four(row + own), {});
        store_four(out + Wide(blockIdx.x) * depth + column + own, scaled);
    };
    walk_band(table, id / BAND_ROWS, depth, [](unsigned, unsigned) {}, write);
}

// A block takes `HEIGHT` routes through a band. A warp multiplies eight of its even rows and eight
// of its odd ones, which are sixteen consecutive columns, by up to `EIGHTS` times eight routes.
template <int HEIGHT>
struct Banded {
    static constexpr int WARPS = BAND_THREADS / WARP, EIGHTS = (HEIGHT / 8 - 1) / (WARPS / 2) + 1;

    const Product& p;
    Share share;
    unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int first_route = warp / 2 * EIGHTS * 8;
    // Each is an even column's for two routes, and then the next column's.
    float sums[EIGHTS][4] = {};

    // The stages of its rows of `x` come after those of the weights.
    INLINE char* inputs(unsigned stage, unsigned row) {
        return stored(BAND_STAGES) + (stage * HEIGHT + row) * BAND_PITCH;
    }

    MEMBER int route(int row) const {
        return row < min(share.count, HEIGHT) ? p.route(share, row) : -1;
    }

    // Adds `LENGTH` columns from `first` on, for `8 * FILLED` routes, in the order of `matmul.cu`.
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
                load_matrices(x, rows + eight * 8 * BAND_PITCH + 2 * first + at);
                multiply(sums[eight], w[0], x[0], x[1]);
                multiply(sums[eight], w[1], x[2], x[3]);
            }
        }
#endif
    }

    MEMBER void accumulate(unsigned band) {
        // A warp fetches a row at a time. Rows past the last route stay as they are: they meet no
        // other row.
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
            if (column + BAND_DEPTH <= p.depth) return add_products<EIGHTS, BAND_DEPTH>(stage, 0);
#pragma unroll 1
            for (int at = 0; column + at < p.depth; at += STEP) add_products<EIGHTS, STEP>(stage, at);
        };
        walk_band(reinterpret_cast<const char*>(p.matrix(share)), band, p.depth, fetch, use);
    }

    // Ends the results in `column` and the next, of one route.
    MEMBER void finish(int route, int column, float even, float odd) const {
        const Wide at = Wide(route) * p.columns + column;
        float* floats = static_cast<float*>(p.out) + at;
        if (p.ending == STORE) {
            static_cast<unsigned*>(p.out)[at / 2] = pack(even, odd);
        } else if (p.ending == GATE) {
            static_cast<Bf16*>(p.out)[at / 2] = Bf16(pack(gate(even, odd), 0));
        } else if (p.ending == ADD) {
            float2& sum = *reinterpret_cast<float2*>(floats);
            sum = {fmaf(p.scale, even, sum.x), fmaf(p.scale, odd, sum.y)};
        } else {
            floats[0] = p.scale * even;
            if (column + 1 < p.columns) floats[1] = p.scale * odd;
        }
    }

    // The weights are `bands` bands of the product's, from column `first` on.
    INLINE void run(const Product& p, int first, unsigned bands) {
        await_last_kernel();
        Dealer<HEIGHT> dealer;
        Banded own = {p, p.share(dealer, blockIdx.x / bands)};
        if (own.share.count <= 0) return;
        int routes[2 * EIGHTS];
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            routes[i] = own.route(own.first_route + i / 2 * 8 + own.lane % 4 * 2 + i % 2);
        }
        const unsigned band = blockIdx.x % bands;
        own.accumulate(band);
        const int column = first + band * BAND_ROWS + own.warp % 2 * 16 + own.lane / 4 * 2;
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            if (routes[i] < 0 || column >= p.columns) continue;
            own.finish(routes[i], column, own.sums[i / 2][i % 2], own.sums[i / 2][i % 2 + 2]);
        }
    }
};

// A matmul with the bits that the widened weights would give.
#define BANDED_MATMUL(name, height)                                                          \
    KERNEL(BAND_THREADS)                                                                     \
    name(const Bf16* x, const Bf16* weights, void* out, int rows, int depth, int columns,    \
         int ending, float scale, const int* counts, const int* lists, int experts, int fan, \
         const int* slots, Wide stride, int first, int bands) {                              \
        Banded<height>::run({x, weights, out, rows, depth, columns, ending, scale, counts,   \
                             lists, experts, fan, slots, stride}, first, bands);             \
    }

BANDED_MATMUL(matmul_short_bands, SHORT_BAND)
BANDED_MATMUL(matmul_tall_bands, TALL_BAND)
