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

// Returns the `i`th best expert to lane `i`, for `i` below `per_row`.
INLINE int best_experts(const float* scores, int experts, int per_row) {
    const int lane = threadIdx.x % WARP;
    // The highest key of this lane's experts that is at most `limit`, or 0 if there is none.
    const auto best_up_to = [=](Wide limit) {
        Wide best = 0;
        for (int expert = lane; expert < experts; expert += WARP) {
            const Wide key = sort_key(scores[expert], expert);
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
