// Sparse attention: each row chooses its best groups of positions, and attends to only those.
//
// A row's list of chosen groups is in the order of their positions, and ends with the incomplete
// group, if there is one. Attention goes through that list as it otherwise goes through the cache,
// in the same pages and segments. So a row that sees every position gets the bits of
// `attention.cu`.

// How many positions the row at `position` sees, if it may choose `budget` groups of `group`.
INLINE int positions_seen(int position, int group, int budget) {
    return min((position + 1) / group, budget) * group + (position + 1) % group;
}

// The sum of `value` over the threads before this one in a block of `choose_groups`. The whole
// block must call this.
INLINE unsigned sum_before(unsigned value) {
    __shared__ unsigned totals[CHOICE_THREADS / WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    unsigned sum = value;
#pragma unroll
    for (int gap = 1; gap < WARP; gap *= 2) {
        const unsigned before = from_lane(sum, max(lane - gap, 0));
        if (lane >= gap) sum += before;
    }
    __syncthreads();
    if (lane == WARP - 1) totals[warp] = sum;
    __syncthreads();
#pragma unroll
    for (int other = 0; other < CHOICE_THREADS / WARP; other++) {
        if (other < warp) sum += totals[other];
    }
    return sum - value;
}

// One row's scores for `count` groups. A score is neither negative nor NaN, so scores have the same
// order as their bits, and the highest bit is clear.
struct GroupScores {
    const unsigned* bits;
    int count;

    // Calls `visit(group, score)` for the groups from `first` to `end`, in runs of four that start
    // `apart` groups apart.
    template <typename Visit>
    MEMBER void each(int first, int end, int apart, Visit visit) const {
        constexpr int BATCH = 4;
        for (; first < end; first += BATCH * apart) {
            uint4 fours[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const int at = first + i * apart;
                fours[i] = at < end ? *reinterpret_cast<const uint4*>(bits + at) : uint4{};
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const int at = first + i * apart;
                if (at < end) visit(at, fours[i].x);
                if (at + 1 < end) visit(at + 1, fours[i].y);
                if (at + 2 < end) visit(at + 2, fours[i].z);
                if (at + 3 < end) visit(at + 3, fours[i].w);
            }
        }
    }

    // The best groups are those that score above `score`, and the first `ties` that score just
    // that.
    struct Bar {
        unsigned score, ties;
    };

    // Finds the bar of the best `wanted` groups, from its highest bits to its lowest. Each pass
    // counts the scores that have the bits found so far, by their next 11 bits or fewer. The whole
    // block must call this.
    MEMBER Bar bar(unsigned wanted) const {
        constexpr int BINS = 1 << 11, OWN = BINS / CHOICE_THREADS;
        __shared__ int bins[BINS];
        __shared__ Bar found;
        Bar bar = {0, wanted};
#pragma unroll 1
        for (int high = 31; high > 0; high -= 11) {
            // Each thread has a run of bins. The first thread has those of the highest scores.
            const int low = max(high - 11, 0), top = BINS - 1 - threadIdx.x * OWN;
            for (int i = 0; i < OWN; i++) bins[top - i] = 0;
            __syncthreads();
            each(threadIdx.x * 4, count, CHOICE_THREADS * 4, [&](int, unsigned score) {
                const unsigned rest = score ^ bar.score;
                if (rest >> high == 0) atomicAdd(&bins[rest >> low], 1);
            });
            __syncthreads();
            unsigned own = 0;
            for (int i = 0; i < OWN; i++) own += bins[top - i];
            unsigned above = sum_before(own);
            for (int i = 0; i < OWN; above += bins[top - i++]) {
                if (above < bar.ties && bar.ties <= above + bins[top - i]) {
                    found = {bar.score | unsigned(top - i) << low, bar.ties - above};
                }
            }
            __syncthreads();
            bar = found;
        }
        return bar;
    }
};

struct ChooseGroupsArgs {
    const Span* table;
    int spans, group, budget;
    // The scores that `score_groups` left, for the rows from `first_row` on.
    const float* scores;
    int first_row, room;
    // A list for each of the step's rows, with room for `budget + 1` groups. It gives each group's
    // first cell, as `team.cuh` numbers them.
    int* chosen;
};

// Lists the groups that a row sees. A block takes a row.
KERNEL(choose_groups, ChooseGroupsArgs, CHOICE_THREADS) {
    const int row = p.first_row + blockIdx.x;
    const Place place = Place::of_row(p.table, p.spans, row);
    const int groups = (place.position + 1) / p.group;
    int* chosen = p.chosen + Wide(row) * (p.budget + 1);
    await_previous_kernel();
    if (groups > p.budget) {
        const float* own = p.scores + Wide(blockIdx.x) * p.room;
        const GroupScores scores = {reinterpret_cast<const unsigned*>(own), groups};
        const GroupScores::Bar bar = scores.bar(p.budget);

        // Each thread lists the chosen ones among a run of groups.
        const int run = (groups + 4 * CHOICE_THREADS - 1) / (4 * CHOICE_THREADS) * 4;
        const int first = threadIdx.x * run, end = min(first + run, groups);
        unsigned above = 0, ties = 0;
        scores.each(first, end, 4, [&](int, unsigned score) {
            above += score > bar.score, ties += score == bar.score;
        });
        ties = sum_before(ties);
        unsigned next = sum_before(above) + min(ties, bar.ties);
        scores.each(first, end, 4, [&](int group, unsigned score) {
            if (score == bar.score ? ties++ < bar.ties : score > bar.score) chosen[next++] = group;
        });
        __syncthreads();
    }
    const int count = min(groups, p.budget);
    for (int i = threadIdx.x; i <= count; i += CHOICE_THREADS) {
        const int position = (i == count ? groups : groups > p.budget ? chosen[i] : i) * p.group;
        if (position <= place.position) chosen[i] = InPages{place.pages}(position);
    }
}

struct AttendChosenArgs {
    const Span* table;
    int spans;
    const Bf16* qkv;
    const Bf16* cache;
    int query_heads, kv_heads;
    float scale;
    const int* chosen;
    int group, budget, segment;
    // 1 if a block goes through all of a row's segments. Otherwise each of so many has a block.
    int parts;
    Partial* partials;
    Bf16* out;
};

// Attends to the chosen groups. A block takes a `RowPart`, with a `Team`.
KERNEL(attend_chosen, AttendChosenArgs, TEAM_THREADS) {
    const RowPart block = RowPart::find({p.query_heads, p.kv_heads}, p.parts);
    const int position = Place::of_row(p.table, p.spans, block.index).position;
    const int length = positions_seen(position, p.group, p.budget);
    const int pages = (length + PAGE - 1) / PAGE, start = block.part * p.segment;
    const int end = p.parts == 1 ? pages : min(start + p.segment, pages);
    await_previous_kernel();
    if (start >= end) return;

    Team<1> team;
    block.load(team.softmax, p.qkv, block.index, length - 1);
    const int* chosen = p.chosen + Wide(block.index) * (p.budget + 1);
    // A group's size is a power of two.
    const int mask = p.group - 1, shift = __popc(mask);
    const auto cell = [=](int at) { return chosen[at >> shift] + (at & mask); };
    team.walk({p.cache, block.kv_head, p.kv_heads, length}, start, end, p.segment, p.scale, cell);
    block.store(team, end - start == pages, p.out, block.index, p.partials);
}

// Merges the partials that `attend_chosen` left. A block takes one query head of one row.
KERNEL(fold_chosen, AttendChosenArgs, HEAD / 2) {
    const int position = Place::of_row(p.table, p.spans, blockIdx.x / p.query_heads).position;
    const int parts = (positions_seen(position, p.group, p.budget) - 1) / PAGE / p.segment + 1;
    await_previous_kernel();
    if (parts == 1) return;
    fold_partials(p.partials + Wide(blockIdx.x) * p.parts, parts, p.out + Wide(blockIdx.x) * HEAD);
}
