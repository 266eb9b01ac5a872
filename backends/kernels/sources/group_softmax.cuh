// One warp group's attention to the cache on Hopper. It gives the same bits as `Softmax::absorb`.
//
// Each warp group takes 64 queries. While a group turns one page's scores into weights, the tensor
// cores add up the previous page's values, and also work for the other groups.

constexpr int READ_GROUPS = READ_QUERIES / GROUP_ROWS, PANEL_BYTES = PAGE * PANEL_ROW_BYTES;

// The first `HELD_NUMBERS` of each query stay in registers. The others are put away in shared
// memory, where each warp group's queries take `QUERY_BYTES`.
constexpr int HELD_STEPS = HELD_NUMBERS / 16, QUERY_BYTES = (HEAD - HELD_NUMBERS) * GROUP_ROWS * 2;

// Starts to copy a page's keys or its values like `fetch_page`, but lays them out in panels
// (swizzled tiles of shared memory, 64 numbers wide).
INLINE void fetch_panels(unsigned stage, const Bf16* rows, int filled) {
    const int row = threadIdx.x / HEAD_CHUNKS, chunk = threadIdx.x % HEAD_CHUNKS;
    rows += threadIdx.x * 8;
    stage += chunk / 8 * PANEL_BYTES;
#pragma unroll
    for (int below = 0; below < PAGE; below += GROUP / HEAD_CHUNKS) {
        copy_start(stage + chunk_at<8>(row, chunk % 8, below), rows + below * HEAD,
                   below < filled - row);
    }
}

// The steps of a warp group's attention to one page.
struct GroupSoftmax {
    Softmax<1> softmax;
    Softmax<1>::Scores scores;
    unsigned weights[PAGE / 16][4];
    // The running softmax totals over those segments of the KV cache that this warp group has
    // finished.
    Total totals[2];
    unsigned query_panels;

    MEMBER void put_queries_away(unsigned address) {
        query_panels = address;
        const int row = threadIdx.x % GROUP / WARP * 16 + threadIdx.x % WARP / 4;
#pragma unroll
        for (int i = 0; i < (HEAD - HELD_NUMBERS) / 4; i++) {
            const unsigned panel = address + i / 16 * PANEL_BYTES;
            const unsigned chunk = panel + chunk_at<8>(row, i / 2 % 8, i % 2 * 8);
            const unsigned pair = softmax.queries[0][HELD_STEPS + i / 4][i % 4];
            in_shared<unsigned>(chunk)[threadIdx.x % 4] = pair;
        }
        show_to_tensor_cores();
        group_meet();
    }

    // Starts to score the keys at `address`.
    MEMBER void start_scores(unsigned address) {
        const auto slice = [](unsigned panels, int k) {
            return Panel::at(panels) + (k / 4 * PANEL_BYTES + k % 4 * 32);
        };
        products_begin();
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) {
            const Panel keys = slice(address, k);
            if (k < HELD_STEPS) {
                product_start<false>(scores[0], softmax.queries[0][k], keys, k > 0);
            } else {
                product_start(scores[0], slice(query_panels, k - HELD_STEPS), keys, k > 0);
            }
        }
        products_end();
    }

    // Starts to add the weighted values at `address` to the sums. If their page is `fresh`, it is
    // the first of its segment (a range of pages that has its own softmax), and replaces the sums
    // instead.
    MEMBER void start_values(unsigned address, bool fresh) {
        const Panel values = Panel::at(address, PANEL_BYTES);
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
    // parts: `fold_masses` and then `fold_four`. That is because its last page's values are added
    // only after the softmax weights of the next segment's first page have been computed.
    MEMBER void fold_masses() {
#pragma unroll
        for (int own = 0; own < 2; own++) {
            totals[own].fold(softmax.peaks[own], softmax.mass(own));
            softmax.peaks[own] = NO_PEAK;
            softmax.masses[own] = 0;
        }
    }

    // Merges four of this segment's sums, `softmax.sums[0][n]`, into those of the `earlier` ones.
    MEMBER float4 fold_four(int n, float4 earlier) const {
        const float* sums = softmax.sums[0][n];
        return {totals[0].mix(earlier.x, sums[0]), totals[0].mix(earlier.y, sums[1]),
                totals[1].mix(earlier.z, sums[2]), totals[1].mix(earlier.w, sums[3])};
    }
};
