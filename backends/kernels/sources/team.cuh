// Attention by a team: four warps that have the same 16 queries. It gives the same bits as
// `Softmax::absorb`, in a quarter of the time and with a quarter of the sums in each thread.
//
// Each warp scores a quarter of a page's keys, and shows those scores to the others. Each then
// works out all of the weights, and adds up a quarter of the values' columns.
//
// The positions that a team attends to need not be neighbours in the cache. It numbers them from 0,
// takes every 64 as a page, and asks a function for each one's cell: its page in the cache times
// `PAGE`, plus its place in that page.

constexpr int TEAM_WARPS = TEAM_THREADS / WARP, TEAM_COLUMNS = HEAD / TEAM_WARPS;
static_assert(PAGE == 16 * TEAM_WARPS, "each warp scores 16 keys");

// One KV head of a layer's cache, of which queries see `length` positions.
struct Keys {
    const Bf16* cache;
    int kv_head, kv_heads, length;
};

// Gives the cells of all of a request's positions, in order.
struct InPages {
    const int* pages;

    MEMBER int operator()(unsigned position) const {
        return pages[position / PAGE] * PAGE + position % PAGE;
    }
};

// One thread's part in one of a block's `TEAMS`, which share each copy of a page. Shared memory has
// `TEAM_STAGES` buffers that each take a page's keys or its values, and then each team's scores.
template <int TEAMS>
struct Team {
    // Eight threads copy each row, so one pass of all the threads copies `PASS` rows.
    static constexpr int PASS = TEAMS * TEAM_THREADS / 8, PASSES = PAGE / PASS;
    static constexpr int NO_CELL = -1;

    Softmax<1, TEAM_WARPS> softmax;
    // The softmax over the finished segments, with its sums in the order of `softmax.sum`.
    Total totals[2];
    float folded[2][TEAM_COLUMNS / 4] = {};

    INLINE int warp() { return threadIdx.x % TEAM_THREADS / WARP; }

    INLINE int first_column() { return warp() * TEAM_COLUMNS; }

    // The buffer for `half`. Page `n` has its keys in half `2 * n`, and its values in the next.
    INLINE char* stage(unsigned half) { return shared_memory() + half % TEAM_STAGES * KEY_BYTES; }

    // This lane's four scores among positions `8 * n` to `8 * n + 7` of a page.
    INLINE float4& shown(int n) {
        float4* all = reinterpret_cast<float4*>(shared_memory() + TEAM_STAGES * KEY_BYTES);
        return all[(threadIdx.x / TEAM_THREADS * (PAGE / 8) + n) * WARP + threadIdx.x % WARP];
    }

    // Starts to copy this thread's rows of `half`. A row without a cell becomes zeros, as in
    // `fetch_page`.
    INLINE void fetch(const Keys& keys, int half, const int (&cells)[PASSES]) {
        const int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const unsigned cell = max(cells[pass], 0);
            const Bf16* from = keys.cache + keys_at(cell / PAGE, keys.kv_head, keys.kv_heads) +
                               (half % 2 * PAGE + cell % PAGE) * HEAD + chunk * 8;
            char* to = stage(half) + chunk_at<HEAD_CHUNKS>(row, chunk, pass * PASS);
#pragma unroll
            for (int at = 0; at < HEAD; at += 64) {
                copy_start(to + 2 * at, from + at, cells[pass] != NO_CELL);
            }
        }
    }

    MEMBER void show_scores(const char* keys) const {
        float scores[1][2][4] = {};
        softmax.score(keys + warp() * (KEY_BYTES / TEAM_WARPS), scores);
#pragma unroll
        for (int n = 0; n < 2; n++) {
            const float* four = scores[0][n];
            shown(2 * warp() + n) = float4{four[0], four[1], four[2], four[3]};
        }
    }

    MEMBER void add_values(const char* values, int start, float scale) {
        float scores[1][PAGE / 8][4];
#pragma unroll
        for (int n = 0; n < PAGE / 8; n++) {
            const float4 four = shown(n);
            float* to = scores[0][n];
            to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
        }
        // A lane's first query is never later than its second.
        if (start + PAGE - 1 > softmax.positions[0]) softmax.hide_future(start, scores);
        softmax.weigh(scale, scores);
        softmax.rescale();
        softmax.add_values(values, first_column() / 8, scores);
    }

    MEMBER void fold() {
#pragma unroll
        for (int own = 0; own < 2; own++) {
            totals[own].fold(softmax.peaks[own], softmax.mass(own));
#pragma unroll
            for (int i = 0; i < TEAM_COLUMNS / 4; i++) {
                folded[own][i] = totals[own].mix(folded[own][i], softmax.sum(own, i));
            }
        }
        softmax.restart();
    }

    // Attends to pages `first..end`, in segments of `segment` pages, of which `first` starts one.
    // The whole block must call this.
    template <typename Cell>
    MEMBER void walk(const Keys& keys, int first, int end, int segment, float scale, Cell cell_of) {
        // Cells are looked up a page ahead, so that no copy waits for them.
        int cells[PASSES], next_cells[PASSES];
        const auto look_up = [&](int page) {
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++) {
                const int position = page * PAGE + pass * PASS + threadIdx.x / 8;
                next_cells[pass] = position < keys.length ? cell_of(position) : NO_CELL;
            }
        };
        // Starts to copy the half that is `ahead` halves after the keys of `page`.
        const auto fetch_half = [&](int page, int ahead) {
            if (page + ahead / 2 < end) {
                if (ahead % 2 == 0) {
#pragma unroll
                    for (int pass = 0; pass < PASSES; pass++) cells[pass] = next_cells[pass];
                    look_up(page + ahead / 2 + 1);
                }
                fetch(keys, 2 * page + ahead, cells);
            }
            copy_group();
        };
        // Waits for the keys of `page`, or with `values` set, for its values and the team's scores.
        const auto await = [&](int page, int values) {
            if constexpr (TEAM_STAGES > 1) copy_wait<TEAM_STAGES - 2>();
            __syncthreads();
            fetch_half(page, values + TEAM_STAGES - 1);
            if constexpr (TEAM_STAGES == 1) __syncthreads();
            return stage(2 * page + values);
        };
        look_up(first);
#pragma unroll
        for (int ahead = 0; ahead < TEAM_STAGES - 1; ahead++) fetch_half(first, ahead);
#pragma unroll 1
        for (int page = first, cut = min(first + segment, end); page < end; page++) {
            show_scores(await(page, 0));
            add_values(await(page, 1), page * PAGE, scale);
            if (page + 1 < cut) continue;
            fold();
            cut = min(cut + segment, end);
        }
    }
};
