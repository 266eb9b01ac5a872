// The instructions that only Hopper has. They need the target `sm_90a`.

// Releases this warp group's registers, so that each of its threads keeps only `COUNT`.
template <int COUNT>
INLINE void shed_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Waits until other warp groups have released enough registers for each thread of this group to
// have `COUNT`.
template <int COUNT>
INLINE void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Initialises a barrier, which is 8 bytes of shared memory. Each time that `count` threads have
// arrived at it, one of its phases ends.
INLINE void barrier_open(unsigned barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

INLINE void barrier_arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Makes this thread count as arrived at the barrier once every copy that it has started is done.
INLINE void barrier_arrive_after_copies(unsigned barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Waits until the barrier's latest phase to have ended has this `parity`. A phase ends each time
// that all the expected threads have arrived, and phases are numbered from 0.
INLINE void barrier_wait(unsigned barrier, unsigned parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(barrier), "r"(parity)
        : "memory");
}

// Waits for the other threads of this warp group.
INLINE void group_meet() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / GROUP), "n"(GROUP) : "memory");
}

// Lets the tensor cores see what ordinary stores and copies have put in shared memory.
INLINE void show_to_tensor_cores() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A warp group's products run asynchronously, in batches that lie between `products_begin` and
// `products_end`.
INLINE void products_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void products_end() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `PENDING` batches of the warp group's asynchronous products, the latest ones,
// are unfinished.
template <int PENDING>
INLINE void products_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of the registers in `sums` across a call of
// `products_begin`, `products_end` or `products_wait`.
template <int N>
INLINE void pin(float (&sums)[N][4]) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

template <int N>
INLINE void pin(unsigned (&pairs)[N][4]) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++) asm volatile("" : "+r"(pairs[i / 4][i % 4])::"memory");
}

// Hides `value` from the compiler, so that what is computed from it is not kept across a loop.
INLINE void pin(unsigned& value) {
    asm volatile("" : "+r"(value));
}

#define SUMS_8(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define SUMS_32(n) SUMS_8(n), SUMS_8(n + 1), SUMS_8(n + 2), SUMS_8(n + 3)
#define SUMS_64(n) SUMS_32(n), SUMS_32(n + 4)
#define SUMS_128(n) SUMS_64(n), SUMS_64(n + 8)
#define PLACES_64 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_128 PLACES_64 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
    "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PLACES_256 PLACES_128 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
    "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, " \
    "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA(columns, adds, operands)                                      \
    "{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0;\n"                   \
    "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.bf16.bf16 {" PLACES_##columns \
    "}, " operands "; }"

// Starts `sums = a · bᵀ`, plus the old sums if `adds` is set. `a` is 64 × 16 and `b` is 8N × 16.
// Each warp gets 16 rows of results, in the layout and with the bits that `multiply` gives.
template <int N>
INLINE void product_start(float (&sums)[N][4], Panel a, Panel b, bool adds) {
#define INPUTS "l"(a.descriptor()), "l"(b.descriptor()), "r"(int(adds))
    if constexpr (N == 8) {
        asm volatile(WGMMA(64, "%34", "%32, %33, adds, 1, 1, 0, 0") : SUMS_64(0) : INPUTS);
    } else if constexpr (N == 16) {
        asm volatile(WGMMA(128, "%66", "%64, %65, adds, 1, 1, 0, 0") : SUMS_128(0) : INPUTS);
    } else {
        static_assert(N == 32);
        asm volatile(WGMMA(256, "%130", "%128, %129, adds, 1, 1, 0, 0")
                     : SUMS_128(0), SUMS_128(16)
                     : INPUTS);
    }
#undef INPUTS
}

// Like the `product_start` above, but with `a` in registers. If `UPRIGHT` is set, `b` is 16 × 8N
// and is not transposed, so the product is `a · b`.
template <bool UPRIGHT, int N>
INLINE void product_start(float (&sums)[N][4], const unsigned (&a)[4], Panel b, bool adds) {
#define INPUTS                                                                       \
    "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()), "r"(int(adds)), \
        "n"(int(UPRIGHT))
    if constexpr (N == 8) {
        asm volatile(WGMMA(64, "%37", "{%32, %33, %34, %35}, %36, adds, 1, 1, %38")
                     : SUMS_64(0)
                     : INPUTS);
    } else if constexpr (N == 16) {
        asm volatile(WGMMA(128, "%69", "{%64, %65, %66, %67}, %68, adds, 1, 1, %70")
                     : SUMS_128(0)
                     : INPUTS);
    } else {
        static_assert(N == 32);
        asm volatile(WGMMA(256, "%133", "{%128, %129, %130, %131}, %132, adds, 1, 1, %134")
                     : SUMS_128(0), SUMS_128(16)
                     : INPUTS);
    }
#undef INPUTS
}
