// The kernels that ready a row's queries, keys and values for attention.

struct NormHeadsArgs {
    Bf16* qkv;
    const float* query_gains;
    const float* key_gains;
    float epsilon;
    int query_heads, kv_heads;
};

// Norms each query head and each key head in place. A block takes a row, and a warp a head.
KERNEL(norm_heads, NormHeadsArgs, ROW_THREADS) {
    await_previous_kernel();
    p.qkv += Wide(blockIdx.x) * (p.query_heads + 2 * p.kv_heads) * HEAD;
    const int heads = p.query_heads + p.kv_heads;
    for (int head = threadIdx.x / WARP; head < heads; head += ROW_THREADS / WARP) {
        const float* gains = head < p.query_heads ? p.query_gains : p.key_gains;
        auto share = HeadShare<HEAD>::load(p.qkv + head * HEAD);
        share.norm(HeadShare<HEAD>::load(gains), p.epsilon);
        share.store(p.qkv + head * HEAD);
    }
}

struct RopeAndCacheArgs {
    const Span* table;
    int spans;
    Bf16* qkv;
    Bf16* cache;
    int query_heads, kv_heads;
    const float* frequencies;
    int pairs;
    // Three for each row, or null if rows turn by their positions.
    const unsigned* coordinates;
    Wide height, width;
    // Unless these are null, the kernel first does the work of `norm_heads`, with the same bits.
    const float* query_gains;
    const float* key_gains;
    float epsilon;
};

// Rotates the queries in place, and puts the rotated keys and the values in the cache. A block takes
// up to `ROPE_HEADS` heads of a row, and loads them all before it uses any.
KERNEL(rope_and_cache, RopeAndCacheArgs, ROW_THREADS) {
    constexpr int WARPS = ROW_THREADS / WARP, TURNS = ROPE_HEADS / WARPS;
    __shared__ __align__(16) Rotation<HEAD> rotation;
    __shared__ __align__(16) Bf16 shown[ROPE_HEADS][HEAD];

    const int rotated = p.query_heads + p.kv_heads, heads = rotated + p.kv_heads;
    const unsigned blocks = (heads + ROPE_HEADS - 1) / ROPE_HEADS, row = blockIdx.x / blocks;
    const int warp = threadIdx.x / WARP, first = blockIdx.x % blocks * ROPE_HEADS + warp;
    const Place place = Place::of_row(p.table, p.spans, row);
    const int page = place.page();
    rotation.fill(p.frequencies, p.pairs, p.height, p.width, [&](int axis) {
        return p.coordinates ? p.coordinates[3 * row + axis] : unsigned(place.position);
    });
    HeadShare<HEAD> query_gains = {}, key_gains = {}, shares[TURNS];
    if (p.query_gains) {
        query_gains = HeadShare<HEAD>::load(p.query_gains);
        key_gains = HeadShare<HEAD>::load(p.key_gains);
    }
    await_previous_kernel();

    p.qkv += Wide(row) * heads * HEAD;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int head = first + turn * WARPS;
        shares[turn] = HeadShare<HEAD>::load(p.qkv + head * HEAD, head < heads ? HEAD : 0);
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int head = first + turn * WARPS;
        if (p.query_gains && head < p.query_heads) {
            shares[turn].norm(query_gains, p.epsilon);
        } else if (p.query_gains && head < rotated) {
            shares[turn].norm(key_gains, p.epsilon);
            shares[turn].store(p.qkv + head * HEAD);
        }
        shares[turn].store(shown[warp + turn * WARPS]);
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int head = first + turn * WARPS;
        if (head >= heads) return;
        const bool value = head >= rotated;
        Bf16* to = p.qkv + head * HEAD;
        if (head >= p.query_heads) {
            to = p.cache + keys_at(page, head - (value ? rotated : p.query_heads), p.kv_heads) +
                 (value * PAGE + place.position % PAGE) * HEAD;
        }
        rotation.turn(shown[warp + turn * WARPS], value ? 0 : p.pairs).store(to);
    }
}
