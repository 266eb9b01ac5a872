// Attention over the paged KV cache: the parts that reads and decoding share, and the kernels for
// decoding.
//
// The cache is cut into segments of `segment` pages, counted from position 0. Each segment has its
// own softmax, and a query's segments are merged ("folded") from first to last. For reads,
// `attend_rows` does both in one block. For spans of one row, `attend_segments` gives each segment
// a block, and `fold_segments` then merges them. Given the same `segment`, both ways give the same
// bits.
//
// The queries of a span that share a KV head form a group. They are numbered `row * group size +
// head within the group` and tiled in that order, so that the queries of a tile share each load of
// a page.

struct Heads {
    int query, kv;

    __device__ __forceinline__ int group() const { return query / kv; }

    // The offset of query `number` of `kv_head`, in a buffer whose rows hold `row_heads` heads.
    __device__ __forceinline__ Wide at(const Span& span, int kv_head, int number,
                                       int row_heads) const {
        const Wide row = span.first_row + number / group();
        return (row * row_heads + kv_head * group() + number % group()) * HEAD;
    }
};

// Copies pages `first..end` of a request to shared memory one by one, and calls `visit(page number,
// shared copy)` for each. The request has `length` positions. With several `STAGES`, later pages
// are fetched while the current one is visited.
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

// One query's softmax over one segment, a fixed range of the KV cache's pages. Partials are stored
// by span, then query head, then segment.
struct Partial {
    float peak, mass;
    float2 sums[HEAD / 2];
};

struct AttendSegmentsArgs {
    const Span* table;
    const Bf16* qkv;
    const Bf16* cache;
    int query_heads, kv_heads;
    float scale;
    int segment, segments;
    Partial* partials;
    Bf16* out;
};

// Attention for spans of one row. A block is one warp. It attends from up to 16 query heads that
// share a KV head to one segment (a fixed range of pages) of the KV cache. If the span has only one
// segment, the result goes straight to `out`.
KERNEL(attend_segments, AttendSegmentsArgs, WARP) {
    const Heads heads = {p.query_heads, p.kv_heads};
    const int group = heads.group(), tiles = (group + 15) / 16, lane = threadIdx.x;
    const int first = blockIdx.x % tiles * 16, kv_head = blockIdx.x / tiles % p.kv_heads;
    const int part = blockIdx.x / tiles / p.kv_heads % p.segments;
    const int index = blockIdx.x / tiles / p.kv_heads / p.segments;
    const Span span = p.table[index];
    const int start = part * p.segment, end = min(start + p.segment, span.position / PAGE + 1);
    await_previous_kernel();
    if (span.rows != 1 || start >= end) return;

    Softmax<1> softmax;
#pragma unroll
    for (int own = 0; own < 2; own++) {
        const int number = min(first + own * 8 + lane / 4, group - 1);
        const Wide at = heads.at(span, kv_head, number, p.query_heads + 2 * p.kv_heads);
        softmax.load(own, p.qkv + at, span.position);
    }
    softmax.restart();
    const auto visit = [&](int page, const char* copy) {
        softmax.absorb<true>(copy, page * PAGE, p.scale);
    };
    walk_pages<WARP, DECODE_STAGES>(pages_of(p.table, span), span.position + span.rows, p.cache,
                                    kv_head, p.kv_heads, start, end, visit);

#pragma unroll
    for (int own = 0; own < 2; own++) {
        const int number = first + own * 8 + lane / 4;
        const float mass = softmax.mass(own);
        if (number >= group) continue;
        if (span.position / PAGE < p.segment) {
            Total total;
            total.fold(softmax.peaks[own], mass);
            const Wide at = heads.at(span, kv_head, number, p.query_heads);
#pragma unroll
            for (int i = 0; i < HEAD / 4; i += 2) {
                reinterpret_cast<unsigned*>(p.out + at)[i * 2 + lane % 4] = total.result(
                    total.mix(0, softmax.sum(own, i)), total.mix(0, softmax.sum(own, i + 1)));
            }
            continue;
        }
        const Wide head = Wide(index) * p.query_heads + kv_head * group + number;
        Partial& partial = p.partials[head * p.segments + part];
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

struct FoldSegmentsArgs {
    const Span* table;
    const Partial* partials;
    int query_heads, segment, segments;
    Bf16* out;
};

// Merges the partials that `attend_segments` left. A block takes one query head of one span, and
// each thread computes two numbers of the result.
KERNEL(fold_segments, FoldSegmentsArgs, HEAD / 2) {
    const Span span = p.table[blockIdx.x / p.query_heads];
    const int parts = span.position / PAGE / p.segment + 1;
    await_previous_kernel();
    if (span.rows != 1 || parts == 1) return;
    p.partials += Wide(blockIdx.x) * p.segments;
    Total total;
    float2 sums = {};
#pragma unroll 8
    for (int part = 0; part < parts; part++) {
        const float2 more = p.partials[part].sums[threadIdx.x];
        total.fold(p.partials[part].peak, p.partials[part].mass);
        sums = {total.mix(sums.x, more.x), total.mix(sums.y, more.y)};
    }
    const Wide head = Wide(span.first_row) * p.query_heads + blockIdx.x % p.query_heads;
    reinterpret_cast<unsigned*>(p.out + head * HEAD)[threadIdx.x] = total.result(sums.x, sums.y);
}
