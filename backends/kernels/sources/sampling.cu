// Chooses a token from a row of logits, so that the row can stay on the GPU.
//
// A request's tokens and log-probabilities must not depend on who samples it. So this is the
// arithmetic of the engine's `sampler/logits.rs` and `sampler/draw.rs`, operation for operation.

// `laneway_device::Draw`.
struct Draw {
    Wide dice;
    float temperature, top_p, min_p;

    // A number in [0, 1).
    MEMBER double roll() {
        Wide bits = dice += 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
        return double((bits ^ bits >> 31) >> 11) / double(Wide(1) << 53);
    }
};

// `laneway_device::Drawn`.
struct Drawn {
    unsigned id;
    float log_weight;
    double total;
};

// Weights are summed in runs, each in so many lanes, and then the runs' sums in `double`.
constexpr int RUN = 256, RUN_LANES = 16, RUNS_AT_ONCE = SAMPLE_THREADS / RUN_LANES;
constexpr float LOG2_E = 1.44269504088896341f, LARGEST_FLOAT = 3.40282346638528860e38f;

// 2 to a `power` of at most 0. NaN weighs nothing.
INLINE float weight_at(float power) {
    constexpr float ROUND = 1.5f * (1 << 23);
    const float rounded = power + ROUND, x = power - (rounded - ROUND);
    const float tail = 0.05550411f + x * (0.009618129f + x * 0.0013333558f);
    const float fraction = 1 + x * (0.693147180559945309f + x * (0.2402265f + x * tail));
    const unsigned bits = __float_as_uint(fraction) + (__float_as_uint(rounded) << 23);
    return power >= -125 ? __uint_as_float(bits) : 0;
}

// Which of `count` weights, laid end to end, holds `point`, which becomes how far into it that is.
// If rounding leaves the point past the end, it is the last that weighs anything, or else -1.
INLINE int locate(const float* weights, int count, double& point) {
    int found = -1;
    double rest = point;
#pragma unroll 8
    for (int at = 0; at < count; at++) {
        const double weight = weights[at];
        if (weight > 0) found = at, point = rest;
        if (rest < weight) break;
        rest -= weight;
    }
    return found;
}

// A row of logits, and the block's room to weigh it. The whole block must call each method.
struct Urn {
    struct Room {
        Wide bests[WARP];
        float runs[MOST_LOGITS / RUN], weights[RUN];
        double total;
        int run, id;
    };

    Room& room;
    const float* logits;
    int vocabulary;

    MEMBER float logit(int id) const {
        const float found = id < vocabulary ? logits[id] : __uint_as_float(0xff800000);
        return found > LARGEST_FLOAT ? LARGEST_FLOAT : found;
    }

    MEMBER int run_count() const { return (vocabulary + RUN - 1) / RUN; }

    // The first of the likeliest tokens.
    MEMBER int likeliest() const {
        float peak = logit(vocabulary);
        int id = 0;
#pragma unroll 16
        for (int at = threadIdx.x; at < vocabulary; at += SAMPLE_THREADS) {
            const float other = logit(at);
            if (other > peak) peak = other, id = at;
        }
        static_assert(SAMPLE_THREADS == WARP * WARP, "a lane takes each warp's best");
        const Wide best = best_in_warp(merit(peak, id));
        if (threadIdx.x % WARP == 0) room.bests[threadIdx.x / WARP] = best;
        __syncthreads();
        return ~unsigned(best_in_warp(room.bests[threadIdx.x % WARP]));
    }

    // The sum of every token's `weight(id)`. It keeps each run's, for `at`.
    template <typename Weight>
    MEMBER double weigh(Weight weight) const {
        const int lane = threadIdx.x % RUN_LANES, first_lane = threadIdx.x % WARP - lane;
        for (int first = 0; first < run_count(); first += RUNS_AT_ONCE) {
            const int run = first + threadIdx.x / RUN_LANES;
            float own = 0, sum = 0;
#pragma unroll
            for (int at = 0; at < RUN; at += RUN_LANES) own += weight(run * RUN + at + lane);
#pragma unroll
            for (int i = 0; i < RUN_LANES; i++) sum += from_lane(own, first_lane + i);
            if (lane == 0 && run < run_count()) room.runs[run] = sum;
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            double total = 0;
#pragma unroll 16
            for (int run = 0; run < run_count(); run++) total += room.runs[run];
            room.total = total;
        }
        __syncthreads();
        return room.total;
    }

    // The token that holds `point` when the weights that were last weighed lie end to end, or -1.
    template <typename Weight>
    MEMBER int at(double point, Weight weight) const {
        if (threadIdx.x == 0) room.run = locate(room.runs, run_count(), point);
        __syncthreads();
        const int first = room.run * RUN;
        if (first < 0) return -1;
        if (threadIdx.x < RUN) room.weights[threadIdx.x] = weight(first + threadIdx.x);
        __syncthreads();
        if (threadIdx.x == 0) room.id = first + locate(room.weights, RUN, point);
        __syncthreads();
        return room.id;
    }
};

// A block takes a row.
KERNEL(SAMPLE_THREADS) sample_rows(const float* logits, int vocabulary, const Draw* draws,
                                   Drawn* drawn) {
    Draw draw = draws[blockIdx.x];
    await_last_kernel();
    __shared__ Urn::Room room;
    const Urn urn = {room, logits + Wide(blockIdx.x) * vocabulary, vocabulary};
    int id = urn.likeliest();
    const float peak = urn.logit(id);
    const auto plain = [&](int id) { return weight_at((urn.logit(id) - peak) * LOG2_E); };
    const double whole = urn.weigh(plain);

    if (draw.temperature > 0 && whole > 0) {
        const float scale = fminf(LOG2_E / draw.temperature, LARGEST_FLOAT);
        // What a token must weigh, and the merit that it must pass, to stay in the draw.
        float least = 0;
        Wide bar = 0;
        const auto weight = [&](int id) {
            const float logit = urn.logit(id), weight = weight_at((logit - peak) * scale);
            return weight >= least && merit(logit, id) > bar ? weight : 0;
        };
        double total = draw.temperature == 1 ? whole : urn.weigh(weight);
        const double allowed = draw.top_p * total;
        if (draw.min_p > 0) {
            least = draw.min_p;
            total = urn.weigh(weight);
        }
        // A token that falls outside `top_p` rules out all that are less likely.
        for (int found; (found = urn.at(draw.roll() * total, weight)) >= 0;) {
            bar = merit(urn.logit(found), found);
            if (total <= allowed || (total = urn.weigh(weight)) < allowed) {
                id = found;
                break;
            }
        }
    }
    if (threadIdx.x == 0) drawn[blockIdx.x] = {unsigned(id), urn.logit(id) - peak, whole};
}
