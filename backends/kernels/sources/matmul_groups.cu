// The matmul for large products on Hopper. It gives the same bits as `matmul.cu`.
//
// A block is persistent: it stays on its multiprocessor and takes every `gridDim.x`th tile, so the
// next tile's inputs arrive while the current tile's results are stored.

// How many consecutive columns of the product make 16 bytes of output under this epilogue.
__device__ constexpr int run_of(int epilogue) {
    return epilogue == GATE ? 16 : epilogue == STORE ? 8 : 4;
}

// The row of the weights that is loaded into row `row` of a tile. The permutation leaves each lane
// with `run` consecutive columns of results.
INLINE int spread(int row, int run) {
    const int within = row & (4 * run - 1);
    return row - within + within / 2 % 4 * run + within / 8 * 2 + within % 2;
}

// A tile in which one warp group fetches, and two others each compute 64 × `WIDTH` results.
template <int HEIGHT, int WIDTH, int STAGES>
struct GroupTile {
    static constexpr int CHUNKS = STEP / 8, PASS = GROUP / CHUNKS;
    typedef Pipeline<STAGES, (HEIGHT + WIDTH) * PANEL_ROW_BYTES, 2> Stages;
    typedef float Sums[WIDTH / 8][4];
    static constexpr int THREADS = Stages::THREADS;
    static_assert(HEIGHT == 2 * GROUP_ROWS && STEP * 2 == PANEL_ROW_BYTES);

    const Product& p;
    Share share;
    int first_column;

    // Calls `visit(tile)` for each tile that this block computes.
    template <typename Visit>
    INLINE void each_tile(const Product& p, Visit visit) {
        const unsigned across = (p.columns + WIDTH - 1) / WIDTH;
        TileFinder<HEIGHT> finder;
        for (unsigned number = blockIdx.x;; number += gridDim.x) {
            const auto [expert, first, count] = p.share(finder, number / across);
            const Share share = {warp_uniform(expert), warp_uniform(first), warp_uniform(count)};
            if (share.count <= 0) return;
            visit(GroupTile{p, share, int(number % across * WIDTH)});
        }
    }

    // The route (or, without experts, the step's row) in row `row` of this tile, or -1.
    MEMBER int route(int row) const {
        return row < share.count ? p.route(share, row) : -1;
    }

    // Fetches the tile's inputs. Rows past the edge of a matrix keep whatever shared memory held,
    // which is harmless because their results are dropped.
    MEMBER void fetch(const Stages& stages, unsigned& fill) const {
        const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        const int run = run_of(p.epilogue);
        int sources[HEIGHT / PASS], weight_rows[64 / PASS];
#pragma unroll
        for (int i = 0; i < HEIGHT / PASS; i++) sources[i] = route(row + i * PASS);
#pragma unroll
        for (int& source : sources) source = source < 0 ? source : unsigned(source) / p.fan;
#pragma unroll
        for (int i = 0; i < 64 / PASS; i++) weight_rows[i] = spread(row + i * PASS, run);
        const Bf16* x = p.x + chunk * 8;
        const Bf16* w = p.matrix(share) + Wide(first_column) * p.depth + chunk * 8;

#pragma unroll 1
        for (int at = 0; at < p.depth; at += STEP, x += STEP, w += STEP) {
            stages.fill(fill++, [&](unsigned stage) {
                const auto copy = [&](int below, const Bf16* first, int source) {
                    const unsigned to = stage + chunk_at<CHUNKS>(row, chunk, below);
                    copy_start(to, row_at(first, source, p.depth), true);
                };
#pragma unroll
                for (int left = 0; left < WIDTH; left += 64) {
                    if (first_column + left >= p.columns) break;
                    const Bf16* first = row_at(w, left, p.depth);
#pragma unroll
                    for (int i = 0; i < 64 / PASS; i++) {
                        copy(HEIGHT + left + i * PASS, first, weight_rows[i]);
                    }
                }
#pragma unroll
                for (int i = 0; i < HEIGHT / PASS; i++) {
                    if (sources[i] >= 0) copy(i * PASS, x, sources[i]);
                }
            });
        }
    }

    MEMBER void accumulate(const Stages& stages, unsigned fill, int steps,
                                               int group, Sums& sums) const {
#pragma unroll 1
        for (int step = 0; step < steps; step++, fill++) {
            stages.await(fill);
            const Panel stage = Panel::at(stages.address(fill));
            const Panel x = stage + group * GROUP_ROWS * PANEL_ROW_BYTES;
            const Panel w = stage + HEIGHT * PANEL_ROW_BYTES;
            products_begin();
#pragma unroll
            for (int at = 0; at < 2 * STEP; at += 32) {
                product_start(sums, x + at, w + at, step > 0 || at > 0);
            }
            products_end();
            products_wait<1>();
            if (step > 0) stages.release(fill - 1);
        }
        products_wait<0>();
        stages.release(fill - 1);
        pin(sums);
    }

    // Calls `visit(y, offset of the lane's first result in the row, offset of y from there, columns
    // left)` for each set `y` of consecutive results that this warp lane holds.
    template <int EPILOGUE, typename Visit>
    MEMBER void each_run(Sums& sums, const int (&routes)[2], Visit visit) const {
        constexpr int RUN = run_of(EPILOGUE);
        const int first = first_column + threadIdx.x % 4 * RUN;
#pragma unroll
        for (int own = 0; own < 2; own++) {
            if (routes[own] < 0) continue;
            const Wide start = Wide(routes[own]) * p.columns + first;
#pragma unroll
            for (int left = 0; left < WIDTH; left += 4 * RUN) {
                if (first + left >= p.columns) continue;
                float y[RUN];
#pragma unroll
                for (int i = 0; i < RUN; i++) y[i] = sums[left / 8 + i / 2][own * 2 + i % 2];
                visit(y, start, left, p.columns - first - left);
#pragma unroll
                for (int i = 0; i < RUN; i++) sums[left / 8 + i / 2][own * 2 + i % 2] = y[i];
            }
        }
    }

    MEMBER void finish(Sums& sums, const int (&routes)[2]) const {
        float* floats = static_cast<float*>(p.out);
        uint4* runs = static_cast<uint4*>(p.out);
        if (p.epilogue == STORE) {
            each_run<STORE>(sums, routes, [&](float* y, Wide start, int left, int) {
                const auto two = [&](int i) { return pack(y[i], y[i + 1]); };
                runs[start / 8 + left / 8] = {two(0), two(2), two(4), two(6)};
            });
        } else if (p.epilogue == GATE) {
            each_run<GATE>(sums, routes, [&](float* y, Wide start, int left, int) {
                const auto two = [&](int i) {
                    return pack(gate(y[i], y[i + 1]), gate(y[i + 2], y[i + 3]));
                };
                runs[start / 16 + left / 16] = {two(0), two(4), two(8), two(12)};
            });
        } else if (p.epilogue == ADD) {
            // A load would have to wait for earlier stores, so all the old values are loaded before
            // any sum is stored.
            each_run<ADD>(sums, routes, [&](float* y, Wide start, int left, int) {
                const float4 old = load_four(floats + start + left);
                const float4 sum = add_scaled(p.scale, {y[0], y[1], y[2], y[3]}, old);
                y[0] = sum.x, y[1] = sum.y, y[2] = sum.z, y[3] = sum.w;
            });
            each_run<ADD>(sums, routes, [&](float* y, Wide start, int left, int) {
                store_four(floats + start + left, {y[0], y[1], y[2], y[3]});
            });
        } else {
            each_run<SCORES>(sums, routes, [&](float* y, Wide start, int left, int room) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    if (i < room) floats[start + left + i] = p.scale * y[i];
                }
            });
        }
    }

    MEMBER void take(const Stages& stages, unsigned& fill, int group) const {
        const int steps = p.depth / STEP, first = fill;
        fill += steps;
        if (group * GROUP_ROWS >= share.count) {
#pragma unroll 1
            for (int step = 0; step < steps; step++) {
                stages.await(first + step);
                stages.release(first + step);
            }
            return;
        }
        const int row = (threadIdx.x - GROUP) / WARP * 16 + threadIdx.x % WARP / 4;
        const int routes[] = {route(row), route(row + 8)};
        Sums sums;
        accumulate(stages, first, steps, group, sums);
        finish(sums, routes);
    }

    INLINE void run(const Product& p) {
        const Stages stages = Stages::open(2);
        await_previous_kernel();
        unsigned fill = 0;
        Stages::template divide<56>(
            [&] { each_tile(p, [&](const GroupTile& tile) { tile.fetch(stages, fill); }); },
            [&](int group) {
                each_tile(p, [&](const GroupTile& tile) { tile.take(stages, fill, group); });
            });
    }
};

KERNEL(matmul_wide, MatmulArgs, (GroupTile<WIDE_TILE>::THREADS), 1) {
    GroupTile<WIDE_TILE>::run({p});
}

KERNEL(matmul_large, MatmulArgs, (GroupTile<LARGE_TILE>::THREADS), 1) {
    GroupTile<LARGE_TILE>::run({p});
}
