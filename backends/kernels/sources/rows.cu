// The operations that take one row to a block: embedding, norms and rope.

#include "numbers.cuh"
#include "table.cuh"

// Visits a row of `stride` numbers four at a time.
#define EACH_FOUR(at, stride) for (int at = threadIdx.x * 4; at < (stride); at += ROW_THREADS * 4)

KERNEL(ROW_THREADS) embed(const unsigned* ids, const Bf16* table, float scale, float* out,
                          int stride) {
    await_last_kernel();
    const Bf16* row = table + Wide(ids[blockIdx.x]) * stride;
    out += Wide(blockIdx.x) * stride;
    EACH_FOUR(at, stride) store_four(out + at, add_scaled(scale, load_four(row + at), {}));
}

INLINE void norm_row(const float* x, const float* gains, float epsilon, Bf16* out, int width,
                     int stride) {
    float squares = 0;
    EACH_FOUR(at, stride) {
        const float4 v = load_four(x + at);
        squares = fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, squares))));
    }
    __shared__ float sums[ROW_THREADS / WARP];
    squares = sum_over<WARP>(squares);
    if (threadIdx.x % WARP == 0) sums[threadIdx.x / WARP] = squares;
    __syncthreads();
    squares = 0;
    for (const float sum : sums) squares += sum;

    const float scale = rsqrtf(squares / width + epsilon);
    EACH_FOUR(at, stride) {
        const float4 v = add_scaled(scale, load_four(x + at), {}), gain = load_four(gains + at);
        store_four(out + at, {v.x * gain.x, v.y * gain.y, v.z * gain.z, v.w * gain.w});
    }
}

KERNEL(ROW_THREADS) norm_rows(const float* x, const float* gains, float epsilon, Bf16* out,
                              int width, int stride) {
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

KERNEL(ROW_THREADS) rope_and_cache(const Span* table, int spans, Bf16* qkv,
                                   const float* frequencies, Bf16* cache, int query_heads,
                                   int kv_heads) {
    await_last_kernel();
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
KERNEL(ROW_THREADS) combine(const Bf16* results, const float* weights, int per_row, float scale,
                            float* sum, int stride) {
    await_last_kernel();
    const Wide first = Wide(blockIdx.x) * per_row;
    sum += Wide(blockIdx.x) * stride;
    EACH_FOUR(at, stride) {
        float4 mixed = {};
#pragma unroll 8
        for (int choice = 0; choice < per_row; choice++) {
            const Wide route = first + choice;
            mixed = add_scaled(weights[route], load_four(results + route * stride + at), mixed);
        }
        store_four(sum + at, add_scaled(scale, mixed, load_four(sum + at)));
    }
}
