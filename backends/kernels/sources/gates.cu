// The gates on what a layer's mixer gives: attention's, and the delta net's with its norm.

// How many lanes norm one head. Each takes eight numbers.
constexpr int NORM_LANES = DELTA_HEAD / 8;

struct Eight {
    float4 low, high;

    INLINE Eight of(uint4 pairs) {
        return {four_of({pairs.x, pairs.y}), four_of({pairs.z, pairs.w})};
    }

    MEMBER float add_squares(float sum) const { return add_dot(high, high, add_dot(low, low, sum)); }

    MEMBER uint4 rounded() const {
        return {pack(low.x, low.y), pack(low.z, low.w), pack(high.x, high.y), pack(high.z, high.w)};
    }
};

INLINE uint4& eight_at(Bf16* numbers) {
    return *reinterpret_cast<uint4*>(numbers);
}

// Eight numbers if they are `wanted`, and otherwise zeros.
INLINE uint4 eight_at(const Bf16* numbers, bool wanted) {
    return wanted ? *reinterpret_cast<const uint4*>(numbers) : uint4{0, 0, 0, 0};
}

// `x * sigmoid(by)`, or `x * silu(by)`.
INLINE float4 gated(float4 x, float4 by, bool with_silu) {
    const auto one = [=](float gate) { return __fdividef(with_silu ? gate : 1, 1 + __expf(-gate)); };
    return times(x, {one(by.x), one(by.y), one(by.z), one(by.w)});
}

struct GateEachArgs {
    const Bf16* gates;
    Bf16* out;
    // How many eights of numbers the step's rows have, with their padding.
    Wide eights;
};

KERNEL(gate_each, GateEachArgs, ROW_THREADS) {
    await_previous_kernel();
    const Wide at = Wide(blockIdx.x) * ROW_THREADS + threadIdx.x;
    if (at >= p.eights) return;
    const Eight by = Eight::of(eight_at(p.gates + 8 * at, true));
    uint4& out = eight_at(p.out + 8 * at);
    const Eight x = Eight::of(out);
    out = Eight{gated(x.low, by.low, false), gated(x.high, by.high, false)}.rounded();
}

// One lane's share in the gated norm of a head of `size` numbers.
struct HeadNorm {
    int size;
    int first = threadIdx.x % NORM_LANES * 8;
    Eight gains = {};

    MEMBER bool has_numbers() const { return first < size; }

    MEMBER void load_gains(const float* all) {
        if (has_numbers()) gains = {load_four(all + first), load_four(all + first + 4)};
    }

    // The whole warp must call this. A lane with no numbers passes zeros.
    MEMBER uint4 apply(uint4 numbers, uint4 gates, float epsilon, bool with_silu) const {
        const Eight x = Eight::of(numbers), by = Eight::of(gates);
        const float scale = rsqrtf(sum_over<NORM_LANES>(x.add_squares(0)) / size + epsilon);
        const auto four = [=](float4 x, float4 gains, float4 by) {
            return gated(times(add_scaled(scale, x, {}), gains), by, with_silu);
        };
        return Eight{four(x.low, gains.low, by.low), four(x.high, gains.high, by.high)}.rounded();
    }
};

struct GatedNormArgs {
    Bf16* x;
    const Bf16* gates;
    const float* gains;
    float epsilon;
    int with_silu, rows, heads, size, x_stride, gates_stride;
};

// A block takes `ROW_THREADS / NORM_LANES` heads, which may be of several rows.
KERNEL(gated_norm, GatedNormArgs, ROW_THREADS) {
    HeadNorm norm = {p.size};
    norm.load_gains(p.gains);
    const Wide number = (Wide(blockIdx.x) * ROW_THREADS + threadIdx.x) / NORM_LANES;
    const Wide row = number / p.heads, at = number % p.heads * p.size + norm.first;
    const bool wanted = norm.has_numbers() && row < p.rows;
    await_previous_kernel();
    Bf16* x = p.x + row * p.x_stride + at;
    const uint4 gates = eight_at(p.gates + row * p.gates_stride + at, wanted);
    const uint4 normed = norm.apply(eight_at(x, wanted), gates, p.epsilon, p.with_silu);
    if (wanted) eight_at(x) = normed;
}
