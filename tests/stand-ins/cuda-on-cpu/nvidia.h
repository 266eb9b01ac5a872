// Takes the place of `nvidia.cuh`: the same functions, as NVIDIA's manual of PTX describes them.

// A thread's asynchronous copies. Each is made at the last moment, so a missing wait shows.
struct Copies {
    static constexpr unsigned MOST = 512;
    struct { char* to; const void* from; int group; } ring[MOST];
    unsigned started, made;
    int groups;
};
static Copies copies_of[1024];

static void outlast_previous_kernel() {}

// Every kernel that copies calls this first.
static void let_next_kernel_start() {
    Copies& own = copies_of[threadIdx.x];
    own.started = own.made = own.groups = 0;
}

static void copy_start(char* to, const void* from, bool wanted) {
    Copies& own = copies_of[threadIdx.x];
    if (own.started - own.made == Copies::MOST) __builtin_trap();
    own.ring[own.started++ % Copies::MOST] = {to, wanted ? from : nullptr, own.groups};
}

// Shared memory starts at an address that is aligned no more than it must be.
constexpr unsigned FIRST_SHARED = 1024 + 128;

static unsigned shared_address(const void* pointer) {
    return FIRST_SHARED + (static_cast<const char*>(pointer) - dynamic_memory);
}

static char* shared_pointer(unsigned address) {
    return dynamic_memory + (address - FIRST_SHARED);
}

static void copy_start(unsigned to, const void* from, bool wanted) {
    copy_start(shared_pointer(to), from, wanted);
}

static void copy_group() {
    copies_of[threadIdx.x].groups++;
}

template <int PENDING>
static void copy_wait() {
    for (Copies& own = copies_of[threadIdx.x]; own.made < own.started; own.made++) {
        const auto& [to, from, group] = own.ring[own.made % Copies::MOST];
        if (group >= own.groups - PENDING) return;
        *reinterpret_cast<uint4*>(to) = from ? *static_cast<const uint4*>(from) : uint4{};
    }
}

template <typename T>
static T from_lane(T value, int lane) {
    return __shfl(value, lane, WARP);
}

template <typename T>
static T from_lane_xor(T value, int mask) {
    return __shfl_xor(value, mask, WARP);
}

static unsigned highest_in_warp(unsigned value) {
    for (int mask = 1; mask < WARP; mask *= 2) value = max(value, from_lane_xor(value, mask));
    return value;
}

static void prefetch(const void* from, unsigned bytes) {
    if ((Wide(from) | bytes) % 16) __builtin_trap();
}

static unsigned pack(float first, float second) {
    const auto nearest = [](float number) -> unsigned {
        const unsigned bits = __float_as_uint(number), high = bits >> 16, low = bits & 0xffff;
        return number != number ? 0x7fff : high + (low > 0x8000 || (low == 0x8000 && high % 2));
    };
    return nearest(first) | nearest(second) << 16;
}

static float power_of_two(float exponent) {
    return exponent < -126 ? 0 : exp2f(exponent);
}

static const Bf16* row_at(const Bf16* first, unsigned row, unsigned depth) {
    return first + Wide(row) * depth;
}

// Each lane reads its row before it shows it, so the lane that goes on first can't change another's.
static const Shown* show_rows(const char* row) {
    Shown own = {};
    *reinterpret_cast<uint2*>(own.words) = reinterpret_cast<const uint2*>(row)[0];
    *reinterpret_cast<uint2*>(own.words + 1) = reinterpret_cast<const uint2*>(row)[1];
    if (Wide(row) % 16) __builtin_trap();
    return show(own, WARP);
}

static void load_matrices(unsigned (&out)[4], const char* row) {
    const Shown* rows = show_rows(row);
    const int lane = threadIdx.x % WARP;
    for (int matrix = 0; matrix < 4; matrix++) {
        out[matrix] = reinterpret_cast<const unsigned*>(rows[matrix * 8 + lane / 4].words)[lane % 4];
    }
}

static void load_transposed(unsigned (&out)[4], const char* row) {
    const Shown* rows = show_rows(row);
    const int lane = threadIdx.x % WARP;
    const auto at = [=](int row) -> unsigned {
        return reinterpret_cast<const Bf16*>(rows[row].words)[lane / 4];
    };
    for (int matrix = 0; matrix < 4; matrix++) {
        out[matrix] = at(matrix * 8 + lane % 4 * 2) | at(matrix * 8 + lane % 4 * 2 + 1) << 16;
    }
}

static void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned own[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const Shown* lanes = show(__builtin_bit_cast(Shown, own), WARP);
    const auto held = [=](int lane, int i) {
        return reinterpret_cast<const unsigned*>(lanes[lane].words)[i];
    };
    const int row = threadIdx.x % WARP / 4, column = threadIdx.x % 4 * 2;
    float sums[4] = {sum[0], sum[1], sum[2], sum[3]};
    for (int pair = 0; pair < 8; pair++) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            const unsigned x = held(row * 4 + pair % 4, pair / 4 * 2 + i / 2);
            const unsigned y = held((column + i % 2) * 4 + pair % 4, 4 + pair / 4);
            sums[i] = fmaf(__uint_as_float(x << 16), __uint_as_float(y << 16), sums[i]);
            sums[i] = fmaf(__uint_as_float(x & ~0xffff), __uint_as_float(y & ~0xffff), sums[i]);
        }
    }
    for (int i = 0; i < 4; i++) sum[i] = sums[i];
}

static void multiply_short(float (&sum)[4], unsigned upper, unsigned lower, unsigned b) {
    const unsigned own[6] = {upper, lower, b};
    const Shown* lanes = show(__builtin_bit_cast(Shown, own), WARP);
    const auto held = [=](int lane, int i) {
        return reinterpret_cast<const unsigned*>(lanes[lane].words)[i];
    };
    const int row = threadIdx.x % WARP / 4, column = threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) {
        for (int pair = 0; pair < 4; pair++) {
            const unsigned x = held(row * 4 + pair, i / 2), y = held((column + i % 2) * 4 + pair, 2);
            sum[i] = fmaf(__uint_as_float(x << 16), __uint_as_float(y << 16), sum[i]);
            sum[i] = fmaf(__uint_as_float(x & ~0xffff), __uint_as_float(y & ~0xffff), sum[i]);
        }
    }
}

static void multiply_floats(float (&sum)[4], const float (&a)[4], float b0, float b1) {
    float own[6] = {a[0], a[1], a[2], a[3], b0, b1};
    for (float& number : own) number = __uint_as_float(__float_as_uint(number) & ~0x1fff);
    const Shown* lanes = show(__builtin_bit_cast(Shown, own), WARP);
    const auto held = [=](int lane, int i) {
        return reinterpret_cast<const float*>(lanes[lane].words)[i];
    };
    const int row = threadIdx.x % WARP / 4, column = threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) {
        for (int k = 0; k < 8; k++) {
            const float x = held(row * 4 + k % 4, k / 4 * 2 + i / 2);
            sum[i] = fmaf(x, held((column + i % 2) * 4 + k % 4, 4 + k / 4), sum[i]);
        }
    }
}
