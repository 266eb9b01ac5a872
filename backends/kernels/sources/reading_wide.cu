// A read's attention on Hopper, for heads of 256.
//
// One segment's sums take half of a thread's registers, and shared memory has room for only some of
// the sums over the finished segments. The others wait in scratch memory, which stays in the L2
// cache because there is only one block for each multiprocessor. A block takes one tile of queries
// after another.
//
// A buffer of the pipeline holds either a page's keys or its values. They are filled in the order
// of their use, in which each page's keys come before the values of the page before it.

typedef Pipeline<READ_STAGES, KEY_BYTES, READ_GROUPS> Halves;

// One warp group's attention state as it goes through a request's KV pages.
struct WideWalk : GroupSoftmax {
    static constexpr int CONSUMERS = READ_GROUPS * GROUP, FOURS = HEAD / 8;

    const Halves& halves;
    float4* scratch;

    // The weighted sums of values over the KV cache's segments that are complete, in the order of
    // `softmax.sums`. The first `NEAR_NUMBERS` of each query are in shared memory.
    MEMBER float4& folded(int n) const {
        const int own = threadIdx.x - GROUP;
        if (n >= NEAR_NUMBERS / 8) return (scratch + own)[n * CONSUMERS];
        return in_shared<float4>(halves.spare() + READ_GROUPS * QUERY_BYTES)[n * CONSUMERS + own];
    }

    // Replaces the sums by those over all segments so far. The `first` segment has no earlier ones.
    MEMBER void fold_sums(bool first) {
        const auto fold = [&](int n, float4 earlier) {
            const float4 four = fold_four(n, earlier);
            float* sums = softmax.sums[0][n];
            sums[0] = four.x, sums[1] = four.y, sums[2] = four.z, sums[3] = four.w;
        };
        if (first) {
#pragma unroll
            for (int n = 0; n < FOURS; n++) fold(n, {});
        } else {
#pragma unroll
            for (int n = 0; n < FOURS; n++) fold(n, folded(n));
        }
    }

    MEMBER void put_sums_away() const {
#pragma unroll
        for (int n = 0; n < FOURS; n++) {
            const float* sums = softmax.sums[0][n];
            folded(n) = float4{sums[0], sums[1], sums[2], sums[3]};
        }
    }

    // Attends to pages `0..end`, of which the first keys are the pipeline's fill number `next`.
    // Pages that reach past position `earliest` need the causal mask.
    MEMBER void walk(unsigned& next, int end, int segment, int earliest, float scale) {
        halves.await(next);
        start_scores(halves.address(next));
        products_wait<0>();
        halves.release(next++);
        weigh(0, earliest, scale);
        round_weights();
        halves.await(next);
        bool fresh = true;
        for (int page = 1, cut = segment; page < end; page++, next += 2) {
            // There are no registers in which to keep a descriptor for each slice of the queries.
            pin(query_panels);
            start_scores(halves.address(next));
            halves.await(next + 1);
            start_values(halves.address(next + 1), fresh);
            fresh = page == cut;
            if (fresh) {
                fold_masses();
                cut += segment;
            }
            products_wait<1>();
            halves.release(next);
            weigh(page, earliest, scale);
            // As in `reading_groups.cu`, this loop keeps `await_values` after `weigh`.
            halves.await(next + 2);
            await_values();
            halves.release(next + 1);
            round_weights();
            if (fresh) {
                fold_sums(page == segment);
                put_sums_away();
            } else {
                softmax.rescale();
            }
        }
        start_values(halves.address(next), fresh);
        fold_masses();
        await_values();
        halves.release(next++);
        fold_sums(end <= segment);
    }
};

// Calls `visit(turn, tile)` for each of this block's tiles of queries. Tiles get shorter from turn
// to turn, so every other round deals them to the blocks backwards, which evens out the work.
template <bool CAUSAL, typename Visit>
INLINE void each_tile(const Read<CAUSAL>& p, Visit visit) {
#pragma unroll 1
    for (int round = 0;; round++) {
        const int turn = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (turn >= p.tiles) return;
        const auto tile = p.tile(turn);
        if (!warp_uniform(int(tile.is_empty()))) visit(turn, tile);
    }
}

template <bool CAUSAL>
INLINE void attend(const Read<CAUSAL>& p) {
    const Halves halves = Halves::open(READ_GROUPS);
    const auto fetch = [&] {
        unsigned next = 0;
        each_tile(p, [&](int, const QueryTile<CAUSAL>& tile) {
            const int end = tile.page_count();
            const auto fill = [&](int page, int skipped) {
                const Bf16* keys = p.cache + keys_at(tile.pages[page], tile.kv_head, p.kv_heads);
                halves.fill(next++, [&](unsigned stage) {
                    fetch_panels(stage, keys + skipped, tile.length - page * PAGE);
                });
            };
#pragma unroll 1
            for (int page = 0; page <= end; page++) {
                if (page < end) fill(page, 0);
                if (page > 0) fill(page - 1, PAGE * HEAD);
            }
        });
    };
    const auto take = [&](int group) {
        const int warp_first = (threadIdx.x - GROUP) / WARP * 16;
        unsigned next = 0;
        each_tile(p, [&](int turn, const QueryTile<CAUSAL>& tile) {
            const int end = warp_uniform(tile.page_count());
            if (group * GROUP_ROWS >= warp_uniform(tile.count)) {
                // The group has no queries, but a buffer is refilled only once all have released
                // it.
                for (int half = 0; half < 2 * end; half++, next++) {
                    halves.await(next);
                    halves.release(next);
                }
                return;
            }
            WideWalk walk = {{}, halves, p.folded + blockIdx.x * (READ_QUERIES * HEAD / 4)};
            tile.load(walk.softmax, warp_first, p.qkv);
            // The group's other warps may still need the previous tile's queries.
            group_meet();
            walk.put_queries_away(halves.spare() + group * QUERY_BYTES);
            const int earliest = warp_uniform(tile.position(warp_first));
            walk.walk(next, end, warp_uniform(p.segment(tile)), earliest, p.scale);
            // Finding the tile again frees its registers during the walk.
            p.tile(turn).store(walk.totals, warp_first, p.out, [&](int own, int n) {
                return float2{walk.softmax.sum(own, 2 * n), walk.softmax.sum(own, 2 * n + 1)};
            });
        });
    };
    Halves::divide<24>(fetch, take);
}
