// What CUDA's and HIP's compilers give a kernel, in plain C++.

#include <utility>

#include "threads.h"

#define __device__
#define __global__ A_KERNEL
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

template <typename T> static T min(T a, T b) { return a < b ? a : b; }
template <typename T> static T max(T a, T b) { return a < b ? b : a; }

#define __float_as_uint(number) __builtin_bit_cast(unsigned, float(number))
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))
#define __fdividef(a, b) ((a) / (b))
#define __expf __builtin_expf
#define __popc __builtin_popcount
#define expf __builtin_expf
#define exp2f __builtin_exp2f
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define log1pf __builtin_log1pf
#define rsqrtf(number) (1 / __builtin_sqrtf(number))
#define sincosf __builtin_sincosf
#define tanhf __builtin_tanhf

static unsigned __byte_perm(unsigned low, unsigned high, unsigned places) {
    const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
    const auto byte = [=](int i) { return unsigned(bytes >> 8 * (places >> 4 * i & 7) & 255); };
    return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
}

static int atomicAdd(int* sum, int more) {
    return std::exchange(*sum, *sum + more);
}

// A value from the low bytes of a word.
template <typename T>
static T from_word(unsigned long long word) {
    T value;
    __builtin_memcpy(&value, &word, sizeof value);
    return value;
}

template <typename T>
static T __shfl(T value, int lane, int width = warpSize) {
    Shown own = {};
    __builtin_memcpy(own.words, &value, sizeof value);
    return from_word<T>(show(own, width)[lane & (width - 1)].words[0]);
}

template <typename T>
static T __shfl_xor(T value, int mask, int width = warpSize) {
    return __shfl(value, threadIdx.x ^ mask, width);
}

template <auto KERNEL, typename... Arguments, std::size_t... I>
constexpr Entry entry_of(void (*)(Arguments...), std::index_sequence<I...>) {
    const auto call = [](const unsigned long long* words) {
        KERNEL(from_word<Arguments>(words[I])...);
    };
    return {sizeof...(Arguments), {sizeof(Arguments)...}, call};
}

template <auto KERNEL, typename... Arguments>
constexpr Entry entry_of(void (*kernel)(Arguments...)) {
    return entry_of<KERNEL>(kernel, std::index_sequence_for<Arguments...>());
}

#define ENTRY(name) \
    extern "C" __attribute__((visibility("default"))) const Entry name##_entry = entry_of<name>(name);
