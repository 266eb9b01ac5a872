// Decodes ggml's quantised blocks, in runs of 32 numbers.
//
// A `Format` holds one dtype's sizes and lookup table. `quantised.rs` generates it from
// `laneway_device::quantised`. Each number gets the same bits as in that module, rounded to bf16.

constexpr int RUN = 32;

// Picks four of the eight bytes of `low` and `high`. Each nibble of `places` is an index from 0 to
// 7.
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

// One run of 32 numbers in a block. A number is `scale * (its byte in codes - ZERO) - offset`, and
// is negated if its bit in `signs` is set.
template <typename Format>
struct Run {
    static constexpr int TYPE = Format::TYPE;

    const unsigned char* block;
    // The index of this run within its block.
    unsigned run;
    unsigned codes[RUN / 4] = {};
    // `scales` and `offsets` each have one entry for the first 16 numbers of this `Run`, and one
    // for the last 16.
    float scales[2] = {}, offsets[2] = {};
    // Each entry holds the sign bits of eight numbers. A set bit negates its number.
    unsigned signs[RUN / 8] = {};

    MEMBER unsigned two_bytes(unsigned at) const {
        return *reinterpret_cast<const unsigned short*>(block + at);
    }

    // Four bytes of the block. A block whose size is not a multiple of 4 is aligned only to 2.
    MEMBER unsigned word(unsigned at) const {
        if (Format::SIZE % 4 == 0) return *reinterpret_cast<const unsigned*>(block + at);
        return two_bytes(at) | two_bytes(at + 2) << 16;
    }

    // The `index`th field of `bits` bits, counting up from the lowest bit of byte `at`.
    MEMBER int field(unsigned at, unsigned bits, unsigned index) const {
        return block[at + index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
    }

    // Reads the f16 at byte `at`. Moving its bits into an f32 gives a number that is exactly 2^112
    // too small, even if the f16 is subnormal.
    MEMBER float half(int at) const {
        const unsigned bits = two_bytes(at), finite = (bits & 0x7c00) != 0x7c00;
        const unsigned moved = bits >> 15 << 31 | (bits & 0x7fff) << 13;
        return __uint_as_float(finite ? moved : moved | 0x7f800000) * 0x1p112f;
    }

    // Sets the scale of each half `i` of this run of 32 numbers to the f16 at byte `at` of the
    // block, times `of(i)`.
    template <typename Of>
    MEMBER void scale(int at, Of of) {
        for (int i = 0; i < 2; i++) scales[i] = Format::UNIT * half(at) * float(of(i));
    }

    template <typename Of>
    MEMBER void offset(int at, Of of) {
        for (int i = 0; i < 2; i++) offsets[i] = half(at) * float(of(i));
    }

    // Reads bit field number `place`, of `bits` bits, from each of the 32 bytes from `at` on. Each
    // field goes into the matching byte of `codes`, above its lowest `below` bits.
    MEMBER void add_fields(unsigned at, int bits, unsigned place, int below) {
        const unsigned mask = ((1u << bits) - 1) * 0x01010101u;
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] |= (word(at + 4 * i) >> bits * place & mask) << below;
    }

    // Calls `add_fields` for a layout in which `8 / bits` consecutive runs of 32 numbers share the
    // same 32 bytes, and each run takes a different bit field of every byte.
    MEMBER void add_bits(int at, int bits, int below) {
        add_fields(at + run / (8 / bits) * RUN, bits, run % (8 / bits), below);
    }

    // Reads 32 codes from the sixteen bytes at `at`: the low nibbles are the first 16 codes, and
    // the high nibbles the other 16.
    MEMBER void nibbles(unsigned at) {
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] = word(at + i % 4 * 4) >> i / 4 * 4 & 0x0f0f0f0f;
    }

    // Reads sixteen bytes like `nibbles`, and looks each nibble up in the format's table of 16
    // bytes.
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

    // Reads quantised codes of five bits from byte `at` on: a word with each code's top bit, and
    // then 32 nibbles with their low bits.
    MEMBER void five_bits(int at) {
        nibbles(at + 4);
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] |= (word(at) >> 4 * i & 15) * 0x02040810 & 0x10101010;
    }

    // The scale of this run of 32 numbers if `which` is 0, or its offset if `which` is 1. Twelve
    // bytes of the block hold eight scales and eight offsets, of six bits each.
    MEMBER int six_bits(int which) const {
        const int whole = block[4 + 4 * which + run % 4];
        return run < 4 ? whole & 63 : field(12 + run % 4, 4, which) | whole >> 6 << 4;
    }

    // Sets the codes from the format's grid: a lookup table whose entries, called points, each hold
    // `N` magnitudes. The `i`th set of `N` codes comes from entry `index(i)`.
    template <int N, typename Index>
    MEMBER void points(Index index) {
#pragma unroll
        for (int i = 0; i < 8; i++) codes[i] = Format::table(index(4 * i / N) * (N / 4) + i % (N / 4));
    }

    // Adds an eighth sign bit to seven stored ones, so that an even number of them is set.
    INLINE unsigned even_signs(unsigned bits) {
        return (bits & 127) | (__popc(bits & 127) & 1) << 7;
    }

    // Reads a word that holds four groups of seven sign bits, with a scale in its top four bits.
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

    // Decodes number `at`. A byte in the mantissa of 2^23 makes the float 2^23 + byte, which saves
    // a conversion. In formats with an offset the product is exact, so `fmaf` changes no bit.
    MEMBER float number(int at) const {
        const float raised = __uint_as_float(pick_bytes(codes[at / 4], 0x4b000000, 0x7440 + at % 4));
        return fmaf(scales[at / 16], raised - (0x1p23f + Format::ZERO), -offsets[at / 16]);
    }

    // Decodes numbers `at` and `at + 1` as two bf16 in one word. The multiplication moves their two
    // bits of `signs` to the sign bits of the word's halves.
    MEMBER unsigned pair(int at) const {
        const unsigned negated = signs[at / 8] * (0x40008000u >> at % 8) & 0x80008000u;
        return pack(number(at), number(at + 1)) ^ negated;
    }

    // Widens (dequantises) one run of 32 numbers to bf16. `run` is its index, counted through the
    // blocks that start at `blocks`.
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
