// A read's attention. A block takes a tile of queries through every segment, and folds those.

// How a step's queries are cut into tiles: `low_tiles` of `low`, then those of `READ_QUERIES`.
struct Cuts {
    int low_tiles, low;

    MEMBER int start(int tile) const {
        return min(tile, low_tiles) * low + max(tile - low_tiles, 0) * READ_QUERIES;
    }

    MEMBER int tile_of(int query) const {
        const int past = query - low_tiles * low;
        return past < 0 ? query / low : low_tiles + past / READ_QUERIES;
    }
};

// The queries of one block. Unless `CAUSAL`, each sees all `length` positions.
template <bool CAUSAL>
struct QueryTile {
    Heads heads;
    Span span;
    const int* pages;
    int kv_head;
    // The number of its first query, and how many it has.
    int first, count;
    int length;

    // A span's start also cuts a tile, so span `i` has the blocks of its tiles' numbers plus `i`.
    // That leaves a few blocks empty, and needs no list of them.
    INLINE QueryTile find(const Span* table, int spans, Heads heads, Cuts cuts, int length) {
        // Later tiles have more to attend to, so they start first.
        const int block = gridDim.x - 1 - blockIdx.x, number = block / heads.kv;
        const int group = heads.group();
        const auto start = [=](int i, Span s) { return cuts.tile_of(s.first_row * group) + i; };
        const int index = find_span(table, spans, number, start), tile = number - index;
        const Span span = table[index];
        const int before = span.first_row * group, first = max(cuts.start(tile) - before, 0);
        const int count = min(cuts.start(tile + 1) - before, span.rows * group) - first;
        if (CAUSAL) length = span.position + span.rows;
        return {heads, span, pages_of(table, span), block % heads.kv, first, count, length};
    }

    // A causal span of one row is decoded instead.
    MEMBER bool is_empty() const {
        return (CAUSAL && span.rows == 1) || count <= 0;
    }

    // Queries past the tile's last repeat it.
    MEMBER int number(int query) const {
        return first + min(query, count - 1);
    }

    // The last position that the tile's `query`th sees.
    MEMBER int position(int query) const {
        return CAUSAL ? span.position + number(query) / heads.group() : length - 1;
    }

    // The pages that any of its queries sees.
    MEMBER int page_count() const {
        return position(count - 1) / PAGE + 1;
    }

    // Gives a warp the queries from `warp_first` on.
    template <int M>
    MEMBER void load(Softmax<M>& softmax, int warp_first, const Bf16* qkv) const {
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            const int query = warp_first + own * 8 + threadIdx.x % WARP / 4;
            const Wide at = heads.at(span, kv_head, number(query), heads.query + 2 * heads.kv);
            softmax.load(own, qkv + at, position(query));
        }
        softmax.restart();
    }

    // Stores a warp's results, from `sums(own, n)`: the lane's pair of the `n`th eight numbers.
    template <int OWNED, typename Sums>
    MEMBER void store(const Total (&totals)[OWNED], int warp_first, Bf16* out,
                                          Sums sums) const {
#pragma unroll
        for (int own = 0; own < OWNED; own++) {
            const int query = warp_first + own * 8 + threadIdx.x % WARP / 4;
            if (query >= count) return;
            const Wide at = heads.at(span, kv_head, first + query, heads.query);
            unsigned* pairs = reinterpret_cast<unsigned*>(out + at) + threadIdx.x % 4;
#pragma unroll
            for (int n = 0; n < HEAD / 8; n++) {
                const float2 two = sums(own, n);
                pairs[n * 4] = totals[own].result(two.x, two.y);
            }
        }
    }
};

// `reading_groups.cu` has this for Hopper, and `reading_warps.cu` for other GPUs.
template <bool CAUSAL>
INLINE void attend(const QueryTile<CAUSAL>& tile, const Bf16* qkv, const Bf16* cache, float scale,
                   int segment, Bf16* out);

KERNEL(READ_THREADS, 1) attend_rows(const Span* table, int spans, const Bf16* qkv,
                                    const Bf16* cache, int query_heads, int kv_heads, float scale,
                                    int low_tiles, int low, int segment, Bf16* out) {
    await_last_kernel();
    const Heads heads = {query_heads, kv_heads};
    const auto tile = QueryTile<true>::find(table, spans, heads, {low_tiles, low}, 0);
    if (!tile.is_empty()) attend(tile, qkv, cache, scale, segment, out);
}

// Every row, even a span's only one, sees the first `length` positions, as one segment.
KERNEL(READ_THREADS, 1) attend_fully(const Span* table, int spans, const Bf16* qkv,
                                     const Bf16* cache, int query_heads, int kv_heads, float scale,
                                     int low_tiles, int low, int length, Bf16* out) {
    await_last_kernel();
    const Heads heads = {query_heads, kv_heads};
    const auto tile = QueryTile<false>::find(table, spans, heads, {low_tiles, low}, length);
    if (!tile.is_empty()) attend(tile, qkv, cache, scale, tile.page_count(), out);
}
