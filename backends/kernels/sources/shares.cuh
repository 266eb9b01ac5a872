// Which of the experts' routes a block takes.

// The rows of one block: `count` of them, from place `first` in an expert's list or in the batch.
struct Share {
    int expert, first, count;
};

// Deals out each expert's routes in tiles of `HEIGHT`. Tiles past the last are empty.
template <int HEIGHT>
INLINE Share share_of(const int* counts, int experts, int tile) {
    const int lane = threadIdx.x % WARP;
    for (int base = 0; base < experts; base += WARP) {
        const int count = base + lane < experts ? counts[base + lane] : 0;
        const int tiles = (count + HEIGHT - 1) / HEIGHT;
        int end = tiles;
#pragma unroll
        for (int gap = 1; gap < WARP; gap *= 2) {
            const int before = from_lane(end, max(lane - gap, 0));
            if (lane >= gap) end += before;
        }
        const int all = from_lane(end, WARP - 1);
        if (tile < all) {
            const int owner = sum_over<WARP>(end <= tile);
            const int first = (tile - from_lane(end - tiles, owner)) * HEIGHT;
            return {base + owner, first, from_lane(count, owner) - first};
        }
        tile -= all;
    }
    return {};
}
