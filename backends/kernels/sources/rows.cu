// The kernels in which a block takes one row: embedding, norms, biases, and adding up the
// experts' results. `stride` is always the padded width of a row.

// Visits a row of `stride` numbers four at a time.
#define EACH_FOUR(at, stride) for (int at = threadIdx.x * 4; at < (stride); at += ROW_THREADS * 4)

struct EmbedArgs {
    const unsigned* ids;
    // The table's rows from id `first` on. Those before it are quantised, and have their own kernel.
    const Bf16* table;
    unsigned first;
    float scale;
    float* out;
    int stride;
};

KERNEL(embed, EmbedArgs, ROW_THREADS) {
    await_previous_kernel();
    const unsigned id = p.ids[blockIdx.x];
    if (id < p.first) return;
    const Bf16* row = p.table + Wide(id - p.first) * p.stride;
    p.out += Wide(blockIdx.x) * p.stride;
    EACH_FOUR(at, p.stride) store_four(p.out + at, add_scaled(p.scale, load_four(row + at), {}));
}

struct CentrePixelsArgs {
    const volatile unsigned char* bytes;
    Bf16* out;
    int width, stride;
};

// Turns pixels into operands. `bytes` is volatile because it is a ring slot in pinned host memory,
// which the host refills between launches.
KERNEL(centre_pixels, CentrePixelsArgs, ROW_THREADS) {
    await_previous_kernel();
    p.bytes += Wide(blockIdx.x) * p.width;
    p.out += Wide(blockIdx.x) * p.stride;
    for (int at = threadIdx.x; at < p.stride; at += ROW_THREADS) {
        p.out[at] = at < p.width ? Bf16(pack(p.bytes[at] - 127.5f, 0)) : Bf16(0);
    }
}

// The sum of `value` over the block's threads. There must be a barrier between two calls.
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

struct NormRowsArgs {
    const float* x;
    const float* gains;
    float epsilon;
    Bf16* out;
    int width, stride;
};

KERNEL(norm_rows, NormRowsArgs, ROW_THREADS) {
    if (blockIdx.x + threadIdx.x == 0) prefetch(p.gains, p.stride * 4);
    await_previous_kernel();
    const Wide row = Wide(blockIdx.x) * p.stride;
    norm_row(p.x + row, p.gains, p.epsilon, p.out + row, p.width, p.stride);
}

struct NormOutputsArgs {
    const Span* table;
    const float* x;
    const float* gains;
    float epsilon;
    Bf16* out;
    int width, stride;
};

// Norms the last row of each span that has an output.
KERNEL(norm_outputs, NormOutputsArgs, ROW_THREADS) {
    await_previous_kernel();
    const Span span = p.table[blockIdx.x];
    if (span.output == NO_OUTPUT) return;
    const Wide last = span.first_row + span.rows - 1;
    Bf16* out = p.out + Wide(span.output) * p.stride;
    norm_row(p.x + last * p.stride, p.gains, p.epsilon, out, p.width, p.stride);
}

struct LayerNormArgs {
    const float* x;
    const float* gains;
    const float* bias;
    float epsilon;
    Bf16* out;
    int width, stride;
};

// The mean is subtracted before the squares are summed. Otherwise a large mean would round the
// variance away.
KERNEL(layer_norm, LayerNormArgs, ROW_THREADS) {
    await_previous_kernel();
    p.x += Wide(blockIdx.x) * p.stride;
    p.out += Wide(blockIdx.x) * p.stride;
    float sum = 0, squares = 0;
    EACH_FOUR(at, p.stride) sum = add_dot(load_four(p.x + at), {1, 1, 1, 1}, sum);
    const float mean = sum_over_row(sum) / p.width;
    __syncthreads();

    const auto centred = [=](int at) -> float4 {
        const auto one = [=](float number, int i) { return at + i < p.width ? number - mean : 0; };
        const float4 v = load_four(p.x + at);
        return {one(v.x, 0), one(v.y, 1), one(v.z, 2), one(v.w, 3)};
    };
    EACH_FOUR(at, p.stride) squares = add_dot(centred(at), centred(at), squares);
    const float scale = rsqrtf(sum_over_row(squares) / p.width + p.epsilon);
    EACH_FOUR(at, p.stride) {
        const float4 gained = times(centred(at), load_four(p.gains + at));
        store_four(p.out + at, add_scaled(scale, gained, load_four(p.bias + at)));
    }
}

INLINE float gelu(float x) {
    return 0.5f * x * (1 + tanhf(0.7978845608f * fmaf(0.044715f * x * x, x, x)));
}

struct BiasOperandArgs {
    Bf16* x;
    const float* bias;
    int with_gelu, stride;
};

KERNEL(bias_operand, BiasOperandArgs, ROW_THREADS) {
    await_previous_kernel();
    p.x += Wide(blockIdx.x) * p.stride;
    EACH_FOUR(at, p.stride) {
        float4 v = add_scaled(1, load_four(p.bias + at), load_four(p.x + at));
        if (p.with_gelu) v = float4{gelu(v.x), gelu(v.y), gelu(v.z), gelu(v.w)};
        store_four(p.x + at, v);
    }
}

struct BiasHiddenArgs {
    float* x;
    const float* bias;
    int stride;
};

KERNEL(bias_hidden, BiasHiddenArgs, ROW_THREADS) {
    await_previous_kernel();
    p.x += Wide(blockIdx.x) * p.stride;
    EACH_FOUR(at, p.stride) {
        store_four(p.x + at, add_scaled(1, load_four(p.bias + at), load_four(p.x + at)));
    }
}

struct SigmoidGateArgs {
    const Bf16* x;
    const float* weights;
    Bf16* out;
    int x_stride, out_stride, alongside;
};

// Multiplies each row of `out` by the sigmoid of the dot product of that row of `x` and `weights`.
KERNEL(sigmoid_gate, SigmoidGateArgs, ROW_THREADS) {
    begin_work(p.alongside);
    const Bf16* x = p.x + Wide(blockIdx.x) * p.x_stride;
    Bf16* out = p.out + Wide(blockIdx.x) * p.out_stride;
    float dot = 0;
    EACH_FOUR(at, p.x_stride) dot = add_dot(load_four(x + at), load_four(p.weights + at), dot);
    const float scale = 1 / (1 + expf(-sum_over_row(dot)));
    EACH_FOUR(at, p.out_stride) store_four(out + at, add_scaled(scale, load_four(out + at), {}));
    end_work(p.alongside);
}

struct CombineArgs {
    const Bf16* results;
    const int* places;
    const float* weights;
    int per_row;
    float scale;
    float* sum;
    int width, stride;
    // The norm of `sum` that follows, unless `gains` is null.
    const float* gains;
    float epsilon;
    Bf16* normed;
};

// Adds the weighted results of each row's experts to its hidden state, best expert first. A route's
// result is in row `places[route]` of `results`, or in row `route` if `places` is null.
KERNEL(combine, CombineArgs, ROW_THREADS) {
    if (p.gains && blockIdx.x + threadIdx.x == 0) prefetch(p.gains, p.stride * 4);
    await_previous_kernel();
    const Wide first = Wide(blockIdx.x) * p.per_row;
    p.sum += Wide(blockIdx.x) * p.stride;
    EACH_FOUR(at, p.stride) {
        float4 mixed = {};
#pragma unroll 8
        for (int choice = 0; choice < p.per_row; choice++) {
            const Wide route = first + choice, place = p.places ? p.places[route] : route;
            const float weight = p.weights[route];
            mixed = add_scaled(weight, load_four(p.results + place * p.stride + at), mixed);
        }
        store_four(p.sum + at, add_scaled(p.scale, mixed, load_four(p.sum + at)));
    }
    // Each thread norms the numbers that it has just stored.
    Bf16* normed = p.normed + Wide(blockIdx.x) * p.stride;
    if (p.gains) norm_row(p.sum, p.gains, p.epsilon, normed, p.width, p.stride);
}
