// Which of the experts' routes a block takes.

// The rows of one block: `count` of them, from place `first` in an expert's list or in the batch.
struct Share {
    int expert, first, count;
};

// Deals out each expert's routes in tiles of `HEIGHT`. It looks at 32 experts at a time.
template <int HEIGHT>
struct Dealer {
    // The first lane's expert, this lane's routes, and the tile after this lane's last.
    int base = -WARP, count = 0, end = 0;

    // Tiles must be asked for in order. Those past the last are empty.
    MEMBER Share share(const int* counts, int experts, int tile) {
        const int lane = threadIdx.x % WARP;
        const auto tiles = [](int routes) { return (routes + HEIGHT - 1) / HEIGHT; };
        for (int dealt; tile >= (dealt = from_lane(end, WARP - 1));) {
            base += WARP;
            if (base >= experts) return {};
            count = base + lane < experts ? counts[base + lane] : 0;
            end = tiles(count);
#pragma unroll
            for (int gap = 1; gap < WARP; gap *= 2) {
                const int before = from_lane(end, max(lane - gap, 0));
                if (lane >= gap) end += before;
            }
            end += dealt;
        }
        const int owner = sum_over<WARP>(end <= tile);
        const int first = (tile - from_lane(end - tiles(count), owner)) * HEIGHT;
        return {base + owner, first, from_lane(count, owner) - first};
    }
};

// For a block that takes only one tile.
template <int HEIGHT>
INLINE Share share_of(const int* counts, int experts, int tile) {
    return Dealer<HEIGHT>().share(counts, experts, tile);
}
