// Attention for a read (prefill). The KV cache is cut into segments, which are ranges of pages that
// each have their own softmax. A thread block takes a tile of queries through every segment, and
// merges the segments' results.

// How a step's queries are cut into tiles: first `low_tiles` tiles of `low` queries each, and then
// tiles of `READ_QUERIES`.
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

// The queries of one block. Unless `CAUSAL` is set, each query sees all `length` positions.
template <bool CAUSAL>
struct QueryTile {
    Heads heads;
    Span span;
    const int* pages;
    int kv_head;
    // The number of the tile's first query within the span, and how many queries the tile has.
    int first, count;
    int length;

    // Finds the tile of queries of `block`. The start of a span also cuts a tile in two, so tile
    // `t` of span `i` goes to block `t + i`. That leaves a few blocks empty, but needs no list of
    // tiles.
    INLINE QueryTile find(const Span* table, int spans, Heads heads, Cuts cuts, int length,
                          int block) {
        const int number = block / heads.kv, group = heads.group();
        const auto start = [=](int i, Span s) { return cuts.tile_of(s.first_row * group) + i; };
        const int index = find_span(table, spans, number, start), tile = number - index;
        const Span span = table[index];
        const int before = span.first_row * group, first = max(cuts.start(tile) - before, 0);
        const int count = min(cuts.start(tile + 1) - before, span.rows * group) - first;
        if (CAUSAL) length = span.position + span.rows;
        return {heads, span, pages_of(table, span), block % heads.kv, first, count, length};
    }

    // A causal span of one row is left to `attend_segments`.
    MEMBER bool is_empty() const {
        return (CAUSAL && span.rows == 1) || count <= 0;
    }

    // Converts a query's index in this tile of queries to its index in the span. An index past the
    // end of the tile gives the tile's last query.
    MEMBER int number(int query) const {
        return first + min(query, count - 1);
    }

    // The last position that query `query` of the tile sees.
    MEMBER int position(int query) const {
        return CAUSAL ? span.position + number(query) / heads.group() : length - 1;
    }

    // How many pages the tile's queries see.
    MEMBER int page_count() const {
        return position(count - 1) / PAGE + 1;
    }

    // Loads a warp's queries, which start at query `warp_first` of the tile.
    template <int M, int WARPS>
    MEMBER void load(Softmax<M, WARPS>& softmax, int warp_first, const Bf16* qkv) const {
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            const int query = warp_first + own * 8 + threadIdx.x % WARP / 4;
            const Wide at = heads.at(span, kv_head, number(query), heads.query + 2 * heads.kv);
            softmax.load(own, qkv + at, position(query));
        }
        softmax.restart();
    }

    // Stores a warp's results. `sums(own, n)` gives this lane's two sums among numbers `8 * n` to
    // `8 * n + 7` of its query `own`, which has `COLUMNS` numbers from `out` on.
    template <int COLUMNS = HEAD, int OWNED, typename Sums>
    MEMBER void store(const Total (&totals)[OWNED], int warp_first, Bf16* out, Sums sums) const {
#pragma unroll
        for (int own = 0; own < OWNED; own++) {
            const int query = warp_first + own * 8 + threadIdx.x % WARP / 4;
            if (query >= count) return;
            const Wide at = heads.at(span, kv_head, first + query, heads.query);
            unsigned* pairs = reinterpret_cast<unsigned*>(out + at) + threadIdx.x % 4;
#pragma unroll
            for (int n = 0; n < COLUMNS / 8; n++) {
                const float2 two = sums(own, n);
                pairs[n * 4] = totals[own].result(two.x, two.y);
            }
        }
    }
};

struct AttendArgs {
    const Span* table;
    int spans;
    const Bf16* qkv;
    const Bf16* cache;
    int query_heads, kv_heads;
    float scale;
    int low_tiles, low;
    // For `attend_rows`, the pages in a segment, one of the fixed ranges in which attention goes
    // through the KV cache. For `attend_fully`, how many positions each row sees.
    int reach;
    // How many tiles of queries there are over all KV heads, counting the empty ones.
    int tiles;
    // Scratch memory for the sums of each block of `reading_wide.cu`.
    float4* folded;
    Bf16* out;
};

// Finds tiles of queries from attention's arguments.
template <bool CAUSAL>
struct Read : AttendArgs {
    // Later tiles of queries have more positions to attend to, so their turns come first.
    MEMBER QueryTile<CAUSAL> tile(int turn) const {
        return QueryTile<CAUSAL>::find(table, spans, {query_heads, kv_heads}, {low_tiles, low},
                                       reach, tiles - 1 - turn);
    }

    // The pages in each of the segments that `tile` goes through.
    MEMBER int segment(const QueryTile<CAUSAL>& tile) const {
        return CAUSAL ? reach : tile.page_count();
    }
};

// Attends from this block's tiles of queries. One of these files defines it:
//
//                          Hopper              Other GPUs
//   Heads of 64 or 128     reading_groups.cu   reading_warps.cu
//   Wide heads, of 256     reading_wide.cu     reading_teams.cu
template <bool CAUSAL>
INLINE void attend(const Read<CAUSAL>& p);

// Causal attention for the spans that have several rows.
KERNEL(attend_rows, AttendArgs, READ_THREADS, 1) {
    await_previous_kernel();
    attend(Read<true>{p});
}

// Attention without a causal mask, for vision: every row sees the first `reach` positions. They are
// attended to in one pass, and not cut into segments as in `attend_rows`.
KERNEL(attend_fully, AttendArgs, READ_THREADS, 1) {
    await_previous_kernel();
    attend(Read<false>{p});
}
