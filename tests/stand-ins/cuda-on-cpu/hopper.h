// Takes the place of `hopper.cuh`: the same functions, as NVIDIA's manual of PTX describes them.

template <int COUNT>
static void shed_registers() {}

template <int COUNT>
static void claim_registers() {}

static void show_to_tensor_cores() {}

template <typename Registers>
static void pin(Registers&) {}

struct Barrier {
    unsigned short count, arrived;
    unsigned phase;
};

static Barrier& barrier_at(unsigned address) {
    return *reinterpret_cast<Barrier*>(shared_pointer(address));
}

static void barrier_open(unsigned address, int count) {
    barrier_at(address) = {static_cast<unsigned short>(count), 0, 0};
}

static void barrier_arrive(unsigned address) {
    Barrier& barrier = barrier_at(address);
    if (++barrier.arrived < barrier.count) return;
    barrier.arrived = 0, barrier.phase++;
    tell_change();
}

// Here copies are made at once, so a buffer that is filled too early shows.
static void barrier_arrive_after_copies(unsigned address) {
    copy_group();
    copy_wait<0>();
    barrier_arrive(address);
}

static void barrier_wait(unsigned address, unsigned parity) {
    while (barrier_at(address).phase % 2 == parity) await_change();
}

static void group_meet() {
    static unsigned arrivals[1024 / GROUP];
    unsigned& arrived = arrivals[threadIdx.x / GROUP];
    const unsigned meeting = arrived++ / GROUP;
    if (arrived % GROUP == 0) tell_change();
    while (arrived / GROUP == meeting) await_change();
}

// A thread's part in one product. It is worked out at the last moment, so a missing wait shows.
struct Started {
    float (*sums)[4];
    int eights;
    // The thread's two rows of `a`, unless `a_panel` names them.
    Bf16 a[2][16];
    Wide a_panel, b_panel;
    bool upright, adds;
    int batch;
};

struct Products {
    static constexpr unsigned MOST = 32;
    Started ring[MOST];
    unsigned started, done;
    int batches;
};
static Products products_of[1024];

// The eight numbers from a row and column of what `descriptor` names, with the 128-byte swizzle.
static const Bf16* panel_chunk(Wide descriptor, unsigned row, unsigned column) {
    const auto field = [=](int bit) { return unsigned(descriptor >> bit) % (1 << 14) * 16; };
    if (descriptor >> 62 != 1) __builtin_trap();
    const unsigned plain = field(0) + row / 8 * field(32) + row % 8 * 128 +
                           column / 64 * field(16) + column % 64 * 2;
    return reinterpret_cast<const Bf16*>(shared_pointer(plain ^ (plain >> 7 & 7) << 4));
}

static void panel_row(Wide descriptor, unsigned row, Bf16 (&to)[16]) {
    for (int k = 0; k < 16; k += 8) __builtin_memcpy(to + k, panel_chunk(descriptor, row, k), 16);
}

static void work_out(Started product) {
    typedef float Four __attribute__((vector_size(16)));
    const auto spread = [](Bf16 a, Bf16 b, Bf16 c, Bf16 d) {
        return __builtin_bit_cast(Four, uint4{a * 65536u, b * 65536u, c * 65536u, d * 65536u});
    };
    const int row = threadIdx.x % GROUP / WARP * 16 + threadIdx.x % WARP / 4;
    const int pair = threadIdx.x % 4 * 2;
    auto& [upper, lower] = product.a;
    if (product.a_panel) {
        panel_row(product.a_panel, row, upper);
        panel_row(product.a_panel, row + 8, lower);
    }
    Four a[16];
    for (int k = 0; k < 16; k++) a[k] = spread(upper[k], upper[k], lower[k], lower[k]);

    for (int n = 0; n < product.eights; n++) {
        Bf16 left[16], right[16];
        if (product.upright) {
            for (int k = 0; k < 16; k++) {
                const Bf16* chunk = panel_chunk(product.b_panel, k, n * 8);
                left[k] = chunk[pair], right[k] = chunk[pair + 1];
            }
        } else {
            panel_row(product.b_panel, n * 8 + pair, left);
            panel_row(product.b_panel, n * 8 + pair + 1, right);
        }
        // A product of two bf16 is exact, so this rounds as `fmaf` does.
        Four sums = product.adds ? __builtin_bit_cast(Four, product.sums[n]) : Four{};
        for (int k = 0; k < 16; k++) sums += a[k] * spread(left[k], right[k], left[k], right[k]);
        __builtin_memcpy(product.sums[n], &sums, sizeof sums);
    }
}

static void start(Started product) {
    Products& own = products_of[threadIdx.x];
    if (own.started - own.done == Products::MOST) __builtin_trap();
    product.batch = own.batches;
    own.ring[own.started++ % Products::MOST] = product;
}

static void products_begin() {}

static void products_end() {
    products_of[threadIdx.x].batches++;
}

template <int PENDING>
static void products_wait() {
    for (Products& own = products_of[threadIdx.x]; own.done != own.started; own.done++) {
        const Started& product = own.ring[own.done % Products::MOST];
        if (product.batch >= own.batches - PENDING) break;
        work_out(product);
    }
    // A warp's lanes go on together.
    show({}, WARP);
}

template <int N>
static void product_start(float (&sums)[N][4], Panel a, Panel b, bool adds) {
    start({sums, N, {}, a.descriptor(), b.descriptor(), false, adds});
}

template <bool UPRIGHT, int N>
static void product_start(float (&sums)[N][4], const unsigned (&a)[4], Panel b, bool adds) {
    const unsigned own[6] = {a[0], a[1], a[2], a[3]};
    const Shown* four = show(__builtin_bit_cast(Shown, own), WARP) + threadIdx.x % WARP / 4 * 4;
    Started product = {sums, N, {}, 0, b.descriptor(), UPRIGHT, adds};
    for (int i = 0; i < 32; i++) {
        const int half = i / 16, k = i % 16;
        const Bf16* held = reinterpret_cast<const Bf16*>(four[k % 8 / 2].words);
        product.a[half][k] = held[(k / 8 * 2 + half) * 2 + k % 2];
    }
    start(product);
}
