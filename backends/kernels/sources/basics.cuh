// The words that every other source uses.

#define INLINE static __device__ __forceinline__
#define MEMBER __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

typedef unsigned short Bf16;
typedef unsigned long long Wide;

// The threads that shuffle and multiply together. A wave of 64 holds two such warps.
constexpr int WARP = 32;

// The block's shared memory, whose size is set at launch.
INLINE char* shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}
