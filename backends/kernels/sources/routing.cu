// Chooses each row's experts, and lists each expert's routes.
//
// A route is `row * per_row + choice`. An expert's list is in no particular order, which changes no
// result: a matmul treats each of its rows alike, and stores it under its route.

// A key that is larger for a higher score, and then for a lower index. Even NaN has its place, so
// that a row always gets `per_row` different experts.
INLINE Wide merit(float score, int index) {
    const unsigned bits = __float_as_uint(score + 0.0f);  // -0 ties with 0.
    return Wide(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~unsigned(index);
}

INLINE Wide best_in_warp(Wide key) {
    const unsigned high = highest_in_warp(key >> 32);
    return Wide(high) << 32 | highest_in_warp(key >> 32 == high ? unsigned(key) : 0);
}

// Gives lane `i` the `i`th best expert.
INLINE int best_experts(const float* scores, int experts, int per_row) {
    const int lane = threadIdx.x % WARP;
    // The best of the lane's experts whose keys are at most `limit`, or 0.
    const auto best_up_to = [=](Wide limit) {
        Wide best = 0;
        for (int expert = lane; expert < experts; expert += WARP) {
            const Wide key = merit(scores[expert], expert);
            if (key > best && key <= limit) best = key;
        }
        return best;
    };
    Wide own = best_up_to(~0ull);
    int mine = 0;
    for (int choice = 0; choice < per_row; choice++) {
        const int winner = ~unsigned(best_in_warp(own));
        if (lane == choice) mine = winner;
        if (lane == winner % WARP) own = experts > WARP ? best_up_to(own - 1) : 0;
    }
    return mine;
}

// A warp takes a row. With more than one block, `counts` must start at zero.
KERNEL(CHOOSE_ROWS * WARP) choose(const float* scores, int rows, int experts, int per_row,
                                  float* weights, int* counts, int* lists) {
    // Blocks count among themselves first: few addresses can't take an atomic from every route.
    __shared__ int places[MOST_EXPERTS];
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) places[expert] = 0;
    __syncthreads();
    await_last_kernel();

    const int row = blockIdx.x * CHOOSE_ROWS + threadIdx.x / WARP, choice = threadIdx.x % WARP;
    const int route = row * per_row + choice;
    const bool routed = row < rows && choice < per_row;
    int chosen = 0, place = 0;
    if (row < rows) {
        scores += Wide(row) * experts;
        chosen = best_experts(scores, experts, per_row);
        const float score = scores[chosen], highest = from_lane(score, 0);
        const float share = routed ? expf(score - highest) : 0, total = sum_over<WARP>(share);
        if (routed) {
            weights[route] = share / total;
            place = atomicAdd(&places[chosen], 1);
        }
    }
    __syncthreads();

    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
        if (gridDim.x == 1) {
            counts[expert] = places[expert];
            places[expert] = 0;
        } else {
            places[expert] = atomicAdd(&counts[expert], places[expert]);
        }
    }
    __syncthreads();
    if (routed) lists[Wide(chosen) * rows + places[chosen] + place] = route;
}
