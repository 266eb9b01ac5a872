// The functions of `nvidia.cuh` in plain HIP, except for the tensor cores. Where `PORTABLE` is set,
// each thread of a warp does its own multiplications in matmuls and attention, and each result ends
// up in the thread where the tensor cores would have left it.

// There is nothing to wait for: a kernel starts only after the previous one has ended.
INLINE void outlast_previous_kernel() {}

INLINE void let_next_kernel_start() {}

// Shuffles are given a width of `WARP`, so that the two warps in a wave of 64 stay separate.
template <typename T>
INLINE T from_lane(T value, int lane) {
    return __shfl(value, lane, WARP);
}

template <typename T>
INLINE T from_lane_xor(T value, int mask) {
    return __shfl_xor(value, mask, WARP);
}

INLINE unsigned highest_in_warp(unsigned value) {
    for (int mask = 1; mask < WARP; mask *= 2) value = max(value, from_lane_xor(value, mask));
    return value;
}

INLINE void prefetch(const void*, unsigned) {}

// Rounds to the nearest bf16, and to the even one on a tie.
INLINE unsigned rounded(float number) {
    const unsigned bits = __float_as_uint(number);
    return number != number ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE unsigned pack(float first, float second) {
    return rounded(first) | rounded(second) << 16;
}

INLINE float power_of_two(float exponent) {
    return exp2f(exponent);
}

INLINE const Bf16* row_at(const Bf16* first, unsigned row, unsigned depth) {
    return first + Wide(row) * depth;
}

// The copy is done when this returns, so unlike in `nvidia.cuh` there are no groups of asynchronous
// copies to wait for.
INLINE void copy_start(char* to, const void* from, bool wanted) {
    uint4 chunk = {0, 0, 0, 0};
    if (wanted) chunk = *static_cast<const uint4*>(from);
    *reinterpret_cast<uint4*>(to) = chunk;
}

INLINE void copy_group() {}

template <int PENDING>
INLINE void copy_wait() {}
