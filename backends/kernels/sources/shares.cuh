// Divides the experts' routes among blocks. A share is the rows that one block takes.

// The rows of one thread block: `count` of them, from index `first`. In a product with experts,
// they are entries of `expert`'s list of routes. In a dense product, they are rows of the step.
// The thread block takes at most as many as its tile has rows, even if `count` is larger.
struct Share {
    int expert, first, count;
};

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
            end = tiles(count);
#pragma unroll
            for (int gap = 1; gap < WARP; gap *= 2) {
                const int before = from_lane(end, max(lane - gap, 0));
                if (lane >= gap) end += before;
            }
            end += passed;
        }
        const int owner = sum_over<WARP>(end <= tile);
        const int first = (tile - from_lane(end - tiles(count), owner)) * HEIGHT;
        return {base + owner, first, from_lane(count, owner) - first};
    }
};
