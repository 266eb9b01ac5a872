// The kernels for residual streams. A row holds `streams` of them side by side, each `width`
// numbers wide, which is a multiple of four. A model-wide row has the one stream's width.

// The padded width of a row of `width` numbers.
INLINE int padded(int width) {
    return (width + STEP - 1) / STEP * STEP;
}

struct SpreadArgs {
    const float* x;
    float* out;
    int streams, width;
};

KERNEL(spread_streams, SpreadArgs, ROW_THREADS) {
    const int all = p.streams * p.width;
    const Four own = Four::find(padded(all));
    await_previous_kernel();
    if (own.at >= padded(all)) return;
    const float* x = p.x + own.row * padded(p.width) + own.at % p.width;
    store_four(p.out + own.row * padded(all) + own.at, own.at < all ? load_four(x) : float4{});
}

struct MixStreamsArgs {
    const Bf16* x;
    const Bf16* gates;
    Bf16* out;
    float* cleared;
    int streams, width;
};

KERNEL(mix_streams, MixStreamsArgs, ROW_THREADS) {
    const Four own = Four::find(padded(p.width));
    await_previous_kernel();
    if (own.at >= padded(p.width)) return;
    const Wide first = own.row * padded(p.streams * p.width) + own.at;
    float4 sum = {};
#pragma unroll 4
    for (int stream = 0; stream < (own.at < p.width ? p.streams : 0); stream++) {
        const float4 x = load_four(p.x + first + stream * p.width);
        const float4 by = load_four(p.gates + first + stream * p.width);
        sum = float4{fmaf(sigmoid(by.x), x.x, sum.x), fmaf(sigmoid(by.y), x.y, sum.y),
                     fmaf(sigmoid(by.z), x.z, sum.z), fmaf(sigmoid(by.w), x.w, sum.w)};
    }
    const Wide at = own.row * padded(p.width) + own.at;
    store_four(p.out + at, add_scaled(1.0f / p.streams, sum, {}));
    store_four(p.cleared + at, float4{});
}

// The one stream of one row that this block takes.
struct Stream {
    int streams, width;
    Wide row = blockIdx.x / streams;
    int number = blockIdx.x % streams;

    // The offset of the stream in its row, and in a buffer of streams.
    MEMBER int column() const { return number * width; }

    MEMBER Wide start() const { return row * padded(streams * width) + column(); }

    // Calls `use(at, load(at))` for every fourth number of the stream. Several loads come before
    // their uses, so that they wait for memory together.
    template <typename Load, typename Use>
    MEMBER void each(Load load, Use use) const {
        constexpr int BATCH = 3, APART = 4 * ROW_THREADS;
        for (int first = threadIdx.x * 4; first < width; first += BATCH * APART) {
            decltype(load(0)) loaded[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (first + i * APART < width) loaded[i] = load(first + i * APART);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (first + i * APART < width) use(first + i * APART, loaded[i]);
            }
        }
    }

    // The factor that norms a stream, given each thread's sum of `squares`. There must be a barrier
    // between two calls.
    MEMBER float norm_scale(float squares, float epsilon) const {
        return rsqrtf(sum_over_row(squares) / width + epsilon);
    }

    // Zeroes the padding of this row of `out`, if the stream is the last.
    MEMBER void pad(Bf16* out) const {
        const int at = width + threadIdx.x * 4;
        if (number < streams - 1 || column() + at >= padded(streams * width)) return;
        store_four(out + start() + at, float4{});
    }
};

// Two loads that one use needs.
struct Fours {
    float4 a, b;
};

struct InjectAndNormArgs {
    float* sum;
    int streams, width;
    // What to inject, or null to only norm. `gates` points at the first row's first gate.
    const float* x;
    const Bf16* gates;
    int gates_stride;
    // The norm's gains, or null to only inject.
    const float* gains;
    float epsilon;
    Bf16* out;
};

// Injects a block's output into the streams, or norms them, or does one and then the other, which
// gives the same bits and saves a pass over the streams.
KERNEL(inject_and_norm, InjectAndNormArgs, ROW_THREADS) {
    const Stream stream = {p.streams, p.width};
    if (p.gains && stream.row + threadIdx.x == 0) prefetch(p.gains + stream.column(), p.width * 4);
    await_previous_kernel();
    float* sum = p.sum + stream.start();
    float squares = 0;
    if (p.x) {
        const float* x = p.x + stream.row * padded(p.width);
        const Bf16 by = p.gates[stream.row * p.gates_stride + stream.number];
        stream.each([&](int at) { return Fours{load_four(x + at), load_four(sum + at)}; },
                    [&](int at, Fours it) {
                        const float share = 2 * sigmoid(first_of(by) / p.streams);
                        const float4 v = add_scaled(share, it.a, it.b);
                        squares = add_dot(v, v, squares);
                        store_four(sum + at, v);
                    });
    } else {
        stream.each([&](int at) { return load_four(sum + at); },
                    [&](int, float4 v) { squares = add_dot(v, v, squares); });
    }
    if (!p.gains) return;
    const float scale = stream.norm_scale(squares, p.epsilon);
    const float* gains = p.gains + stream.column();
    stream.each([&](int at) { return Fours{load_four(sum + at), load_four(gains + at)}; },
                [&](int at, Fours it) {
                    const float4 normed = times(add_scaled(scale, it.a, {}), it.b);
                    store_four(p.out + stream.start() + at, normed);
                });
    stream.pad(p.out);
}

struct GateNgramsArgs {
    const Bf16* keys_and_value;
    const float* key_gains;
    const float* query_gains;
    const float* out_gains;
    float epsilon;
    float* sum;
    Bf16* out;
    int streams, width;
};

KERNEL(gate_ngrams, GateNgramsArgs, ROW_THREADS) {
    const Stream stream = {p.streams, p.width};
    await_previous_kernel();
    const Bf16* row = p.keys_and_value + stream.row * padded((p.streams + 1) * p.width);
    const Bf16* value = row + p.streams * p.width;
    float* sum = p.sum + stream.start();

    // The norms' factors are the same along a stream, so they are applied to the finished sums.
    float key_squares = 0, query_squares = 0, value_squares = 0, dot = 0;
    EACH_FOUR(at, p.width) {
        const int column = stream.column() + at;
        const float4 key = load_four(row + column), query = load_four(sum + at);
        key_squares = add_dot(key, key, key_squares);
        query_squares = add_dot(query, query, query_squares);
        value_squares = add_dot(load_four(value + at), load_four(value + at), value_squares);
        dot = add_dot(times(key, load_four(p.key_gains + column)),
                      times(query, load_four(p.query_gains + column)), dot);
    }
    float score = sum_over_row(dot) * rsqrtf(float(p.width));
    __syncthreads();
    score *= stream.norm_scale(key_squares, p.epsilon);
    __syncthreads();
    score *= stream.norm_scale(query_squares, p.epsilon);
    __syncthreads();
    const float size = fmaxf(fmaxf(score, -score), 1e-6f), root = size * rsqrtf(size);
    // A score of zero has no sign, and NaN stays NaN.
    const float share = sigmoid(score > 0 ? root : score < 0 ? -root : score);
    const float scale = share * stream.norm_scale(share * share * value_squares, p.epsilon);

    EACH_FOUR(at, p.width) {
        const float4 v = load_four(value + at);
        const float4 gains = load_four(p.out_gains + stream.column() + at);
        store_four(sum + at, add_scaled(share, v, load_four(sum + at)));
        store_four(p.out + stream.start() + at, times(add_scaled(scale, v, {}), gains));
    }
    stream.pad(p.out);
}
