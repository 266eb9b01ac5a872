// Ranks a row's tokens, weighs them, and draws one at random.
//
// A request's tokens and log-probabilities must not depend on whether the host or the GPU samples
// them. So this file repeats the arithmetic of the host's `sampler/logits.rs` and `sampler/urn.rs`,
// operation for operation.

// The random stream and the filters with which a token is drawn.
struct Draw {
    Wide rng_state;
    float temperature;
    int top_k;
    float top_p, min_p;

    // The next number in [0, 1) of the request's random stream (SplitMix64).
    MEMBER double uniform() {
        Wide bits = rng_state += 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
        return double((bits ^ bits >> 31) >> 11) / double(Wide(1) << 53);
    }
};

// A token's weight is its unnormalised probability. Weights are summed in runs of `RUN`, each run
// in `RUN_LANES` lanes. The runs' sums are then added in `double`.
constexpr int RUN = 256, RUN_LANES = 16, RUNS_AT_ONCE = SAMPLE_THREADS / RUN_LANES;
constexpr float LOG2_E = 1.44269504088896341f, LARGEST_FLOAT = 3.40282346638528860e38f;
constexpr unsigned NEGATIVE_INFINITY_BITS = 0xff800000;

// 2 to the `power`, which is at most 0. NaN gives 0.
INLINE float weight_at(float power) {
    constexpr float ROUND = 1.5f * (1 << 23);
    const float rounded = power + ROUND, x = power - (rounded - ROUND);
    const float tail = 0.05550411f + x * (0.009618129f + x * 0.0013333558f);
    const float fraction = 1 + x * (0.693147180559945309f + x * (0.2402265f + x * tail));
    const unsigned bits = __float_as_uint(fraction) + (__float_as_uint(rounded) << 23);
    return power >= -125 ? __uint_as_float(bits) : 0;
}

// Lays `count` weights end to end, returns the index of the one that holds `point`, and sets
// `point` to its offset within that weight. If rounding puts the point past the end, the result is
// the last positive weight, or -1 if there is none.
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

// The tokens that a draw chooses among: their logits, and the block's shared scratch memory. Unless
// a method says otherwise, the whole block must call it.
struct Candidates {
    struct Scratch {
        Wide bests[WARP];
        float runs[MOST_LOGITS / RUN], weights[RUN], top_logits[MOST_TOP_K];
        double total;
        int run, id, top_ids[MOST_TOP_K];
    };

    Scratch& scratch;
    const float* logits;
    int vocabulary;

    MEMBER float logit(int id) const {
        const float found = id < vocabulary ? logits[id] : __uint_as_float(NEGATIVE_INFINITY_BITS);
        return found > LARGEST_FLOAT ? LARGEST_FLOAT : found;
    }

    MEMBER int run_count() const { return (vocabulary + RUN - 1) / RUN; }

    // The highest sort key below `limit` among every `stride`th token from `first` on, or 0 if
    // there is none. NaN and -∞ never count. A thread may call this alone.
    MEMBER Wide best_under(Wide limit, int first, int stride) const {
        Wide best = 0;
#pragma unroll 16
        for (int id = first; id < vocabulary; id += stride) {
            const Wide other = logit(id) >= -LARGEST_FLOAT ? sort_key(logit(id), id) : 0;
            if (other > best && other < limit) best = other;
        }
        return best;
    }

    // The same with no limit, for this thread's share of all the tokens. Comparing the logits
    // themselves is several times as quick.
    MEMBER Wide own_best() const {
        float best = __uint_as_float(NEGATIVE_INFINITY_BITS);
        int found = -1;
#pragma unroll 16
        for (int id = threadIdx.x; id < vocabulary; id += SAMPLE_THREADS) {
            const float other = logit(id);
            if (other > best) best = other, found = id;
        }
        return found < 0 ? 0 : sort_key(best, found);
    }

    MEMBER Wide best_in_block(Wide own) const {
        static_assert(SAMPLE_THREADS == WARP * WARP, "a lane takes each warp's best");
        Wide best = best_in_warp(own);
        if (threadIdx.x % WARP == 0) scratch.bests[threadIdx.x / WARP] = best;
        __syncthreads();
        best = best_in_warp(scratch.bests[threadIdx.x % WARP]);
        __syncthreads();
        return best;
    }

    // Puts up to `count` of the likeliest tokens, in order, in the scratch memory's `top_ids` and
    // `top_logits`. Returns how many it found.
    MEMBER int rank(int count) const {
        Wide own = own_best();
        int found = 0;
        for (Wide best; found < count && (best = best_in_block(own)) != 0; found++) {
            // The thread whose token was just ranked needs a new candidate: its next best token.
            // Its whole warp helps to search for it.
            const int id = ~unsigned(best), owner = id % SAMPLE_THREADS;
            if (owner / WARP != threadIdx.x / WARP) continue;
            const int first = owner + threadIdx.x % WARP * SAMPLE_THREADS;
            const Wide next = best_in_warp(best_under(best, first, WARP * SAMPLE_THREADS));
            if (threadIdx.x != owner) continue;
            own = next;
            scratch.top_ids[found] = id;
            scratch.top_logits[found] = logit(id);
        }
        __syncthreads();
        return found;
    }

    // Returns the sum of every token's `weight(id)`. It also keeps the sum of each run of `RUN`
    // tokens, for the method `at`.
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
            if (lane == 0 && run < run_count()) scratch.runs[run] = sum;
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            double total = 0;
#pragma unroll 16
            for (int run = 0; run < run_count(); run++) total += scratch.runs[run];
            scratch.total = total;
        }
        __syncthreads();
        return scratch.total;
    }

    // Lays the tokens' weights from the latest call of `weigh` end to end, and returns the token
    // whose interval contains `point`, or -1 if there is none.
    template <typename Weight>
    MEMBER int at(double point, Weight weight) const {
        if (threadIdx.x == 0) scratch.run = locate(scratch.runs, run_count(), point);
        __syncthreads();
        const int first = scratch.run * RUN;
        if (first < 0) return -1;
        if (threadIdx.x < RUN) scratch.weights[threadIdx.x] = weight(first + threadIdx.x);
        __syncthreads();
        if (threadIdx.x == 0) scratch.id = first + locate(scratch.weights, RUN, point);
        __syncthreads();
        return scratch.id;
    }

    // Draws a token under the temperature, `top_p` and `min_p`. Returns -1 if none has any weight.
    // `is_weighed` says that the latest call of `weigh` already gave the weights at that temperature.
    MEMBER int draw(Draw draw, float peak, bool is_weighed) const {
        const float scale = fminf(LOG2_E / draw.temperature, LARGEST_FLOAT);
        // To stay in the draw, a token must weigh at least `least`, and have a sort key above
        // `bar`.
        float least = 0;
        Wide bar = 0;
        const auto weight = [&](int id) {
            const float weight = weight_at((logit(id) - peak) * scale);
            return weight >= least && sort_key(logit(id), id) > bar ? weight : 0;
        };
        double total = is_weighed ? scratch.total : weigh(weight);
        const double allowed = draw.top_p * total;
        if (draw.min_p > 0) {
            least = draw.min_p;
            total = weigh(weight);
        }
        // Rejection sampling: a drawn token that is outside `top_p` rules out itself and every less
        // likely token, and the draw is repeated.
        while (true) {
            const int id = at(draw.uniform() * total, weight);
            if (id < 0 || total <= allowed) return id;
            bar = sort_key(logit(id), id);
            total = weigh(weight);
            if (total < allowed) return id;
        }
    }
};
