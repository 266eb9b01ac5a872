// Gathers experts' weights and rows into contiguous memory, for matmuls that take a group of
// experts at a time. The weight scratch is a buffer with room for the bf16 weights of a few
// experts.

struct AssignScratchArgs {
    const int* counts;
    int experts, first, length;
    // Results: the expert in each scratch slot or -1; `counts` with zero for every expert that got
    // no scratch slot; and each expert's scratch slot.
    int* order;
    int* kept;
    int* slots;
};

// Gives the experts that have routes a slot each in the weight scratch, a buffer for a few experts'
// bf16 weights. The first `first` such experts are skipped, and the next `length` get a slot. The
// kernel runs as one thread block.
KERNEL(assign_scratch, AssignScratchArgs, ROW_THREADS) {
    await_previous_kernel();
    __shared__ bool busy[MOST_EXPERTS];
    for (int expert = threadIdx.x; expert < p.experts; expert += ROW_THREADS) {
        busy[expert] = p.counts[expert] > 0;
    }
    if (threadIdx.x < p.length) p.order[threadIdx.x] = -1;
    __syncthreads();
    for (int expert = threadIdx.x; expert < p.experts; expert += ROW_THREADS) {
        int slot = -p.first;
        for (int before = 0; before < expert; before++) slot += busy[before];
        const bool taken = busy[expert] && slot >= 0 && slot < p.length;
        p.kept[expert] = taken ? p.counts[expert] : 0;
        p.slots[expert] = taken ? slot : 0;
        if (taken) p.order[slot] = expert;
    }
}

// Copies experts' bf16 matrices side by side into `scratch`. Each thread block
// copies `ROW_BLOCK` rows of one matrix.
KERNEL(gather_weights, FillScratchArgs, ROW_THREADS) {
    await_previous_kernel();
    const int expert = p.order[blockIdx.x / p.row_blocks], chunks = ROW_BLOCK * p.depth / 8;
    const char* matrix = p.weights + (p.slots ? p.slots[expert] : expert) * p.stride;
    const uint4* __restrict__ from = reinterpret_cast<const uint4*>(matrix);
    uint4* __restrict__ to = reinterpret_cast<uint4*>(p.scratch) + Wide(blockIdx.x) * chunks;
    from += Wide(blockIdx.x % p.row_blocks) * chunks;
#pragma unroll 4
    for (int at = threadIdx.x; at < chunks; at += ROW_THREADS) to[at] = from[at];
}

struct CopyWordsArgs {
    const volatile int* from;
    int count;
    int* to;
};

// Copies words from pinned host memory to the GPU, in one block. A kernel does this because an
// asynchronous copy could be stuck behind the uploads of experts.
KERNEL(copy_words, CopyWordsArgs, ROW_THREADS) {
    await_previous_kernel();
    for (int at = threadIdx.x; at < p.count; at += ROW_THREADS) p.to[at] = p.from[at];
}

struct GatherRowsArgs {
    const uint4* x;
    int rows, depth;
    const int* counts;
    const int* lists;
    int experts, fan;
    const int* starts;
    int* places;
    uint4* out;
};

// Copies each route's row of `x` into `out`, so that each expert's rows are contiguous from
// `starts[expert]` on, and records in `places` where each route went. A warp takes a route.
KERNEL(gather_rows, GatherRowsArgs, ROW_THREADS) {
    await_previous_kernel();
    const Share share = TileFinder<ROW_THREADS / WARP>().share(p.counts, p.experts, blockIdx.x);
    const int own = threadIdx.x / WARP, lane = threadIdx.x % WARP, chunks = p.depth / 8;
    if (own >= share.count) return;
    const int route = p.lists[Wide(share.expert) * p.rows + share.first + own];
    const int place = p.starts[share.expert] + share.first + own;
    if (lane == 0) p.places[route] = place;
    const uint4* __restrict__ from = p.x + Wide(route / p.fan) * chunks;
    uint4* __restrict__ to = p.out + Wide(place) * chunks;
#pragma unroll 4
    for (int at = lane; at < chunks; at += WARP) to[at] = from[at];
}

struct GatePairsArgs {
    const float* pairs;
    Wide fours;
    Bf16* out;
};

// Computes `silu(a) * b` of each pair of neighbours in `pairs`. There are `4 * fours` results.
KERNEL(gate_pairs, GatePairsArgs, ROW_THREADS) {
    await_previous_kernel();
    const Wide at = Wide(blockIdx.x) * ROW_THREADS + threadIdx.x;
    if (at >= p.fours) return;
    const float4 a = load_four(p.pairs + 8 * at), b = load_four(p.pairs + 8 * at + 4);
    store_four(p.out + 4 * at, {gate(a.x, a.y), gate(a.z, a.w), gate(b.x, b.y), gate(b.z, b.w)});
}
