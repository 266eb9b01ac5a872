// Where each of ggml's blocks keeps its scales and its codes, a run of 32 numbers at a time.
//
// A `Format` is one type's facts and lookup table, which the launcher writes from
// `laneway_device::quantised`. A number gets the bits that it has there, rounded to bf16.

constexpr int RUN = 32;

// The four bytes of `low` and `high` that the nibbles of `places` name, each from 0 to 7.
INLINE unsigned pick_bytes(unsigned low, unsigned high, unsigned places) {
#if PORTABLE
    const Wide bytes = Wide(high) << 32 | low;
    unsigned picked = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) picked |= unsigned(bytes >> 8 * (places >> 4 * i & 7) & 255) << 8 * i;
    return picked;
#else
    return __byte_perm(low, high, places);
#endif
}

// One run of a block. A number is `scale * (its byte of codes - ZERO) - offset`, with its sign.
template <typename Format>
struct Run {
    static constexpr int TYPE = Format::TYPE;

    const unsigned char* block;
    // Its place among the block's runs.
    unsigned run;
    unsigned codes[RUN / 4] = {};
    // For each half of the run.
    float scales[2] = {}, offsets[2] = {};
    // For each eight numbers, a bit for each that is negated.
    unsigned signs[RUN / 8] = {};

    MEMBER unsigned two_bytes(unsigned at) const {
        return *reinterpret_cast<const unsigned short*>(block + at);
    }

    // A block is aligned only as far as its size is.
    MEMBER unsigned word(unsigned at) const {
        if (Format::SIZE % 4 == 0) return *reinterpret_cast<const unsigned*>(block + at);
        return two_bytes(at) | two_bytes(at + 2) << 16;
    }

    // The `index`th field of `bits` bits, counting up from the lowest bit of byte `at`.
    MEMBER int field(unsigned at, unsigned bits, unsigned index) const {
        return block[at + index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
    }

    // An f16. Moving its bits into an f32 leaves it 2^112 too small, even if it is subnormal.
    MEMBER float half(int at) const {
        const unsigned bits = two_bytes(at), finite = (bits & 0x7c00) != 0x7c00;
        const unsigned moved = bits >> 15 << 31 | (bits & 0x7fff) << 13;
        return __uint_as_float(finite ? moved : moved | 0x7f800000) * 0x1p112f;
    }

    // Sets the scales to the f16 at `at`, times `of(half of the run)`.
    template <typename Of>
    MEMBER void scale(int at, Of of) {
        for (int i = 0; i < 2; i++) scales[i] = Format::UNIT * half(at) * float(of(i));
    }

    template <typename Of>
    MEMBER void offset(int at, Of of) {
        for (int i = 0; i < 2; i++) offsets[i] = half(at) * float(of(i));
    }

    // Adds to the codes, above their lowest `below` bits, field `place` of each of 32 bytes.
    MEMBER void add_fields(unsigned at, int bits, unsigned place, int below) {
        const unsigned mask = ((1u << bits) - 1) * 0x01010101u;
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] |= (word(at + 4 * i) >> bits * place & mask) << below;
    }

    // The same, where each 32 bytes hold as many runs as a byte has fields.
    MEMBER void add_bits(int at, int bits, int below) {
        add_fields(at + run / (8 / bits) * RUN, bits, run % (8 / bits), below);
    }

    // Sixteen bytes, whose low nibbles come before their high ones.
    MEMBER void nibbles(unsigned at) {
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] = word(at + i % 4 * 4) >> i / 4 * 4 & 0x0f0f0f0f;
    }

    // The same, each looked up among the table's sixteen bytes.
    MEMBER void uneven_nibbles(unsigned at) {
        const auto look_up = [](unsigned four) {
            const unsigned low = pick_bytes(Format::table(0), Format::table(1), four & 0x7777);
            const unsigned high = pick_bytes(Format::table(2), Format::table(3), four & 0x7777);
            return pick_bytes(low, high, 0x3210 | (four & 0x8888) >> 1);
        };
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const unsigned first = look_up(two_bytes(at + 4 * i));
            const unsigned second = look_up(two_bytes(at + 4 * i + 2));
            codes[i] = pick_bytes(first, second, 0x6420);
            codes[4 + i] = pick_bytes(first, second, 0x7531);
        }
    }

    // Reads 32 fifth bits, and then the four bits below each.
    MEMBER void five_bits(int at) {
        nibbles(at + 4);
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] |= (word(at) >> 4 * i & 15) * 0x02040810 & 0x10101010;
    }

    // The run's scale (0) or offset (1), from twelve bytes that hold eight of each.
    MEMBER int six_bits(int which) const {
        const int whole = block[4 + 4 * which + run % 4];
        return run < 4 ? whole & 63 : field(12 + run % 4, 4, which) | whole >> 6 << 4;
    }

    // Sets the codes to the magnitudes of the table's points of `N`, by `index(point)`.
    template <int N, typename Index>
    MEMBER void points(Index index) {
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] = Format::table(index(4 * i / N) * (N / 4) + i % (N / 4));
    }

    // Seven signs, and an eighth that makes an even number of them negative.
    INLINE unsigned even_signs(unsigned bits) {
        return (bits & 127) | (__popc(bits & 127) & 1) << 7;
    }

    // A word of four times seven signs, below a scale.
    MEMBER void signs_and_scale(unsigned at) {
        for (int i = 0; i < 4; i++) signs[i] = even_signs(word(at) >> 7 * i);
        scale(0, [&](int) { return 2 * (word(at) >> 28) + 1; });
    }

    MEMBER void read_small() {
        scale(0, [](int) { return 1; });
        if constexpr (TYPE == Q4_1 || TYPE == Q5_1) offset(2, [](int) { return -1; });
        if constexpr (TYPE == Q4_0 || TYPE == Q4_1) nibbles(Format::SIZE - 16);
        if constexpr (TYPE == Q5_0 || TYPE == Q5_1) five_bits(Format::SIZE - 20);
        if constexpr (TYPE == IQ4_NL) uneven_nibbles(2);
        if constexpr (TYPE == Q8_0) {
            for (int i = 0; i < 8; i++) codes[i] = word(2 + 4 * i) ^ 0x80808080;
        }
    }

    MEMBER void read_large() {
        if constexpr (TYPE == Q2_K) {
            add_bits(16, 2, 0);
            scale(80, [&](int i) { return block[2 * run + i] & 15; });
            offset(82, [&](int i) { return block[2 * run + i] >> 4; });
        } else if constexpr (TYPE == Q3_K) {
            add_bits(32, 2, 0), add_bits(0, 1, 2);
            scale(108, [&](int i) {
                const int group = 2 * run + i, low = field(96 + group % 8, 4, group / 8);
                return (low | field(104 + group % 4, 2, group / 4) << 4) - 32;
            });
        } else if constexpr (TYPE == Q4_K || TYPE == Q5_K) {
            add_bits(Format::SIZE - 128, 4, 0);
            if (TYPE == Q5_K) add_bits(16, 1, 4);
            scale(0, [&](int) { return six_bits(0); });
            offset(2, [&](int) { return six_bits(1); });
        } else if constexpr (TYPE == Q6_K) {
            add_fields(run / 4 * 64 + run % 2 * RUN, 4, run / 2 % 2, 0), add_bits(128, 2, 4);
            scale(208, [&](int i) { return static_cast<signed char>(block[192 + 2 * run + i]); });
        } else if constexpr (TYPE == IQ2_XXS) {
            points<8>([&](int i) { return block[2 + 8 * run + i]; });
            signs_and_scale(6 + 8 * run);
        } else if constexpr (TYPE == IQ2_XS) {
            points<8>([&](int i) { return two_bytes(2 + 8 * run + 2 * i) & 511; });
            for (int i = 0; i < 4; i++) signs[i] = even_signs(two_bytes(2 + 8 * run + 2 * i) >> 9);
            scale(0, [&](int i) { return 2 * field(66 + run, 4, i) + 1; });
        } else if constexpr (TYPE == IQ2_S) {
            points<8>([&](int i) { return block[2 + 4 * run + i] | field(66 + run, 2, i) << 8; });
            for (int i = 0; i < 4; i++) signs[i] = block[34 + 4 * run + i];
            scale(0, [&](int i) { return 2 * field(74 + run, 4, i) + 1; });
        } else if constexpr (TYPE == IQ3_XXS) {
            points<4>([&](int i) { return block[2 + 8 * run + i]; });
            signs_and_scale(66 + 4 * run);
        } else if constexpr (TYPE == IQ3_S) {
            points<4>([&](int i) { return block[2 + 8 * run + i] | field(66 + run, 1, i) << 8; });
            for (int i = 0; i < 4; i++) signs[i] = block[74 + 4 * run + i];
            scale(0, [&](int) { return 2 * field(106, 4, run) + 1; });
        } else {
            static_assert(TYPE == IQ4_XS || Format::BLOCK == RUN, "a type has no reader");
            uneven_nibbles(8 + 16 * run);
            scale(0, [&](int) { return (field(4, 4, run) | field(2, 2, run) << 4) - 32; });
        }
    }

    // Number `at`. A byte under the exponent of 2^23 is that much more than itself, which spares a
    // conversion. Where there is an offset the product is exact, so fusing them changes no bit.
    MEMBER float number(int at) const {
        const float raised = __uint_as_float(pick_bytes(codes[at / 4], 0x4b000000, 0x7440 + at % 4));
        return fmaf(scales[at / 16], raised - (0x1p23f + Format::ZERO), -offsets[at / 16]);
    }

    // Numbers `at` and the next, in bf16. The product moves their signs to the top of each.
    MEMBER unsigned pair(int at) const {
        const unsigned negated = signs[at / 8] * (0x40008000u >> at % 8) & 0x80008000u;
        return pack(number(at), number(at + 1)) ^ negated;
    }

    // Widens run number `run` of the blocks that start at `blocks`.
    INLINE void widen(const char* blocks, unsigned run, uint4 (&eights)[RUN / 8]) {
        constexpr int RUNS = Format::BLOCK / RUN;
        const char* block = blocks + run / RUNS * Format::SIZE;
        Run own = {reinterpret_cast<const unsigned char*>(block), run % RUNS};
        RUNS == 1 ? own.read_small() : own.read_large();
#pragma unroll
        for (int at = 0; at < RUN; at += 8) {
            eights[at / 8] = {own.pair(at), own.pair(at + 2), own.pair(at + 4), own.pair(at + 6)};
        }
    }
};
