// The instructions that only NVIDIA's GPUs have. On other GPUs, `portable.cuh` replaces this file.

// Waits for the previous kernel to end.
INLINE void outlast_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block of this one has called this, or has ended.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <typename T>
INLINE T from_lane(T value, int lane) {
    return __shfl_sync(~0u, value, lane);
}

template <typename T>
INLINE T from_lane_xor(T value, int mask) {
    return __shfl_xor_sync(~0u, value, mask);
}

INLINE unsigned highest_in_warp(unsigned value) {
    return __reduce_max_sync(~0u, value);
}

// Hints that `bytes` bytes, a multiple of 16, will soon be read.
INLINE void prefetch(const void* from, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

// Rounds two numbers to the nearest bf16, and packs them with `first` at the lower address.
INLINE unsigned pack(float first, float second) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// 2 to the `exponent`, approximately. It is exactly 1 at 0, and exactly 0 far below 0.
INLINE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// `first + row * depth`, recomputed at every call. In plain C++, the compiler would keep each row's
// offset across a loop, and run out of registers.
INLINE const Bf16* row_at(const Bf16* first, unsigned row, unsigned depth) {
    const Bf16* start;
    asm volatile("mad.wide.u32 %0, %1, %2, %3;"
                 : "=l"(start)
                 : "r"(row), "r"(2 * depth), "l"(first));
    return start;
}

// Starts to copy 16 bytes to shared memory. Unless `wanted`, it writes zeros and reads nothing.
INLINE void copy_start(unsigned to, const void* from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(from), "r"(wanted ? 16 : 0)
                 : "memory");
}

INLINE void copy_start(char* to, const void* from, bool wanted) {
    copy_start(shared_address(to), from, wanted);
}

// Commits the copies that this thread has started since the last call, as one group.
INLINE void copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's groups of copies, except for the latest `PENDING`.
template <int PENDING>
INLINE void copy_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads four 8 × 8 matrices from shared memory. Lane `l` points at row `l % 8` of matrix `l / 8`,
// and gets numbers `l % 4 * 2` and the next from row `l / 4` of each.
INLINE void load_matrices(unsigned (&out)[4], const char* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Loads four 8 × 8 matrices like `load_matrices`, and transposes each.
INLINE void load_transposed(unsigned (&out)[4], const char* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// `sum += a · b` on the tensor cores, where `a` is 16 × 16 and `b` is 16 × 8. Lane `l` holds
// columns `l % 4 * 2` and `l % 4 * 2 + 1` of the sum: first of row `l / 4`, then of row `l / 4 +
// 8`.
INLINE void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Like `multiply`, but `a` is 16 × 8 and `b` is 8 × 8. Lane `l` holds the pair at `l % 4 * 2`: of
// row `l / 4` of `a` in `upper`, of the row eight below in `lower`, and of column `l / 4` of `b`.
INLINE void multiply_short(float (&sum)[4], unsigned upper, unsigned lower, unsigned b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(upper), "r"(lower), "r"(b));
}

// Like `multiply_short`, but for floats, of which it reads only 11 significant bits. Number `i` of
// lane `l` is in row `l / 4 + i % 2 * 8` and column `l % 4 + i / 2 * 4` of `a`. Its `b0` and `b1`
// are rows `l % 4` and `l % 4 + 4` of column `l / 4`.
INLINE void multiply_floats(float (&sum)[4], const float (&a)[4], float b0, float b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}
