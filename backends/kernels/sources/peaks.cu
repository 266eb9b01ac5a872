// All that greedy sampling needs of a row of logits, so that the row can stay on the GPU.
//
// A request's log-probabilities must not depend on who samples it. So this is the arithmetic of the
// engine's `sampler/logits.rs`, operation for operation.

// `laneway_device::Peak`.
struct Peak {
    unsigned id;
    double total;
};

// Weights are summed in runs, each in so many lanes, and then the runs' sums in `double`.
constexpr int RUN = 256, RUN_LANES = 16, RUNS_AT_ONCE = PEAK_THREADS / RUN_LANES;

// A token's probability, relative to the likeliest one's. NaN weighs nothing.
INLINE float weight_of(float logit, float peak) {
    constexpr float ROUND = 1.5f * (1 << 23);
    const float power = (logit - peak) * 1.44269504088896341f;
    const float rounded = power + ROUND, x = power - (rounded - ROUND);
    const float tail = 0.05550411f + x * (0.009618129f + x * 0.0013333558f);
    const float fraction = 1 + x * (0.693147180559945309f + x * (0.2402265f + x * tail));
    const unsigned bits = __float_as_uint(fraction) + (__float_as_uint(rounded) << 23);
    return power >= -125 ? __uint_as_float(bits) : 0;
}

// A block takes a row.
KERNEL(PEAK_THREADS) find_peaks(const float* logits, int vocabulary, Peak* peaks) {
    await_last_kernel();
    logits += Wide(blockIdx.x) * vocabulary;
    const float nothing = __uint_as_float(0xff800000), largest = __uint_as_float(0x7f7fffff);
    const auto logit = [=](int id) {
        const float found = id < vocabulary ? logits[id] : nothing;
        return found > largest ? largest : found;
    };

    float peak = nothing;
    int id = 0;
#pragma unroll 16
    for (int at = threadIdx.x; at < vocabulary; at += PEAK_THREADS) {
        const float other = logit(at);
        if (other > peak) peak = other, id = at;
    }
    static_assert(PEAK_THREADS == WARP * WARP, "a lane takes each warp's best");
    __shared__ Wide bests[WARP];
    const Wide best = best_in_warp(merit(peak, id));
    if (threadIdx.x % WARP == 0) bests[threadIdx.x / WARP] = best;
    __syncthreads();
    id = ~unsigned(best_in_warp(bests[threadIdx.x % WARP]));
    peak = logit(id);

    __shared__ float sums[RUNS_AT_ONCE];
    const int run = threadIdx.x / RUN_LANES, lane = threadIdx.x % RUN_LANES;
    double total = 0;
    for (int first = 0; first < vocabulary; first += RUNS_AT_ONCE * RUN) {
        float own = 0, sum = 0;
#pragma unroll
        for (int at = 0; at < RUN; at += RUN_LANES) {
            own += weight_of(logit(first + run * RUN + at + lane), peak);
        }
#pragma unroll
        for (int i = 0; i < RUN_LANES; i++) sum += from_lane(own, threadIdx.x % WARP - lane + i);
        if (lane == 0) sums[run] = sum;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (const float sum : sums) total += sum;
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) peaks[blockIdx.x] = {unsigned(id), total};
}
