// `x · Wᵀ`, for one matrix or for each expert's routes.
//
// Whatever the tile, each result is one chain of multiplications from the first input to the last.
// So the choice of tile changes the speed and never a bit.

struct Product {
    const Bf16* x;
    const Bf16* weights;
    void* out;
    int rows, depth, columns;
    int ending;
    float scale;
    // For experts, else null: how many routes each has, and its list of them, `rows` apart.
    const int* counts;
    const int* lists;
    int experts;
    // How many consecutive routes share a row of `x`.
    int fan;
    // Each expert's slot, or null if that is its own number, and the bytes between slots.
    const int* slots;
    Wide stride;

    template <int HEIGHT>
    MEMBER Share share(Dealer<HEIGHT>& dealer, int tile) const {
        if (counts) return dealer.share(counts, experts, tile);
        return {0, tile * HEIGHT, rows - tile * HEIGHT};
    }

    // The route, or the batch's row, in row `row` of a share.
    MEMBER int route(const Share& share, int row) const {
        const int place = share.first + row;
        return counts ? lists[Wide(share.expert) * rows + place] : place;
    }

    MEMBER const Bf16* matrix(const Share& share) const {
        return weights + (slots ? slots[share.expert] : share.expert) * (stride / sizeof(Bf16));
    }
};

// Defines a kernel from a kind of tile.
#define MATMUL(name, ...)                                                                    \
    KERNEL((__VA_ARGS__::THREADS), 1)                                                        \
    name(const Bf16* x, const Bf16* weights, void* out, int rows, int depth, int columns,    \
         int ending, float scale, const int* counts, const int* lists, int experts, int fan, \
         const int* slots, Wide stride) {                                                    \
        __VA_ARGS__::run({x, weights, out, rows, depth, columns, ending, scale, counts,      \
                          lists, experts, fan, slots, stride});                              \
    }
