// Attention over the paged cache.
//
// The cache is cut into segments of `segment` pages, counted from position 0. Each has its own
// softmax, and a query's segments are folded together from first to last. `attend_rows` does both
// in one block. For spans of one row, `attend_segments` gives each segment a block and
// `fold_segments` follows. With one `segment`, the two ways give the same bits.
//
// The queries of a span that share a KV head are numbered `row * group + head in the group`, and
// are tiled in that order, so that they share each load of a page.

struct Heads {
    int query, kv;

    __device__ __forceinline__ int group() const { return query / kv; }

    // Where query number `number` of `kv_head` lies, in rows of `row_heads` heads.
    __device__ __forceinline__ Wide at(const Span& span, int kv_head, int number,
                                       int row_heads) const {
        const Wide row = span.first_row + number / group();
        return (row * row_heads + kv_head * group() + number % group()) * HEAD;
    }
};

// Calls `visit(page, its shared copy)` for pages `first..end` of a request that has `length`
// positions. With several `STAGES`, it fetches ahead.
template <int THREADS, int STAGES, typename Visit>
INLINE void walk_pages(const int* pages, int length, const Bf16* cache, int kv_head, int kv_heads,
                       int first, int end, Visit visit) {
    const auto stage = [&](int page) { return shared_memory() + page % STAGES * PAGE_BYTES; };
    const auto fetch = [&](int page) {
        if (page < end) {
            fetch_page<THREADS>(stage(page), cache + keys_at(pages[page], kv_head, kv_heads),
                                length - page * PAGE);
        }
        copy_group();
    };
    for (int ahead = 0; ahead < STAGES - 1; ahead++) fetch(first + ahead);
    for (int page = first; page < end; page++) {
        if constexpr (STAGES > 1) copy_wait<STAGES - 2>();
        __syncthreads();
        fetch(page + STAGES - 1);
        if constexpr (STAGES == 1) __syncthreads();
        visit(page, stage(page));
    }
}

// One query's softmax over one segment. They are stored by span, query head and segment.
struct Partial {
    float peak, mass;
    float2 sums[HEAD / 2];
};

// A block is one warp, and takes up to 16 query heads of a group through one of `segments`.
KERNEL(WARP) attend_segments(const Span* table, const Bf16* qkv, const Bf16* cache,
                             int query_heads, int kv_heads, float scale, int segment, int segments,
                             Partial* partials, Bf16* out) {
    const Heads heads = {query_heads, kv_heads};
    const int group = heads.group(), tiles = (group + 15) / 16, lane = threadIdx.x;
    const int first = blockIdx.x % tiles * 16, kv_head = blockIdx.x / tiles % kv_heads;
    const int part = blockIdx.x / tiles / kv_heads % segments;
    const int index = blockIdx.x / tiles / kv_heads / segments;
    const Span span = table[index];
    const int start = part * segment, end = min(start + segment, span.position / PAGE + 1);
    await_last_kernel();
    if (span.rows != 1 || start >= end) return;

    Softmax<1> softmax;
#pragma unroll
    for (int own = 0; own < 2; own++) {
        const int number = min(first + own * 8 + lane / 4, group - 1);
        const Wide at = heads.at(span, kv_head, number, query_heads + 2 * kv_heads);
        softmax.load(own, qkv + at, span.position);
    }
    softmax.restart();
    const auto visit = [&](int page, const char* copy) {
        softmax.absorb<true>(copy, page * PAGE, scale);
    };
    walk_pages<WARP, DECODE_STAGES>(pages_of(table, span), span.position + span.rows, cache,
                                    kv_head, kv_heads, start, end, visit);

#pragma unroll
    for (int own = 0; own < 2; own++) {
        const int number = first + own * 8 + lane / 4;
        const float mass = softmax.mass(own);
        if (number >= group) continue;
        if (span.position / PAGE < segment) {
            Total total;
            total.fold(softmax.peaks[own], mass);
            const Wide at = heads.at(span, kv_head, number, query_heads);
#pragma unroll
            for (int i = 0; i < HEAD / 4; i += 2) {
                reinterpret_cast<unsigned*>(out + at)[i * 2 + lane % 4] = total.result(
                    total.mix(0, softmax.sum(own, i)), total.mix(0, softmax.sum(own, i + 1)));
            }
            continue;
        }
        const Wide head = Wide(index) * query_heads + kv_head * group + number;
        Partial& partial = partials[head * segments + part];
        if (lane % 4 == 0) {
            partial.peak = softmax.peaks[own];
            partial.mass = mass;
        }
#pragma unroll
        for (int i = 0; i < HEAD / 4; i += 2) {
            partial.sums[i * 2 + lane % 4] = {softmax.sum(own, i), softmax.sum(own, i + 1)};
        }
    }
}

// A block takes one query head of one span, and a thread two of its numbers.
KERNEL(HEAD / 2) fold_segments(const Span* table, const Partial* partials, int query_heads,
                               int segment, int segments, Bf16* out) {
    const Span span = table[blockIdx.x / query_heads];
    const int parts = span.position / PAGE / segment + 1;
    await_last_kernel();
    if (span.rows != 1 || parts == 1) return;
    partials += Wide(blockIdx.x) * segments;
    Total total;
    float2 sums = {};
#pragma unroll 8
    for (int part = 0; part < parts; part++) {
        const float2 more = partials[part].sums[threadIdx.x];
        total.fold(partials[part].peak, partials[part].mass);
        sums = {total.mix(sums.x, more.x), total.mix(sums.y, more.y)};
    }
    const Wide head = Wide(span.first_row) * query_heads + blockIdx.x % query_heads;
    reinterpret_cast<unsigned*>(out + head * HEAD)[threadIdx.x] = total.result(sums.x, sums.y);
}
