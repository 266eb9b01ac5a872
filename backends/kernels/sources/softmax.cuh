// One warp's attention to the cache, a page at a time, with an online softmax. A "peak" is the
// highest score so far, and a "mass" is the sum of the weights relative to that peak.
//
// Reads and decoding share this arithmetic. A page that lies wholly after a query changes no bit of
// the query's state, so a query's result doesn't depend on which other queries are in its tile.

constexpr int HEAD_CHUNKS = HEAD / 8;
constexpr int KEY_BYTES = PAGE * HEAD * 2, PAGE_BYTES = 2 * KEY_BYTES;

// A softmax's running maximum (its peak) before it has seen any score. It is finite, so that the
// difference of two peaks is never NaN.
constexpr float NO_PEAK = -1e30f;

// Starts to copy one head's keys and values in a page to `stage`. Positions from `filled` on become
// zeros, because the cache may hold NaN there, which a weight of zero would not hide.
template <int THREADS>
INLINE void fetch_page(char* stage, const Bf16* keys, int filled) {
    const int row = threadIdx.x / HEAD_CHUNKS, chunk = threadIdx.x % HEAD_CHUNKS;
    keys += threadIdx.x * 8;
#pragma unroll
    for (int below = 0; below < 2 * PAGE; below += THREADS / HEAD_CHUNKS) {
        copy_start(stage + chunk_at<HEAD_CHUNKS>(row, chunk, below), keys + below * HEAD,
                   below % PAGE < filled - row);
    }
}

// One query's softmax over the segments (runs of pages) that have been merged so far by `fold`.
// Scores are exponents of 2.
struct Total {
    float peak = NO_PEAK, mass = 0;
    // The factors by which the latest `fold` scales the old sums and the new segment's sums.
    float kept, taken;

    MEMBER void fold(float segment_peak, float segment_mass) {
        const float highest = fmaxf(peak, segment_peak);
        kept = power_of_two(peak - highest);
        taken = power_of_two(segment_peak - highest);
        mass = mix(mass, segment_mass);
        peak = highest;
    }

    MEMBER float mix(float sum, float segment_sum) const {
        return fmaf(sum, kept, segment_sum * taken);
    }

    MEMBER unsigned result(float first, float second) const {
        const float share = 1 / mass;
        return pack(first * share, second * share);
    }
};

// One query's softmax over one segment, a fixed range of the KV cache's pages.
struct Partial {
    float peak, mass;
    float2 sums[HEAD / 2];
};

// The softmax of `16 * M` queries within one segment. Each lane works on `2 * M` of them, which it
// numbers with `own`: its query `own` is the warp's query `own * 8 + lane / 4`.
//
// If several `WARPS` have the same queries, each keeps the sums for only some columns of the
// values.
template <int M, int WARPS = 1>
struct Softmax {
    static constexpr int COLUMNS = HEAD / WARPS;

    unsigned queries[M][HEAD / 16][4];
    int positions[2 * M];
    float peaks[2 * M], masses[2 * M];
    float sums[M][COLUMNS / 8][4];
    // The factor by which `rescale` must multiply each query's sums after the latest `weigh`.
    float kept[2 * M];

    MEMBER void load(int own, const Bf16* query, int position) {
        const unsigned* pairs = reinterpret_cast<const unsigned*>(query) + threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < HEAD / 8; i++) {
            queries[own / 2][i / 2][i % 2 * 2 + own % 2] = pairs[i * 4];
        }
        positions[own] = position;
    }

    // One element of query `own`'s weighted sum of the value vectors: the element at index `i / 2 *
    // 8 + lane % 4 * 2 + i % 2`.
    MEMBER float& sum(int own, int i) {
        return sums[own / 2][i / 2][own % 2 * 2 + i % 2];
    }

    MEMBER float mass(int own) const {
        return sum_over<4>(masses[own]);
    }

    MEMBER void restart() {
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            peaks[own] = NO_PEAK;
            masses[own] = 0;
#pragma unroll
            for (int i = 0; i < COLUMNS / 4; i++) sum(own, i) = 0;
        }
    }

    // Attends to the page that starts at position `start`. `MASK` must be set if the page reaches
    // past any query's position.
    template <bool MASK>
    MEMBER void absorb(const char* page, int start, float scale) {
        float scores[M][PAGE / 8][4] = {};
        score(page, scores);
        if (MASK) hide_future(start, scores);
        weigh(scale, scores);
        rescale();
        add_values(page + KEY_BYTES, 0, scores);
    }

    // The remaining members are the steps of `absorb`.
    typedef float Scores[M][PAGE / 8][4];

    template <int N>
    INLINE float& score_of(float (&scores)[M][N][4], int own, int i) {
        return scores[own / 2][i / 2][own % 2 * 2 + i % 2];
    }

    MEMBER void hide_future(int start, Scores& scores) const {
        const float minus_infinity = __uint_as_float(0xff800000);
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            const int last = positions[own] - start - int(threadIdx.x % 4 * 2);
#pragma unroll
            for (int i = 0; i < PAGE / 4; i++) {
                if (i / 2 * 8 + i % 2 > last) score_of(scores, own, i) = minus_infinity;
            }
        }
    }

    // Turns attention scores into softmax weights, relative to the highest score so far.
    MEMBER void weigh(float scale, Scores& scores) {
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
            float peak = score_of(scores, own, 0);
#pragma unroll
            for (int i = 1; i < PAGE / 4; i++) peak = fmaxf(peak, score_of(scores, own, i));
            peak = fmaxf(peak, from_lane_xor(peak, 1));
            peak = fmaxf(peak, from_lane_xor(peak, 2));
            peak = fmaxf(peak * scale, peaks[own]);

            kept[own] = power_of_two(peaks[own] - peak);
            peaks[own] = peak;
            masses[own] *= kept[own];
#pragma unroll
            for (int i = 0; i < PAGE / 4; i++) {
                float& score = score_of(scores, own, i);
                score = power_of_two(fmaf(score, scale, -peak));
                masses[own] += score;
            }
        }
    }

    MEMBER void rescale() {
#pragma unroll
        for (int own = 0; own < 2 * M; own++) {
#pragma unroll
            for (int i = 0; i < COLUMNS / 4; i++) sum(own, i) *= kept[own];
        }
    }

    // Rounds the weights of positions `16 * k` to `16 * k + 15` to bf16, as a tensor core's input.
    INLINE void round_weights(unsigned (&to)[4], const float (&weights)[PAGE / 8][4], int k) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const auto& four = weights[2 * k + i / 2];
            to[i] = pack(four[i % 2 * 2], four[i % 2 * 2 + 1]);
        }
    }

    // `score` scores the first `8 * N` of `keys`. `add_values` adds the weighted `values`, from
    // column `8 * first_chunk` on.
#if PORTABLE
    // Each query, and later its weights, is spread over four neighbouring lanes. This reads a pair
    // of numbers from one of those four.
    INLINE unsigned from_neighbour(unsigned pair, int neighbour) {
        return from_lane(pair, threadIdx.x % WARP / 4 * 4 + neighbour);
    }

    INLINE unsigned pair_at(const char* tile, int row, int below, int chunk, int pair) {
        const char* start = tile + chunk_at<HEAD_CHUNKS>(row, chunk, below);
        return reinterpret_cast<const unsigned*>(start)[pair];
    }

    INLINE void add_pair(float& sum, unsigned pair, float first, float second) {
        sum = fmaf(second_of(pair), second, fmaf(first_of(pair), first, sum));
    }

    template <int N>
    MEMBER void score(const char* keys, float (&scores)[M][N][4]) const {
#pragma unroll 1
        for (int peer = 0; peer < 4; peer++) {
#pragma unroll
            for (int chunk = 0; chunk < HEAD_CHUNKS; chunk++) {
                unsigned shown[2 * M];
#pragma unroll
                for (int own = 0; own < 2 * M; own++) {
                    const unsigned pair = queries[own / 2][chunk / 2][chunk % 2 * 2 + own % 2];
                    shown[own] = from_neighbour(pair, peer);
                }
#pragma unroll
                for (int i = 0; i < 2 * N; i++) {
                    const int row = threadIdx.x % 4 * 2, below = i / 2 * 8 + i % 2;
                    const unsigned key = pair_at(keys, row, below, chunk, peer);
#pragma unroll
                    for (int own = 0; own < 2 * M; own++) {
                        float& score = score_of(scores, own, i);
                        add_pair(score, shown[own], first_of(key), second_of(key));
                    }
                }
            }
        }
    }

    MEMBER void add_values(const char* values, int first_chunk, Scores& weights) {
#pragma unroll 1
        for (int peer = 0; peer < 4; peer++) {
#pragma unroll
            for (int i = 0; i < PAGE / 4; i += 2) {
                unsigned shown[2 * M];
#pragma unroll
                for (int own = 0; own < 2 * M; own++) {
                    const float a = score_of(weights, own, i), b = score_of(weights, own, i + 1);
                    shown[own] = from_neighbour(pack(a, b), peer);
                }
#pragma unroll
                for (int chunk = 0; chunk < COLUMNS / 8; chunk++) {
                    const int at = first_chunk + chunk;
                    const unsigned a = pair_at(values, 2 * peer, i * 4, at, threadIdx.x % 4);
                    const unsigned b = pair_at(values, 2 * peer, i * 4 + 1, at, threadIdx.x % 4);
#pragma unroll
                    for (int own = 0; own < 2 * M; own++) {
                        add_pair(sum(own, 2 * chunk), shown[own], first_of(a), first_of(b));
                        add_pair(sum(own, 2 * chunk + 1), shown[own], second_of(a), second_of(b));
                    }
                }
            }
        }
    }
#else
    template <int N>
    MEMBER void score(const char* keys, float (&scores)[M][N][4]) const {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) {
#pragma unroll
            for (int n = 0; n < N / 2; n++) {
                unsigned b[4];
                const int row = lane / 16 * 8 + lane % 8;
                load_matrices(b, keys + chunk_at<HEAD_CHUNKS>(row, 2 * k + lane / 8 % 2, n * 16));
#pragma unroll
                for (int m = 0; m < M; m++) {
                    multiply(scores[m][2 * n], queries[m][k], b[0], b[1]);
                    multiply(scores[m][2 * n + 1], queries[m][k], b[2], b[3]);
                }
            }
        }
    }

    MEMBER void add_values(const char* values, int first_chunk, const Scores& weights) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < PAGE / 16; k++) {
            unsigned a[M][4], b[4];
#pragma unroll
            for (int m = 0; m < M; m++) round_weights(a[m], weights[m], k);
#pragma unroll
            for (int n = 0; n < COLUMNS / 16; n++) {
                const int chunk = first_chunk + 2 * n + lane / 16;
                load_transposed(b, values + chunk_at<HEAD_CHUNKS>(lane % 16, chunk, k * 16));
#pragma unroll
                for (int m = 0; m < M; m++) {
                    multiply(sums[m][2 * n], a[m], b[0], b[1]);
                    multiply(sums[m][2 * n + 1], a[m], b[2], b[3]);
                }
            }
        }
    }
#endif
};
