// The macros and types that every other source uses.

#define INLINE static __device__ __forceinline__
#define MEMBER __device__ __forceinline__

// Defines the kernel `name`, whose body sees its struct of arguments as `p`. The remaining arguments
// of the macro are the kernel's launch bounds.
//
// The crate's `build.rs` reads each line that starts with `KERNEL`, and each struct whose name ends
// in `Args`. It generates their Rust side, and the two lists of fields that this macro uses. The
// fields are passed as separate parameters, because NVRTC allocates registers differently when a
// parameter is a struct, and the kernels were tuned with separate ones.
#define KERNEL(name, Args, ...)                                                          \
    INLINE void name##_body(Args p);                                                     \
    extern "C" __global__ __launch_bounds__(__VA_ARGS__) void name(Args##_PARAMETERS) {  \
        name##_body({Args##_FIELDS});                                                    \
    }                                                                                    \
    INLINE void name##_body(Args p)

typedef unsigned short Bf16;
typedef unsigned long long Wide;

// The threads that shuffle and multiply together. An AMD wave of 64 holds two such warps.
constexpr int WARP = 32;

// The block's shared memory, whose size is set at launch.
INLINE char* shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}
