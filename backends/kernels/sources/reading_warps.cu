// A read's attention without Hopper's instructions: every warp both fetches and computes.

template <bool CAUSAL>
INLINE void attend(const Read<CAUSAL>& p) {
    const auto tile = p.tile(blockIdx.x);
    if (tile.is_empty()) return;
    const int segment = p.segment(tile);
    constexpr int M = READ_QUERIES / (READ_THREADS / WARP) / 16;
    const int warp_first = threadIdx.x / WARP * M * 16;
    Softmax<M> softmax;
    tile.load(softmax, warp_first, p.qkv);

    // The attention sums over the finished segments of the KV cache are kept in shared memory,
    // since no registers are left.
    float* folded = reinterpret_cast<float*>(shared_memory() + READ_STAGES * PAGE_BYTES);
    const auto sum = [&](int own, int i) -> float& {
        return folded[(own * HEAD / 4 + i) * READ_THREADS + threadIdx.x];
    };
#pragma unroll
    for (int i = 0; i < 2 * M * HEAD / 4; i++) sum(0, i) = 0;
    Total totals[2 * M];

    const int earliest = tile.position(warp_first), latest = tile.position(warp_first + M * 16 - 1);
    const int end = tile.page_count();
    int segment_end = min(segment, end);
    const auto visit = [&](int page, const char* copy) {
        const int start = page * PAGE;
        if (start + PAGE - 1 <= earliest) {
            softmax.absorb<false>(copy, start, p.scale);
        } else if (start <= latest) {
            softmax.absorb<true>(copy, start, p.scale);
        }
        if (page + 1 < segment_end) return;
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            totals[own].fold(softmax.peaks[own], softmax.mass(own));
#pragma unroll
            for (int i = 0; i < HEAD / 4; i++) {
                sum(own, i) = totals[own].mix(sum(own, i), softmax.sum(own, i));
            }
        }
        softmax.restart();
        segment_end = min(segment_end + segment, end);
    };
    walk_pages<READ_THREADS, READ_STAGES>(tile.pages, tile.length, p.cache, tile.kv_head,
                                          tile.heads.kv, 0, end, visit);
    tile.store(totals, warp_first, p.out, [&](int own, int n) {
        return float2{sum(own, 2 * n), sum(own, 2 * n + 1)};
    });
}
