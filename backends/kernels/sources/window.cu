// The kernels for an expert cache, which runs a layer's experts a few at a time. A window is the
// set of experts that run together.

struct OpenWindowArgs {
    const int* table;
    const int* all_counts;
    int experts;
    int* counts;
    int* slots;
};

// Hides from the next matmuls the routes of every expert outside the window. `table` has each
// expert's slot, or -1 if the expert is outside. It runs as one block.
KERNEL(open_window, OpenWindowArgs, ROW_THREADS) {
    await_previous_kernel();
    for (int expert = threadIdx.x; expert < p.experts; expert += blockDim.x) {
        const int slot = p.table[expert];
        p.counts[expert] = slot < 0 ? 0 : p.all_counts[expert];
        p.slots[expert] = max(slot, 0);
    }
}

struct PlaceRowsArgs {
    const Wide* rows;
    const int* places;
    int length;
    Wide* out;
};

// Copies results that the host has computed, each to its route's row of `out`. A row is `length`
// words of eight bytes, and a block takes a row.
KERNEL(place_rows, PlaceRowsArgs, ROW_THREADS) {
    await_previous_kernel();
    const Wide* row = p.rows + Wide(blockIdx.x) * p.length;
    Wide* place = p.out + Wide(p.places[blockIdx.x]) * p.length;
    for (int at = threadIdx.x; at < p.length; at += blockDim.x) place[at] = row[at];
}
