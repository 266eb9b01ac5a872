// The operations that take one row to a block: embedding, norms, biases and rope.

// Visits a row of `stride` numbers four at a time.
#define EACH_FOUR(at, stride) for (int at = threadIdx.x * 4; at < (stride); at += ROW_THREADS * 4)

KERNEL(ROW_THREADS) embed(const unsigned* ids, const Bf16* table, float scale, float* out,
                          int stride) {
    await_last_kernel();
    const Bf16* row = table + Wide(ids[blockIdx.x]) * stride;
    out += Wide(blockIdx.x) * stride;
    EACH_FOUR(at, stride) store_four(out + at, add_scaled(scale, load_four(row + at), {}));
}

// The slot that holds the `bytes` is pinned host memory, which is refilled between launches.
KERNEL(ROW_THREADS) centre_pixels(const volatile unsigned char* bytes, Bf16* out, int width,
                                  int stride) {
    await_last_kernel();
    bytes += Wide(blockIdx.x) * width;
    out += Wide(blockIdx.x) * stride;
    for (int at = threadIdx.x; at < stride; at += ROW_THREADS) {
        out[at] = at < width ? Bf16(pack(bytes[at] - 127.5f, 0)) : Bf16(0);
    }
}

// The sum over a block's threads. Between two calls there must be a barrier.
INLINE float sum_over_row(float value) {
    __shared__ float sums[ROW_THREADS / WARP];
    value = sum_over<WARP>(value);
    if (threadIdx.x % WARP == 0) sums[threadIdx.x / WARP] = value;
    __syncthreads();
    value = 0;
    for (const float sum : sums) value += sum;
    return value;
}

INLINE void norm_row(const float* x, const float* gains, float epsilon, Bf16* out, int width,
                     int stride) {
    float squares = 0;
    EACH_FOUR(at, stride) {
        const float4 v = load_four(x + at);
        squares = add_dot(v, v, squares);
    }
    const float scale = rsqrtf(sum_over_row(squares) / width + epsilon);
    EACH_FOUR(at, stride) {
        const float4 v = add_scaled(scale, load_four(x + at), {});
        store_four(out + at, times(v, load_four(gains + at)));
    }
}

KERNEL(ROW_THREADS) norm_rows(const float* x, const float* gains, float epsilon, Bf16* out,
                              int width, int stride) {
    if (blockIdx.x + threadIdx.x == 0) prefetch(gains, stride * 4);
    await_last_kernel();
    const Wide row = Wide(blockIdx.x) * stride;
    norm_row(x + row, gains, epsilon, out + row, width, stride);
}

// Norms the last row of each span that has an output.
KERNEL(ROW_THREADS) norm_outputs(const Span* table, const float* x, const float* gains,
                                 float epsilon, Bf16* out, int width, int stride) {
    await_last_kernel();
    const Span span = table[blockIdx.x];
    if (span.output == NO_OUTPUT) return;
    const Wide last = span.first_row + span.rows - 1;
    norm_row(x + last * stride, gains, epsilon, out + Wide(span.output) * stride, width, stride);
}

// The mean is taken off before the squares are summed, or a large one would swallow the variance.
KERNEL(ROW_THREADS) layer_norm(const float* x, const float* gains, const float* bias, float epsilon,
                               Bf16* out, int width, int stride) {
    await_last_kernel();
    x += Wide(blockIdx.x) * stride;
    out += Wide(blockIdx.x) * stride;
    float sum = 0, squares = 0;
    EACH_FOUR(at, stride) sum = add_dot(load_four(x + at), {1, 1, 1, 1}, sum);
    const float mean = sum_over_row(sum) / width;
    __syncthreads();

    const auto centred = [=](int at) -> float4 {
        const auto one = [=](float number, int i) { return at + i < width ? number - mean : 0; };
        const float4 v = load_four(x + at);
        return {one(v.x, 0), one(v.y, 1), one(v.z, 2), one(v.w, 3)};
    };
    EACH_FOUR(at, stride) squares = add_dot(centred(at), centred(at), squares);
    const float scale = rsqrtf(sum_over_row(squares) / width + epsilon);
    EACH_FOUR(at, stride) {
        const float4 gained = times(centred(at), load_four(gains + at));
        store_four(out + at, add_scaled(scale, gained, load_four(bias + at)));
    }
}

// Norms each query head and each key head in place. A warp takes a head.
KERNEL(ROW_THREADS) norm_heads(Bf16* qkv, const float* query_gains, const float* key_gains,
                               float epsilon, int query_heads, int kv_heads) {
    await_last_kernel();
    qkv += Wide(blockIdx.x) * (query_heads + 2 * kv_heads) * HEAD;
    const int first = threadIdx.x % WARP * 4;
    for (int head = threadIdx.x / WARP; head < query_heads + kv_heads; head += ROW_THREADS / WARP) {
        static_assert(HEAD <= 4 * WARP, "a lane takes at most four numbers");
        Bf16* place = qkv + head * HEAD + first;
        const float4 v = first < HEAD ? load_four(place) : float4{0, 0, 0, 0};
        const float scale = rsqrtf(sum_over<WARP>(add_dot(v, v, 0)) / HEAD + epsilon);
        if (first < HEAD) {
            const float* gains = head < query_heads ? query_gains : key_gains;
            store_four(place, times(add_scaled(scale, v, {}), load_four(gains + first)));
        }
    }
}

INLINE float gelu(float x) {
    return 0.5f * x * (1 + tanhf(0.7978845608f * fmaf(0.044715f * x * x, x, x)));
}

KERNEL(ROW_THREADS) bias_operand(Bf16* x, const float* bias, int with_gelu, int stride) {
    await_last_kernel();
    x += Wide(blockIdx.x) * stride;
    EACH_FOUR(at, stride) {
        float4 v = add_scaled(1, load_four(bias + at), load_four(x + at));
        if (with_gelu) v = float4{gelu(v.x), gelu(v.y), gelu(v.z), gelu(v.w)};
        store_four(x + at, v);
    }
}

KERNEL(ROW_THREADS) bias_hidden(float* x, const float* bias, int stride) {
    await_last_kernel();
    x += Wide(blockIdx.x) * stride;
    EACH_FOUR(at, stride) {
        store_four(x + at, add_scaled(1, load_four(bias + at), load_four(x + at)));
    }
}

KERNEL(ROW_THREADS) rope_and_cache(const Span* table, int spans, Bf16* qkv,
                                   const float* frequencies, Bf16* cache, int query_heads,
                                   int kv_heads) {
    constexpr int HALF = HEAD / 2;
    const int row = blockIdx.x;
    const Span span = table[find_span(table, spans, row, [](int, Span s) { return s.first_row; })];
    const int position = span.position + row - span.first_row;
    const int page = pages_of(table, span)[position / PAGE];

    __shared__ float sines[HALF], cosines[HALF];
    if (threadIdx.x < HALF) {
        sincosf(position * frequencies[threadIdx.x], &sines[threadIdx.x], &cosines[threadIdx.x]);
    }
    __syncthreads();
    await_last_kernel();

    const int heads = query_heads + 2 * kv_heads;
    EACH_FOUR(at, heads * HALF) {
        const int head = at / HALF, i = at % HALF;
        Bf16* place = qkv + (Wide(row) * heads + head) * HEAD;
        float4 a = load_four(place + i), b = load_four(place + HALF + i);
        const bool value = head >= query_heads + kv_heads;
        if (!value) {
            const auto turn = [&](float& x, float& y, int pair) {
                const float turned = fmaf(x, cosines[pair], -y * sines[pair]);
                y = fmaf(y, cosines[pair], x * sines[pair]);
                x = turned;
            };
            turn(a.x, b.x, i);
            turn(a.y, b.y, i + 1);
            turn(a.z, b.z, i + 2);
            turn(a.w, b.w, i + 3);
        }
        if (head >= query_heads) {
            place = cache + keys_at(page, (head - query_heads) % kv_heads, kv_heads) +
                    (value * PAGE + position % PAGE) * HEAD;
        }
        store_four(place + i, a);
        store_four(place + HALF + i, b);
    }
}

// Adds each row's experts' results to its hidden state, best expert first.
// A route's results are in the row of its own number, unless there are `places`.
KERNEL(ROW_THREADS) combine(const Bf16* results, const int* places, const float* weights,
                            int per_row, float scale, float* sum, int stride) {
    await_last_kernel();
    const Wide first = Wide(blockIdx.x) * per_row;
    sum += Wide(blockIdx.x) * stride;
    EACH_FOUR(at, stride) {
        float4 mixed = {};
#pragma unroll 8
        for (int choice = 0; choice < per_row; choice++) {
            const Wide route = first + choice, place = places ? places[route] : route;
            mixed = add_scaled(weights[route], load_four(results + place * stride + at), mixed);
        }
        store_four(sum + at, add_scaled(scale, mixed, load_four(sum + at)));
    }
}
