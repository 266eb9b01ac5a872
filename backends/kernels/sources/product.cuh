// What all the matmuls share. They compute `x · Wᵀ`, either for every row of a step with one
// matrix, or for each route with its expert's matrix.
//
// In every matmul, a result is summed in one order, from the first input to the last. So the choice
// of tile changes the speed, but never a bit of the results.

struct MatmulArgs {
    const Bf16* x;
    const Bf16* weights;
    void* out;
    // How many rows the step has, the padded width of `x`, and how many results there are for each
    // row.
    int rows, depth, columns;
    // STORE, GATE, ADD or SCORES.
    int epilogue;
    float scale;
    // How many routes each expert has, and the experts' lists of routes, which start `rows` apart.
    // Both are null without experts.
    const int* counts;
    const int* lists;
    int experts;
    // How many consecutive routes share a row of `x`.
    int fan;
    // Each expert's slot, or null if every expert's slot is its own number. `stride` is the bytes
    // between slots.
    const int* slots;
    Wide stride;
    // The first column of results that the weights give, which only the quantised and the thin
    // matmuls heed, and how many blocks of `ROW_BLOCK` rows quantised weights have.
    int first_column, row_blocks;
    // Whether the product may run alongside the previous kernel. Only the thin matmul does.
    int alongside;
};

// Finds a block's rows and weights from a matmul's arguments.
struct Product : MatmulArgs {
    template <int HEIGHT>
    MEMBER Share share(TileFinder<HEIGHT>& finder, int tile) const {
        if (counts) return finder.share(counts, experts, tile);
        return {0, tile * HEIGHT, rows - tile * HEIGHT};
    }

    // The route (or, without experts, the step's row) in row `row` of `share`, which is one thread
    // block's rows.
    MEMBER int route(const Share& share, int row) const {
        const int place = share.first + row;
        return counts ? lists[Wide(share.expert) * rows + place] : place;
    }

    MEMBER const Bf16* matrix(const Share& share) const {
        return weights + (slots ? slots[share.expert] : share.expert) * (stride / sizeof(Bf16));
    }
};

// The arguments of `widen` and `gather_weights`. Those kernels put matrices in `scratch`, which is
// memory for the bf16 weights of a few experts or of one dense matrix.
struct FillScratchArgs {
    const char* weights;
    // `slots` gives each expert's expert slot, or is null if an expert's slot is its own id.
    // `stride` is the bytes from one expert slot to the next.
    const int* slots;
    Wide stride;
    // For each slot of `scratch`, the buffer for a few experts' bf16 weights: the expert to
    // put there, or -1 to leave the slot alone. The pointer is null when the weights are a single
    // matrix.
    const int* order;
    unsigned row_blocks, depth;
    Bf16* scratch;
};
