// Arithmetic on pairs and fours of numbers, and the addressing of tiles in shared memory.

INLINE float first_of(unsigned pair) {
    return __uint_as_float(pair << 16);
}

INLINE float second_of(unsigned pair) {
    return __uint_as_float(pair & 0xffff0000u);
}

INLINE float4 four_of(uint2 pairs) {
    return {first_of(pairs.x), second_of(pairs.x), first_of(pairs.y), second_of(pairs.y)};
}

INLINE float4 load_four(const Bf16* from) {
    return four_of(*reinterpret_cast<const uint2*>(from));
}

INLINE float4 load_four(const float* from) {
    return *reinterpret_cast<const float4*>(from);
}

INLINE void store_four(Bf16* to, float4 x) {
    *reinterpret_cast<uint2*>(to) = {pack(x.x, x.y), pack(x.z, x.w)};
}

INLINE void store_four(float* to, float4 x) {
    *reinterpret_cast<float4*>(to) = x;
}

INLINE float4 times(float4 x, float4 y) {
    return {x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w};
}

// `scale * x + y`.
INLINE float4 add_scaled(float scale, float4 x, float4 y) {
    return {fmaf(scale, x.x, y.x), fmaf(scale, x.y, y.y), fmaf(scale, x.z, y.z),
            fmaf(scale, x.w, y.w)};
}

// `x · y + sum`.
INLINE float add_dot(float4 x, float4 y, float sum) {
    return fmaf(x.x, y.x, fmaf(x.y, y.y, fmaf(x.z, y.z, fmaf(x.w, y.w, sum))));
}

INLINE float sigmoid(float x) {
    return __fdividef(1.0f, 1 + __expf(-x));
}

// `silu(by) * up`.
INLINE float gate(float by, float up) {
    return __fdividef(by, 1 + __expf(-by)) * up;
}

// The sum of `value` over each set of `LANES` consecutive lanes of a warp. All the lanes of a set
// get the same bits.
template <int LANES>
INLINE float sum_over(float value) {
#pragma unroll
    for (int mask = 1; mask < LANES; mask *= 2) value += from_lane_xor(value, mask);
    return value;
}

// The offset of a 16-byte chunk in a shared tile whose rows have `CHUNKS` chunks. Chunks are
// swizzled, so that the same chunk of eight consecutive rows lies in eight different banks. The row
// is `row + below`. A constant `below` is passed separately, so that it folds into the address.
template <int CHUNKS>
INLINE int chunk_at(int row, int chunk, int below) {
    row += below % 8;
    return (row * CHUNKS + (chunk ^ (row & 7))) * 16 + below / 8 * 8 * CHUNKS * 16;
}
