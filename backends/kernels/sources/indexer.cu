// The indexer of sparse attention: its keys in the cache, and its scores for groups of positions.

// The indexer's part of one layer's cache. A page holds each position's key as it came, then each
// group's finished key, and then four words for each group, with the coordinates of its first row.
// `laneway_kernels::index_page_bytes` gives the same size.
struct IndexCache {
    Bf16* numbers;
    int size, group;

    MEMBER Bf16* key(int page, int position) const {
        const int groups = PAGE / group, each = (PAGE + groups) * size + groups * 8;
        return numbers + Wide(page) * each + position % PAGE * size;
    }

    // The finished key of the group that has `position`.
    MEMBER Bf16* group_key(int page, int position) const {
        return key(page, 0) + (PAGE + position % PAGE / group) * size;
    }

    MEMBER unsigned* coordinates(int page, int position) const {
        Bf16* first = key(page, 0) + (PAGE + PAGE / group) * size;
        return reinterpret_cast<unsigned*>(first) + position % PAGE / group * 4;
    }
};

typedef HeadShare<MOST_INDEX_HEAD> IndexShare;

struct CacheIndexArgs {
    const Span* table;
    int spans;
    Bf16* index;
    Bf16* cache;
    int stride, heads, size, group;
    // Rope's arguments, as in `RopeAndCacheArgs`.
    const float* frequencies;
    int pairs;
    const unsigned* coordinates;
    Wide height, width;
    // The queries' gains for `cache_index`, and the keys' for `finish_groups`.
    const float* gains;
    float epsilon;
};

// Norms and rotates a row's queries in place, and puts its key in the cache. A warp takes a head.
KERNEL(cache_index, CacheIndexArgs, ROW_THREADS) {
    constexpr int WARPS = ROW_THREADS / WARP;
    __shared__ __align__(16) Rotation<MOST_INDEX_HEAD> rotation;
    __shared__ __align__(16) float shown[WARPS][MOST_INDEX_HEAD];

    const IndexCache cache = {p.cache, p.size, p.group};
    const Place place = Place::of_row(p.table, p.spans, blockIdx.x);
    const int page = place.page(), warp = threadIdx.x / WARP;
    const auto coordinate = [&](int axis) {
        return p.coordinates ? p.coordinates[3 * blockIdx.x + axis] : unsigned(place.position);
    };
    rotation.fill(p.frequencies, p.pairs, p.height, p.width, coordinate);
    const IndexShare gains = IndexShare::load(p.gains, p.size);
    await_previous_kernel();

    if (threadIdx.x < 3 && place.position % p.group == 0) {
        cache.coordinates(page, place.position)[threadIdx.x] = coordinate(threadIdx.x);
    }
    for (int first = 0; first <= p.heads; first += WARPS) {
        const int head = first + warp;
        Bf16* numbers = p.index + Wide(blockIdx.x) * p.stride + head * p.size;
        IndexShare share = IndexShare::load(numbers, head <= p.heads ? p.size : 0);
        if (head == p.heads) share.store(cache.key(page, place.position), p.size);
        share.norm(gains, p.epsilon, p.size);
        share.store(shown[warp]);
        __syncthreads();
        if (head < p.heads) rotation.turn(shown[warp], p.pairs).store(numbers, p.size);
        __syncthreads();
    }
}

// Makes the key of the group that a row completes, if it does. This is a kernel of its own, because
// the group's other rows may be in other blocks of `cache_index`.
KERNEL(finish_groups, CacheIndexArgs, MOST_INDEX_HEAD / 2) {
    __shared__ __align__(16) Rotation<MOST_INDEX_HEAD> rotation;
    __shared__ __align__(16) float shown[MOST_INDEX_HEAD];

    const IndexCache cache = {p.cache, p.size, p.group};
    const Place place = Place::of_row(p.table, p.spans, blockIdx.x);
    const int page = place.page();
    const IndexShare gains = IndexShare::load(p.gains, p.size);
    await_previous_kernel();
    if ((place.position + 1) % p.group != 0) return;

    if (threadIdx.x < WARP) {
        IndexShare mean = {};
#pragma unroll 4
        for (int before = p.group - 1; before >= 0; before--) {
            const auto key = IndexShare::load(cache.key(page, place.position - before), p.size);
            mean.fours[0] = add_scaled(1.0f / p.group, key.fours[0], mean.fours[0]);
        }
        mean.norm(gains, p.epsilon, p.size);
        mean.store(shown);
    }
    rotation.fill(p.frequencies, p.pairs, p.height, p.width,
                  [&](int axis) { return cache.coordinates(page, place.position)[axis]; });
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    rotation.turn(shown, p.pairs).store(cache.group_key(page, place.position), p.size);
}

// One warp's scores for 64 groups, eight rows at a time. A lane gets those of eight consecutive
// groups, from `lane / 4 * 8` on, for rows `lane % 4 * 2` and the next.
struct GroupScorer {
    int size;

#if PORTABLE
    const Bf16* keys[8];

    MEMBER void load_key(int i, const Bf16* key) { keys[i] = key; }

    // Sets `dots` to the products of this lane's keys with `query(row)` for its two rows.
    template <typename Query>
    MEMBER void multiply_by(Query query, float (&dots)[2][8]) const {
        const Bf16* queries[2] = {query(threadIdx.x % 4 * 2), query(threadIdx.x % 4 * 2 + 1)};
#pragma unroll
        for (int i = 0; i < 16; i++) dots[i / 8][i % 8] = 0;
        for (int at = 0; at < size; at += 4) {
#pragma unroll
            for (int i = 0; i < 16; i++) {
                float& dot = dots[i / 8][i % 8];
                dot = add_dot(load_four(queries[i / 8] + at), load_four(keys[i % 8] + at), dot);
            }
        }
    }
#else
    // A product may take its terms in any fixed order, so keys and queries go straight from memory
    // to the tensor cores. A lane loads eight consecutive numbers of every 32, for two
    // instructions.
    static constexpr int RUNS = MOST_INDEX_HEAD / 32;
    uint4 keys[8][RUNS];

    MEMBER void load(uint4 (&to)[RUNS], const Bf16* head) const {
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            const uint4* from = reinterpret_cast<const uint4*>(head) + 4 * run + threadIdx.x % 4;
            to[run] = 32 * run < size ? *from : uint4{};
        }
    }

    MEMBER void load_key(int i, const Bf16* key) { load(keys[i], key); }

    template <typename Query>
    MEMBER void multiply_by(Query query, float (&dots)[2][8]) const {
        uint4 b[RUNS];
        load(b, query(threadIdx.x % WARP / 4));
        float sums[4][4] = {};
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            if (32 * run >= size) break;
#pragma unroll
            for (int m = 0; m < 4; m++) {
                const uint4 upper = keys[2 * m][run], lower = keys[2 * m + 1][run];
                multiply(sums[m], {upper.x, lower.x, upper.y, lower.y}, b[run].x, b[run].y);
                multiply(sums[m], {upper.z, lower.z, upper.w, lower.w}, b[run].z, b[run].w);
            }
        }
#pragma unroll
        for (int i = 0; i < 16; i++) dots[i % 2][i / 2] = sums[i / 4][i % 4];
    }
#endif
};

struct ScoreGroupsArgs {
    const Span* table;
    int spans;
    const Bf16* index;
    Bf16* cache;
    int stride, heads, size, group;
    // The most groups that a row sees. A row that has no more than that needs no scores.
    int budget;
    // The step's rows that are scored. Each has `room` scores, a multiple of `SCORE_GROUPS`.
    int first_row, rows, room;
    float* scores;
};

// Scores complete groups. A block takes `SCORE_GROUPS` groups for up to `SCORE_ROWS` rows of one
// span. As in `reading.cu`, tile `t` of span `i` has the number `t + i`.
KERNEL(score_groups, ScoreGroupsArgs, SCORE_GROUPS / 64 * WARP) {
    const unsigned across = p.room / SCORE_GROUPS;
    const int number = blockIdx.x / across, lane = threadIdx.x % WARP;
    const int first_group = blockIdx.x % across * SCORE_GROUPS + threadIdx.x / WARP * 64;
    const auto start = [&](int i, Span span) {
        return min(max(span.first_row - p.first_row, 0), p.rows) / SCORE_ROWS + i;
    };
    const int index = find_span(p.table, p.spans, number, start);
    const Span span = p.table[index];
    const int tile_row = p.first_row + (number - index) * SCORE_ROWS;
    const int first = max(tile_row, span.first_row);
    const int tile_end = min(tile_row + SCORE_ROWS, p.first_row + p.rows);
    const int end = min(tile_end, span.first_row + span.rows);
    const int groups = (span.position + end - span.first_row) / p.group;
    await_previous_kernel();
    if (first >= end || groups <= p.budget || first_group >= groups) return;

    // Groups and rows past the last are given its numbers. Nobody reads their scores.
    const IndexCache cache = {p.cache, p.size, p.group};
    GroupScorer scorer = {p.size};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int position = min(first_group + lane / 4 * 8 + i, groups - 1) * p.group;
        scorer.load_key(i, cache.group_key(pages_of(p.table, span)[position / PAGE], position));
    }
    for (int row = first; row < end; row += 8) {
        float sums[2][8] = {};
#pragma unroll 2
        for (int head = 0; head < p.heads; head++) {
            const auto query = [&](int below) {
                return p.index + Wide(min(row + below, end - 1)) * p.stride + head * p.size;
            };
            float dots[2][8];
            scorer.multiply_by(query, dots);
#pragma unroll
            for (int i = 0; i < 16; i++) sums[i / 8][i % 8] += fmaxf(dots[i / 8][i % 8], 0);
        }
#pragma unroll
        for (int own = 0; own < 2; own++) {
            const int own_row = row + lane % 4 * 2 + own;
            if (own_row >= end) continue;
            const int group = first_group + lane / 4 * 8;
            float* to = p.scores + Wide(own_row - p.first_row) * p.room + group;
            const float* eight = sums[own];
            store_four(to, {eight[0], eight[1], eight[2], eight[3]});
            store_four(to + 4, {eight[4], eight[5], eight[6], eight[7]});
        }
    }
}
