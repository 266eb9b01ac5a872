// Divides the experts' routes among blocks. A share is the rows that one block takes.

// The rows of one thread block: `count` of them, from index `first`. In a product with experts,
// they are entries of `expert`'s list of routes. In a dense product, they are rows of the step.
// The thread block takes at most as many as its tile has rows, even if `count` is larger.
struct Share {
    int expert, first, count;
};

// The sum of `value` over this lane and the warp's lanes before it.
INLINE int running_sum(int value) {
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int gap = 1; gap < WARP; gap *= 2) {
        const int before = from_lane(value, max(lane - gap, 0));
        if (lane >= gap) value += before;
    }
    return value;
}

// Cuts each expert's routes into matmul tiles of `HEIGHT` rows, and finds a tile by its number. The
// numbering runs on from one expert to the next. The lanes of a warp scan 32 experts at a time.
template <int HEIGHT>
struct TileFinder {
    // `base` is the expert that the warp's lane 0 is looking at. `count` is how many routes this
    // thread's expert has, and `end` is the number of the first tile of routes after that expert's
    // tiles.
    int base = -WARP, count = 0, end = 0;

    // Tiles must be asked for in increasing order. Tiles past the last one are empty.
    MEMBER Share share(const int* counts, int experts, int tile) {
        const int lane = threadIdx.x % WARP;
        const auto tiles = [](int routes) { return (routes + HEIGHT - 1) / HEIGHT; };
        for (int passed; tile >= (passed = from_lane(end, WARP - 1));) {
            base += WARP;
            if (base >= experts) return {};
            count = base + lane < experts ? counts[base + lane] : 0;
            end = passed + running_sum(tiles(count));
        }
        const int owner = sum_over<WARP>(end <= tile);
        const int first = (tile - from_lane(end - tiles(count), owner)) * HEIGHT;
        return {base + owner, first, from_lane(count, owner) - first};
    }
};

// Finds one tile as a new `TileFinder` would, but waits for memory only once for every 256 experts.
// That matters to a block that lives for a few microseconds.
template <int HEIGHT>
INLINE Share find_share(const int* counts, int experts, int tile) {
    constexpr int EACH = 8;
    const auto tiles = [](int routes) { return int(unsigned(routes + HEIGHT - 1) / HEIGHT); };
    for (int base = 0; base < experts; base += EACH * WARP) {
        const int first = base + threadIdx.x % WARP * EACH;
        int own[EACH], sum = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) own[i] = first + i < experts ? counts[first + i] : 0;
#pragma unroll
        for (const int count : own) sum += tiles(count);
        const int end = running_sum(sum);
        // Only one lane of the warp can find the tile among its experts.
        int left = tile - (end - sum);
        Share found = {};
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (left >= 0 && left < tiles(own[i])) {
                found = {first + i, left * HEIGHT, own[i] - left * HEIGHT};
            }
            left -= tiles(own[i]);
        }
        const int passed = from_lane(end, WARP - 1);
        if (tile < passed) {
            const int owner = highest_in_warp(found.count > 0 ? threadIdx.x % WARP : 0);
            return {from_lane(found.expert, owner), from_lane(found.first, owner),
                    from_lane(found.count, owner)};
        }
        tile -= passed;
    }
    return {};
}
