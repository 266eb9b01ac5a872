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

// The work of one block where rows attend one by one: up to 16 query heads of one row, from head
// `first` of those that share `kv_head`, and one of the row's `parts`. A part is a segment, unless
// the block takes all of them.
struct RowPart {
    Heads heads;
    int first, kv_head, part, parts, index;

    // Blocks take one KV head after another, so that those of a sparse read, which run at the same
    // time, find more of each other's keys in the L2 cache.
    INLINE RowPart find(Heads heads, int parts) {
        const unsigned tiles = (heads.group() + 15) / 16, each = gridDim.x / heads.kv;
        const int first = blockIdx.x % each % tiles * 16, rest = blockIdx.x % each / tiles;
        return {heads, first, int(blockIdx.x / each), rest % parts, parts, rest / parts};
    }

    // Which of the heads that share `kv_head` is this lane's query `own`. It may be past the last.
    MEMBER int number(int own) const {
        return first + own * 8 + threadIdx.x % WARP / 4;
    }

    MEMBER bool exists(int own) const { return number(own) < heads.group(); }

    MEMBER int head(int own) const {
        return kv_head * heads.group() + min(number(own), heads.group() - 1);
    }

    // Loads the queries of `row`, which see the positions up to `last`.
    template <int WARPS>
    MEMBER void load(Softmax<1, WARPS>& softmax, const Bf16* qkv, Wide row, int last) const {
        qkv += row * (heads.query + 2 * heads.kv) * HEAD;
#pragma unroll
        for (int own = 0; own < 2; own++) softmax.load(own, qkv + head(own) * HEAD, last);
        softmax.restart();
    }

    // Stores `COLUMNS` of each query's sums, from `first_column` on, in the order of
    // `Softmax::sum`. If they cover `all` that the row sees, they give results in its `row` of
    // `out`. Otherwise they go to `partials`, which are ordered by `index`, then query head, then
    // part.
    template <int COLUMNS, typename Sums>
    MEMBER void store(const Total (&totals)[2], Sums sums, int first_column, bool all, Bf16* out,
                      Wide row, Partial* partials) const {
        const int first_pair = first_column / 2 + threadIdx.x % 4;
#pragma unroll
        for (int own = 0; own < 2; own++) {
            if (!exists(own)) continue;
            if (all) {
                Bf16* result = out + (row * heads.query + head(own)) * HEAD;
#pragma unroll
                for (int i = 0; i < COLUMNS / 4; i += 2) {
                    reinterpret_cast<unsigned*>(result)[first_pair + 2 * i] =
                        totals[own].result(sums(own, i), sums(own, i + 1));
                }
                continue;
            }
            Partial& partial = partials[(Wide(index) * heads.query + head(own)) * parts + part];
            if (first_pair == 0) partial.peak = totals[own].peak, partial.mass = totals[own].mass;
#pragma unroll
            for (int i = 0; i < COLUMNS / 4; i += 2) {
                partial.sums[first_pair + 2 * i] = {sums(own, i), sums(own, i + 1)};
            }
        }
    }

    // Stores what a `team` has summed, as `store` does.
    MEMBER void store(const Team<1>& team, bool all, Bf16* out, Wide row, Partial* partials) const {
        const auto sums = [&](int own, int i) { return team.folded[own][i]; };
        store<TEAM_COLUMNS>(team.totals, sums, team.first_column(), all, out, row, partials);
    }
};

// The most blocks of `attend_segments` whose segments of wide heads fit in half of an H100's L2
// cache.
constexpr int FEW_BLOCKS = 48;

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

// Attention for spans of one row. A block takes a `RowPart`, with one warp or, if heads are wide,
// with a `Team`. If the span has only one segment, the result goes straight to `out`.
KERNEL(attend_segments, AttendSegmentsArgs, SEGMENT_THREADS) {
    const RowPart block = RowPart::find({p.query_heads, p.kv_heads}, p.segments);
    const Span span = p.table[block.index];
    const int* pages = pages_of(p.table, span);
    const int start = block.part * p.segment;
    const int end = min(start + p.segment, span.position / PAGE + 1);
    const bool all = span.position / PAGE < p.segment, idle = span.rows != 1 || start >= end;
#if WIDE_HEADS
    // A few blocks can't keep the memory busy, so they ask for their whole segments at once, while
    // the previous kernel still runs. The segments of many blocks would not fit in the L2 cache.
    if (gridDim.x <= FEW_BLOCKS && !idle && start + int(threadIdx.x) < end) {
        const int page = pages[start + threadIdx.x];
        prefetch(p.cache + keys_at(page, block.kv_head, p.kv_heads), PAGE_BYTES);
    }
    await_previous_kernel();
    if (idle) return;

    Team<1> team;
    block.load(team.softmax, p.qkv, span.first_row, span.position);
    const Keys keys = {p.cache, block.kv_head, p.kv_heads, span.position + 1};
    team.walk(keys, start, end, p.segment, p.scale, InPages{pages});
    block.store(team, all, p.out, span.first_row, p.partials);
#else
    await_previous_kernel();
    if (idle) return;

    Softmax<1> softmax;
    block.load(softmax, p.qkv, span.first_row, span.position);
    const auto visit = [&](int page, const char* copy) {
        softmax.absorb<true>(copy, page * PAGE, p.scale);
    };
    walk_pages<WARP, DECODE_STAGES>(pages, span.position + 1, p.cache, block.kv_head, p.kv_heads,
                                    start, end, visit);
    Total totals[2];
#pragma unroll
    for (int own = 0; own < 2; own++) totals[own].fold(softmax.peaks[own], softmax.mass(own));
    const auto sums = [&](int own, int i) { return totals[own].mix(0, softmax.sum(own, i)); };
    block.store<HEAD>(totals, sums, 0, all, p.out, span.first_row, p.partials);
#endif
}

// Merges one query's `partials` into its `result`. Each thread computes two numbers.
INLINE void fold_partials(const Partial* partials, int count, Bf16* result) {
    Total total;
    float2 sums = {};
#pragma unroll 8
    for (int part = 0; part < count; part++) {
        const float2 more = partials[part].sums[threadIdx.x];
        total.fold(partials[part].peak, partials[part].mass);
        sums = {total.mix(sums.x, more.x), total.mix(sums.y, more.y)};
    }
    reinterpret_cast<unsigned*>(result)[threadIdx.x] = total.result(sums.x, sums.y);
}

struct FoldSegmentsArgs {
    const Span* table;
    const Partial* partials;
    int query_heads, segment, segments;
    Bf16* out;
};

// Merges the partials that `attend_segments` left. A block takes one query head of one span.
KERNEL(fold_segments, FoldSegmentsArgs, HEAD / 2) {
    const Span span = p.table[blockIdx.x / p.query_heads];
    const int parts = span.position / PAGE / p.segment + 1;
    await_previous_kernel();
    if (span.rows != 1 || parts == 1) return;
    const Wide head = Wide(span.first_row) * p.query_heads + blockIdx.x % p.query_heads;
    fold_partials(p.partials + Wide(blockIdx.x) * p.segments, parts, p.out + head * HEAD);
}
