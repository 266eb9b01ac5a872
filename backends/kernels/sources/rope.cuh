// Norms and rotates a head, which a warp holds in its registers. The attention heads and the
// indexer's heads share this.

// One lane's share of a head of up to `SIZE` numbers: four numbers of every 128.
template <int SIZE>
struct HeadShare {
    static constexpr int FOURS = (SIZE + 4 * WARP - 1) / (4 * WARP);

    float4 fours[FOURS];

    // The index in the head of the first of `fours[i]`.
    INLINE int at(int i) { return (i * WARP + threadIdx.x % WARP) * 4; }

    // Numbers from `size` on are zeros.
    template <typename Number>
    INLINE HeadShare load(const Number* head, int size = SIZE) {
        HeadShare share;
#pragma unroll
        for (int i = 0; i < FOURS; i++) {
            share.fours[i] = at(i) < size ? load_four(head + at(i)) : float4{0, 0, 0, 0};
        }
        return share;
    }

    template <typename Number>
    MEMBER void store(Number* head, int size = SIZE) const {
#pragma unroll
        for (int i = 0; i < FOURS; i++) {
            if (at(i) < size) store_four(head + at(i), fours[i]);
        }
    }

    // The whole warp must call this.
    MEMBER void norm(const HeadShare& gains, float epsilon, int size = SIZE) {
        float squares = 0;
#pragma unroll
        for (int i = 0; i < FOURS; i++) squares = add_dot(fours[i], fours[i], squares);
        const float scale = rsqrtf(sum_over<WARP>(squares) / size + epsilon);
#pragma unroll
        for (int i = 0; i < FOURS; i++) {
            fours[i] = times(add_scaled(scale, fours[i], {}), gains.fours[i]);
        }
    }
};

// The sine and cosine by which each pair of a head's numbers turns. It lies in shared memory.
template <int SIZE>
struct Rotation {
    float sines[SIZE / 2], cosines[SIZE / 2];

    // `coordinate(axis)` gives the row's time, height or width. `height` and `width` are the masks
    // of `laneway_device::Axes`. A barrier must follow.
    template <typename Coordinate>
    MEMBER void fill(const float* frequencies, int pairs, Wide height, Wide width,
                     Coordinate coordinate) {
        const unsigned pair = threadIdx.x;
        if (pair >= pairs) return;
        const int axis = width >> pair % 64 & 1 ? 2 : height >> pair % 64 & 1;
        sincosf(float(coordinate(axis)) * frequencies[pair], &sines[pair], &cosines[pair]);
    }

    // One number of a rotated pair, given the `other`. `first` says whether it is the earlier one.
    INLINE float turned(float own, float other, float sine, float cosine, bool first) {
        return fmaf(own, cosine, (first ? -other : other) * sine);
    }

    // The same for four pairs from `pair` on, which is a multiple of four.
    MEMBER float4 turn_four(float4 own, float4 others, int pair, bool first) const {
        const float4 s = load_four(sines + pair), c = load_four(cosines + pair);
        return {turned(own.x, others.x, s.x, c.x, first), turned(own.y, others.y, s.y, c.y, first),
                turned(own.z, others.z, s.z, c.z, first), turned(own.w, others.w, s.w, c.w, first)};
    }

    INLINE float widened(Bf16 number) { return first_of(number); }

    INLINE float widened(float number) { return number; }

    // This lane's share of the rotated `head`, which is in shared memory.
    template <typename Number>
    MEMBER HeadShare<SIZE> turn(const Number* head, int pairs, int size = SIZE) const {
        const auto one = [&](float& number, int at) {
            if (at >= 2 * pairs) return;
            const bool first = at < pairs;
            const int pair = first ? at : at - pairs;
            const float other = widened(head[first ? at + pairs : pair]);
            number = turned(number, other, sines[pair], cosines[pair], first);
        };
        auto share = HeadShare<SIZE>::load(head, size);
#pragma unroll
        for (int i = 0; i < share.FOURS; i++) {
            float4& four = share.fours[i];
            const int at = share.at(i);
            if (pairs % 4 != 0) {
                one(four.x, at), one(four.y, at + 1), one(four.z, at + 2), one(four.w, at + 3);
            } else if (at < 2 * pairs) {
                const bool first = at < pairs;
                const float4 others = load_four(head + (first ? at + pairs : at - pairs));
                four = turn_four(four, others, first ? at : at - pairs, first);
            }
        }
        return share;
    }
};
