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

// Where a row's `head` goes: a query stays in the row, at which `p.qkv` must point, and a key or a
// value goes to the cache.
INLINE Bf16* destination(const RopeAndCacheArgs& p, int head, int page, int position) {
    const int past = head - p.query_heads, value = past >= p.kv_heads;
    if (past < 0) return p.qkv + head * HEAD;
    return p.cache + keys_at(page, past - value * p.kv_heads, p.kv_heads) +
           (value * PAGE + position % PAGE) * HEAD;
}

// Rotates the queries in place, and puts the rotated keys and the values in the cache. A block
// takes up to `ROPE_HEADS` heads of a row, and loads them all before it uses any.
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
        const auto turned = rotation.turn(shown[warp + turn * WARPS], head < rotated ? p.pairs : 0);
        turned.store(destination(p, head, page, place.position));
    }
}

// `rope_and_cache` for the commonest case, in which it is quicker: there are no norms or axes,
// and every number of a head turns. A block takes a row, and a thread both halves of four pairs.
KERNEL(rope_whole_heads, RopeAndCacheArgs, ROW_THREADS) {
    constexpr int HALF = HEAD / 2;
    __shared__ __align__(16) Rotation<HEAD> rotation;
    const Place place = Place::of_row(p.table, p.spans, blockIdx.x);
    const int page = place.page();
    rotation.fill(p.frequencies, HALF, 0, 0, [&](int) { return place.position; });
    __syncthreads();
    await_previous_kernel();

    const int rotated = p.query_heads + p.kv_heads, heads = rotated + p.kv_heads;
    p.qkv += Wide(blockIdx.x) * heads * HEAD;
    for (int at = threadIdx.x * 4; at < heads * HALF; at += ROW_THREADS * 4) {
        const int head = at / HALF, pair = at % HALF;
        const Bf16* from = p.qkv + head * HEAD + pair;
        const float4 a = load_four(from), b = load_four(from + HALF);
        Bf16* to = destination(p, head, page, place.position) + pair;
        store_four(to, head < rotated ? rotation.turn_four(a, b, pair, true) : a);
        store_four(to + HALF, head < rotated ? rotation.turn_four(b, a, pair, false) : b);
    }
}
