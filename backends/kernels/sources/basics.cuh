// The macros and types that every other source uses.
//
// A kernel takes one struct, whose name ends in `Args`. The crate's `build.rs` reads each such
// struct and each line that starts with `KERNEL`, and generates their Rust side.

#define INLINE static __device__ __forceinline__
#define MEMBER __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

typedef unsigned short Bf16;
typedef unsigned long long Wide;

// The threads that shuffle and multiply together. An AMD wave of 64 holds two such warps.
constexpr int WARP = 32;

// The block's shared memory, whose size is set at launch.
INLINE char* shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}
