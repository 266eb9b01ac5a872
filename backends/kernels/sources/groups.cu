// Puts experts' weights and rows side by side, for matmuls that take a group at a time.

// Gives the ring's `length` slots to the experts with routes, from the `first` of those on. `order`
// gets each slot's expert or -1, and `dealt` the counts, with zero for every expert without a slot.
KERNEL(ROW_THREADS) deal_ring(const int* counts, int experts, int first, int length, int* order,
                              int* dealt, int* slots) {
    await_last_kernel();
    __shared__ bool busy[MOST_EXPERTS];
    for (int expert = threadIdx.x; expert < experts; expert += ROW_THREADS) {
        busy[expert] = counts[expert] > 0;
    }
    if (threadIdx.x < length) order[threadIdx.x] = -1;
    __syncthreads();
    for (int expert = threadIdx.x; expert < experts; expert += ROW_THREADS) {
        int slot = -first;
        for (int before = 0; before < expert; before++) slot += busy[before];
        const bool taken = busy[expert] && slot >= 0 && slot < length;
        dealt[expert] = taken ? counts[expert] : 0;
        slots[expert] = taken ? slot : 0;
        if (taken) order[slot] = expert;
    }
}

// As `widen`, for weights that are in bf16 already.
KERNEL(ROW_THREADS) gather_weights(const char* weights, const int* slots, Wide stride,
                                   const int* order, int bands, int depth, uint4* ring) {
    await_last_kernel();
    const int expert = order[blockIdx.x / bands], chunks = BAND_ROWS * depth / 8;
    const char* matrix = weights + (slots ? slots[expert] : expert) * stride;
    const uint4* __restrict__ from = reinterpret_cast<const uint4*>(matrix);
    uint4* __restrict__ to = ring + Wide(blockIdx.x) * chunks;
    from += Wide(blockIdx.x % bands) * chunks;
#pragma unroll 4
    for (int at = threadIdx.x; at < chunks; at += ROW_THREADS) to[at] = from[at];
}

// Fetches words from pinned memory. A copy could have to wait its turn behind streaming experts.
KERNEL(ROW_THREADS) copy_words(const volatile int* from, int count, int* to) {
    await_last_kernel();
    for (int at = threadIdx.x; at < count; at += ROW_THREADS) to[at] = from[at];
}

// Copies each route's row of `x` to its expert's rows of `out`, which begin at its `starts`, and
// notes that place. A warp takes a route.
KERNEL(ROW_THREADS) gather_rows(const uint4* __restrict__ x, int rows, int depth, const int* counts,
                                const int* lists, int experts, int fan, const int* starts,
                                int* places, uint4* __restrict__ out) {
    await_last_kernel();
    const Share share = share_of<ROW_THREADS / WARP>(counts, experts, blockIdx.x);
    const int own = threadIdx.x / WARP, lane = threadIdx.x % WARP, chunks = depth / 8;
    if (own >= share.count) return;
    const int route = lists[Wide(share.expert) * rows + share.first + own];
    const int place = starts[share.expert] + share.first + own;
    if (lane == 0) places[route] = place;
    x += Wide(route / fan) * chunks, out += Wide(place) * chunks;
#pragma unroll 4
    for (int at = lane; at < chunks; at += WARP) out[at] = x[at];
}

// `silu(a) * b` of each two neighbours, for `fours` times four results.
KERNEL(ROW_THREADS) gate_pairs(const float* pairs, Wide fours, Bf16* out) {
    await_last_kernel();
    const Wide at = Wide(blockIdx.x) * ROW_THREADS + threadIdx.x;
    if (at >= fours) return;
    const float4 a = load_four(pairs + 8 * at), b = load_four(pairs + 8 * at + 4);
    store_four(out + 4 * at, {gate(a.x, a.y), gate(a.z, a.w), gate(b.x, b.y), gate(b.z, b.w)});
}
