// Chooses each row's experts, and lists each expert's routes.
//
// A route is one row's choice of one expert, and is numbered `row * per_row + choice`. An expert's
// list of routes is in no particular order. That changes no result, because a matmul treats all its
// rows alike and stores each result under its route's number.

// A key that orders by score, and on a tie puts the lower index first. NaN is ordered too, so a row
// always gets `per_row` different experts.
INLINE Wide sort_key(float score, int index) {
    const unsigned bits = __float_as_uint(score + 0.0f);  // -0 ties with 0.
    return Wide(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~unsigned(index);
}

INLINE Wide best_in_warp(Wide key) {
    const unsigned high = highest_in_warp(key >> 32);
    return Wide(high) << 32 | highest_in_warp(key >> 32 == high ? unsigned(key) : 0);
}

// Returns the `i`th best expert to lane `i`, for `i` below `per_row`. Each lane keeps the scores of
// up to `EACH` experts in registers.
template <int EACH>
INLINE int best_experts(const float* scores, int experts, int per_row) {
    const int lane = threadIdx.x % WARP;
    // The high halves of the experts' sort keys. Zero marks one that is absent or has been chosen.
    unsigned keys[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const int expert = lane + i * WARP;
        keys[i] = expert < experts ? max(unsigned(sort_key(scores[expert], 0) >> 32), 1u) : 0;
    }
    int mine = 0;
    for (int choice = 0; choice < per_row; choice++) {
        unsigned own = 0;
#pragma unroll
        for (const unsigned key : keys) own = max(own, key);
        const unsigned best = highest_in_warp(own);
        int first = 0;
#pragma unroll
        for (int i = EACH - 1; i >= 0; i--) first = keys[i] == own ? i : first;
        const int expert = lane + first * WARP;
        const int winner = ~highest_in_warp(own == best ? ~expert : 0);
        const int taken = expert == winner ? first : -1;
#pragma unroll
        for (int i = 0; i < EACH; i++) keys[i] = i == taken ? 0 : keys[i];
        if (lane == choice) mine = winner;
    }
    return mine;
}

INLINE int best_experts(const float* scores, int experts, int per_row) {
    if (experts <= 2 * WARP) return best_experts<2>(scores, experts, per_row);
    if (experts <= 8 * WARP) return best_experts<8>(scores, experts, per_row);
    if (experts <= 16 * WARP) return best_experts<16>(scores, experts, per_row);
    return best_experts<MOST_EXPERTS / WARP>(scores, experts, per_row);
}

struct ChooseArgs {
    const float* scores;
    int rows, experts, per_row;
    float* weights;
    int* counts;
    int* lists;
    // Whether the softmax is over the chosen experts only, rather than over all of them.
    int renormalise;
};

// Turns the router's scores into routes. A warp takes a row. If there is more than one block,
// `counts` must start at zero.
KERNEL(choose, ChooseArgs, CHOOSE_ROWS * WARP) {
    // Each block counts its routes in shared memory first. One global atomic for each route would
    // be slow, because they would all hit the same few addresses.
    __shared__ int places[MOST_EXPERTS];
    for (int expert = threadIdx.x; expert < p.experts; expert += blockDim.x) places[expert] = 0;
    __syncthreads();
    await_previous_kernel();

    const int row = blockIdx.x * CHOOSE_ROWS + threadIdx.x / WARP, choice = threadIdx.x % WARP;
    const int route = row * p.per_row + choice;
    const bool routed = row < p.rows && choice < p.per_row;
    int chosen = 0, place = 0;
    if (row < p.rows) {
        p.scores += Wide(row) * p.experts;
        chosen = best_experts(p.scores, p.experts, p.per_row);
        const float score = p.scores[chosen], highest = from_lane(score, 0);
        const float share = routed ? expf(score - highest) : 0;
        float own = p.renormalise ? share : 0;
        for (int expert = choice; !p.renormalise && expert < p.experts; expert += WARP) {
            own += expf(p.scores[expert] - highest);
        }
        const float total = sum_over<WARP>(own);
        if (routed) {
            p.weights[route] = share / total;
            place = atomicAdd(&places[chosen], 1);
        }
    }
    __syncthreads();

    for (int expert = threadIdx.x; expert < p.experts; expert += blockDim.x) {
        if (gridDim.x == 1) {
            p.counts[expert] = places[expert];
            places[expert] = 0;
        } else {
            places[expert] = atomicAdd(&p.counts[expert], places[expert]);
        }
    }
    __syncthreads();
    if (routed) p.lists[Wide(chosen) * p.rows + places[chosen] + place] = route;
}
