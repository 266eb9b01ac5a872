// A read's attention on Hopper. It gives the same bits as `Softmax::absorb`.
//
// Each warp group takes 64 queries. While a group turns one page's scores into weights, the tensor
// cores add up the previous page's values, and also work for the other groups.

constexpr int READ_GROUPS = READ_QUERIES / GROUP_ROWS, PANEL_BYTES = PAGE * PANEL_ROW_BYTES;

// With two warp groups, the queries and their attention sums over the finished segments of the KV
// cache fit in registers. With more, they are kept in shared memory: first a panel (a matrix laid
// out for the tensor cores) of queries for each group, and then all the sums.
constexpr bool CROWDED = READ_GROUPS > 2;
static_assert(!CROWDED || HEAD == 64);

typedef Pipeline<READ_STAGES, PAGE_BYTES, READ_GROUPS> Pages;

// Starts to copy a page like `fetch_page`, but lays it out in panels (swizzled tiles of shared
// memory, 64 numbers wide): one or two for the keys, and then as many for the values.
INLINE void fetch_panels(unsigned stage, const Bf16* keys, int filled) {
    const int row = threadIdx.x / HEAD_CHUNKS, chunk = threadIdx.x % HEAD_CHUNKS;
    keys += threadIdx.x * 8;
    stage += chunk / 8 * PANEL_BYTES;
#pragma unroll
    for (int below = 0; below < 2 * PAGE; below += GROUP / HEAD_CHUNKS) {
        copy_start(stage + below / PAGE * KEY_BYTES + chunk_at<8>(row, chunk % 8, below % PAGE),
                   keys + below * HEAD, below % PAGE < filled - row);
    }
}

// One warp group's attention state as it goes through a request's KV pages.
struct GroupWalk {
    const Pages& pages;
    Softmax<1> softmax;
    Softmax<1>::Scores scores;
    unsigned weights[PAGE / 16][4];
    // The running softmax totals over those segments of the KV cache that this warp group has
    // finished.
    Total totals[2];
    float4 folded_here[HEAD / 8];
    unsigned query_panel;

    // The weighted sums of values over the KV cache's segments that are complete, in the order of
    // `softmax.sums`.
    MEMBER float4& folded(int n) {
        if constexpr (!CROWDED) return folded_here[n];
        float4* all = in_shared<float4>(pages.spare() + READ_GROUPS * PANEL_BYTES);
        return all[n * READ_GROUPS * GROUP + threadIdx.x - GROUP];
    }

    MEMBER void put_queries_away(int group) {
        query_panel = pages.spare() + group * PANEL_BYTES;
        const int row = threadIdx.x % GROUP / WARP * 16 + threadIdx.x % WARP / 4;
#pragma unroll
        for (int i = 0; i < HEAD / 4; i++) {
            const unsigned chunk = query_panel + chunk_at<8>(row, i / 2, i % 2 * 8);
            in_shared<unsigned>(chunk)[threadIdx.x % 4] = softmax.queries[0][i / 4][i % 4];
        }
        show_to_tensor_cores();
        group_meet();
    }

    MEMBER void start_scores(int page) {
        const Panel keys = Panel::at(pages.address(page));
        products_begin();
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) {
            const Panel slice = keys + (k / 4 * PANEL_BYTES + k % 4 * 32);
            if constexpr (CROWDED) {
                product_start(scores[0], Panel::at(query_panel) + k * 32, slice, k > 0);
            } else {
                product_start<false>(scores[0], softmax.queries[0][k], slice, k > 0);
            }
        }
        products_end();
    }

    // Starts to add a page's weighted values to the sums. If the page is `fresh`, it is the first
    // of its segment (a range of pages that has its own softmax), and replaces the sums instead.
    MEMBER void start_values(int page, bool fresh) {
        const Panel values = Panel::at(pages.address(page) + KEY_BYTES, PANEL_BYTES);
        pin(softmax.sums[0]);
        pin(weights);
        products_begin();
#pragma unroll
        for (int k = 0; k < PAGE / 16; k++) {
            const Panel slice = values + k * 16 * PANEL_ROW_BYTES;
            product_start<true>(softmax.sums[0], weights[k], slice, !fresh || k > 0);
        }
        products_end();
    }

    MEMBER void await_values() {
        products_wait<0>();
        pin(softmax.sums[0]);
        pin(weights);
    }

    MEMBER void weigh(int page, int earliest, float scale) {
        pin(scores[0]);
        if (page * PAGE + PAGE - 1 > earliest) softmax.hide_future(page * PAGE, scores);
        softmax.weigh(scale, scores);
        pin(scores[0]);
    }

    MEMBER void round_weights() {
#pragma unroll
        for (int k = 0; k < PAGE / 16; k++) softmax.round_weights(weights[k], scores[0], k);
    }

    // A segment, which is a run of pages with its own softmax, is merged into the totals in two
    // parts: `fold_masses` and then `fold_sums`. That is because its last page's values are added
    // only after the softmax weights of the next segment's first page have been computed.
    MEMBER void fold_masses() {
#pragma unroll
        for (int own = 0; own < 2; own++) {
            totals[own].fold(softmax.peaks[own], softmax.mass(own));
            softmax.peaks[own] = NO_PEAK;
            softmax.masses[own] = 0;
        }
    }

    MEMBER void fold_sums() {
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) {
            const auto [x, y, z, w] = folded(n);
            const float* sums = softmax.sums[0][n];
            folded(n) = float4{totals[0].mix(x, sums[0]), totals[0].mix(y, sums[1]),
                               totals[1].mix(z, sums[2]), totals[1].mix(w, sums[3])};
        }
    }

    // Attends to pages `0..end`. Pages that reach past position `earliest` need the causal mask.
    MEMBER void walk(int end, int segment, int earliest, float scale) {
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) folded(n) = float4{};
        pages.await(0);
        start_scores(0);
        products_wait<0>();
        weigh(0, earliest, scale);
        round_weights();
        pages.await(min(1, end - 1));
        bool fresh = true;
        for (int page = 1, cut = segment; page < end; page++) {
            start_scores(page);
            start_values(page - 1, fresh);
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
        start_values(end - 1, fresh);
        fold_masses();
        await_values();
        fold_sums();
    }
};

template <bool CAUSAL>
INLINE void attend(const QueryTile<CAUSAL>& tile, const Bf16* qkv, const Bf16* cache, float scale,
                   int segment, Bf16* out) {
    const int groups = warp_uniform((tile.count + GROUP_ROWS - 1) / GROUP_ROWS);
    const Pages pages = Pages::open(groups);
    const int end = warp_uniform(tile.page_count());
    const auto fetch = [&] {
#pragma unroll 1
        for (int page = 0; page < end; page++) {
            const Bf16* keys = cache + keys_at(tile.pages[page], tile.kv_head, tile.heads.kv);
            const int filled = tile.length - page * PAGE;
            pages.fill(page, [&](unsigned stage) { fetch_panels(stage, keys, filled); });
        }
    };
    const auto take = [&](int group) {
        if (group >= groups) return;
        const int warp_first = (threadIdx.x - GROUP) / WARP * 16;
        GroupWalk walk = {pages};
        tile.load(walk.softmax, warp_first, qkv);
        if constexpr (CROWDED) walk.put_queries_away(group);
        walk.walk(end, segment, warp_uniform(tile.position(warp_first)), scale);
        tile.store(walk.totals, warp_first, out, [&](int own, int n) {
            const auto [x, y, z, w] = walk.folded(n);
            return own == 0 ? float2{x, y} : float2{z, w};
        });
    };
    Pages::divide<CROWDED ? 32 : 24>(fetch, take);
}
