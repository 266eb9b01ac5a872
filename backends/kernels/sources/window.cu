// Narrows a step's routes to a window of experts.

// `table` has each expert's slot, or -1 if it is outside the window. One block does it all.
KERNEL(ROW_THREADS) open_window(const int* table, const int* all_counts, int experts, int* counts,
                                int* slots) {
    await_last_kernel();
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
        const int slot = table[expert];
        counts[expert] = slot < 0 ? 0 : all_counts[expert];
        slots[expert] = max(slot, 0);
    }
}

// Takes rows of `length` times eight bytes, which the host has computed, each to its place. A block
// takes a row.
KERNEL(ROW_THREADS) place_rows(const Wide* rows, const int* places, int length, Wide* out) {
    await_last_kernel();
    const Wide* row = rows + Wide(blockIdx.x) * length;
    Wide* place = out + Wide(places[blockIdx.x]) * length;
    for (int at = threadIdx.x; at < length; at += blockDim.x) place[at] = row[at];
}
