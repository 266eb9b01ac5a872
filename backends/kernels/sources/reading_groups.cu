// A read's attention on Hopper, for heads of 64 or 128. A block takes one tile of queries.

// With two warp groups, the queries and their attention sums over the finished segments of the KV
// cache fit in registers. With more, they are kept in shared memory: first the queries of each
// group, and then all the sums.
constexpr bool CROWDED = READ_GROUPS > 2;
static_assert(HELD_NUMBERS == (CROWDED ? 0 : HEAD));

typedef Pipeline<READ_STAGES, PAGE_BYTES, READ_GROUPS> Pages;

// One warp group's attention state as it goes through a request's KV pages.
struct GroupWalk : GroupSoftmax {
    const Pages& pages;
    float4 folded_here[HEAD / 8];

    // The weighted sums of values over the KV cache's segments that are complete, in the order of
    // `softmax.sums`.
    MEMBER float4& folded(int n) {
        if constexpr (!CROWDED) return folded_here[n];
        float4* all = in_shared<float4>(pages.spare() + READ_GROUPS * QUERY_BYTES);
        return all[n * READ_GROUPS * GROUP + threadIdx.x - GROUP];
    }

    MEMBER void fold_sums() {
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) folded(n) = fold_four(n, folded(n));
    }

    // Attends to pages `0..end`. Pages that reach past position `earliest` need the causal mask.
    MEMBER void walk(int end, int segment, int earliest, float scale) {
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) folded(n) = float4{};
        pages.await(0);
        start_scores(pages.address(0));
        products_wait<0>();
        weigh(0, earliest, scale);
        round_weights();
        pages.await(min(1, end - 1));
        bool fresh = true;
        for (int page = 1, cut = segment; page < end; page++) {
            start_scores(pages.address(page));
            start_values(pages.address(page - 1) + KEY_BYTES, fresh);
            fresh = page == cut;
            if (fresh) {
                fold_masses();
                cut += segment;
            }
            products_wait<1>();
            weigh(page, earliest, scale);
            // `pages.await` is a loop, which keeps the assembler from moving `await_values` ahead
            // of `weigh`, where it would stall the warp group.
            pages.await(min(page + 1, end - 1));
            await_values();
            pages.release(page - 1);
            round_weights();
            if (fresh) {
                fold_sums();
            } else {
                softmax.rescale();
            }
        }
        start_values(pages.address(end - 1) + KEY_BYTES, fresh);
        fold_masses();
        await_values();
        fold_sums();
    }
};

template <bool CAUSAL>
INLINE void attend(const Read<CAUSAL>& p) {
    const auto tile = p.tile(blockIdx.x);
    if (tile.is_empty()) return;
    const int segment = p.segment(tile);
    const int groups = warp_uniform((tile.count + GROUP_ROWS - 1) / GROUP_ROWS);
    const Pages pages = Pages::open(groups);
    const int end = warp_uniform(tile.page_count());
    const auto fetch = [&] {
#pragma unroll 1
        for (int page = 0; page < end; page++) {
            const Bf16* keys = p.cache + keys_at(tile.pages[page], tile.kv_head, tile.heads.kv);
            const int filled = tile.length - page * PAGE;
            pages.fill(page, [&](unsigned stage) {
                fetch_panels(stage, keys, filled);
                fetch_panels(stage + KEY_BYTES, keys + PAGE * HEAD, filled);
            });
        }
    };
    const auto take = [&](int group) {
        if (group >= groups) return;
        const int warp_first = (threadIdx.x - GROUP) / WARP * 16;
        GroupWalk walk = {{}, pages};
        tile.load(walk.softmax, warp_first, p.qkv);
        if constexpr (CROWDED) walk.put_queries_away(pages.spare() + group * QUERY_BYTES);
        walk.walk(end, segment, warp_uniform(tile.position(warp_first)), p.scale);
        tile.store(walk.totals, warp_first, p.out, [&](int own, int n) {
            const auto [x, y, z, w] = walk.folded(n);
            return own == 0 ? float2{x, y} : float2{z, w};
        });
    };
    Pages::divide<CROWDED ? 32 : 24>(fetch, take);
}
