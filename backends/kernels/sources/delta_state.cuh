// One warp's share of a delta net's state, and the recurrence that takes it through a row.
//
// The columns of a head's matrix `S` never mix, so a warp keeps eight of them in its registers for a
// whole span. A row then costs one dependent chain: recall `k · S`, work out the change, and add it.
// Both the recall and the change run on the tensor cores, which sum across lanes with no shuffle.
// The recall also yields the previous row's result, `q · S`, for nothing.
//
// `S` is kept and updated in f32. The tensor cores cut it to 11 significant bits as they read it,
// and take the change in two halves of 8 bits. Keys and queries stay in bf16 and are not normed:
// their norms are folded into a few factors, which are computed ahead of the chain.

// Keys and queries are padded with zeros to `DELTA_HEAD` numbers, and handled in chunks of eight.
static_assert(DELTA_HEAD == 128, "a lane takes chunks `n` and `n + 8` of a key");

// What turns a row's raw numbers into the terms of the recurrence.
struct alignas(16) Factors {
    float decay;
    // The change to `S` is the raw key times `of_value * v + of_recall * (raw key · S)`.
    float of_value, of_recall;
    // The previous row's result is `of_result * (its raw query · S)`.
    float of_result;
};

// What one turn of the recurrence takes and gives, in shared memory. Turn `i` of a span gives the result
// of row `i - 1` and then absorbs row `i`, so a span has one more turn than it has rows.
template <int COLUMNS>
struct Turn {
    uint4 key[DELTA_HEAD / 8], query[DELTA_HEAD / 8];
    Factors factors;
    alignas(16) Bf16 values[COLUMNS], results[COLUMNS];
};

struct Slice {
    static constexpr int TILES = DELTA_HEAD / 16;

    int column = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    // This lane's 32 numbers of its column. Number `i` of tile `t` belongs to number
    // `t % 4 * 2 + i / 2` of the key's chunk `t / 4 * 8 + quarter * 2 + i % 2`.
    float tiles[TILES][4] = {};

    // Calls `visit(tile, offset)` for each of this lane's tiles that a key of `key_size` numbers has.
    // The offset is the tile's place among the `8 * key_size` numbers that store the slice.
    template <typename Visit>
    MEMBER void each_tile(int key_size, Visit visit) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const int sixteen = tile / 4 * 4 + quarter;
            if (16 * sixteen < key_size) visit(tiles[tile], (sixteen * 4 + tile % 4) * 32 + column * 4);
        }
    }

    MEMBER void load(const float* from, int key_size) {
        each_tile(key_size, [=](float (&tile)[4], int at) {
            const float4 four = load_four(from + at);
            tile[0] = four.x, tile[1] = four.y, tile[2] = four.z, tile[3] = four.w;
        });
    }

    MEMBER void store(float* to, int key_size) {
        each_tile(key_size, [=](float (&tile)[4], int at) {
            store_four(to + at, {tile[0], tile[1], tile[2], tile[3]});
        });
    }

    // Chunks `n` and `n + 8` of a key or a query, which hold a pair of numbers for each tile.
    struct Pairs {
        unsigned of[TILES];

        INLINE Pairs at(const uint4* chunks, int n) {
            const uint4 a = chunks[n], b = chunks[n + 8];
            return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
        }
    };

    // Stores what `take` returned. Only one lane of each column is sure to have got the result.
    template <int COLUMNS>
    MEMBER void give(float result, Turn<COLUMNS>& turn, int first) const {
        if (quarter == 2) turn.results[first + column] = Bf16(pack(result, 0));
    }

#if PORTABLE
    struct Inputs {
        Pairs keys[2], queries[2];
        Factors factors;
        Bf16 value;
    };

    // Loads this lane's inputs to a turn. The warp's columns start at `first` among its values.
    template <int COLUMNS>
    MEMBER Inputs inputs(const Turn<COLUMNS>& turn, int first) const {
        return {{Pairs::at(turn.key, 2 * quarter), Pairs::at(turn.key, 2 * quarter + 1)},
                {Pairs::at(turn.query, 2 * quarter), Pairs::at(turn.query, 2 * quarter + 1)},
                turn.factors,
                turn.values[first + column]};
    }

    // Takes one turn, and returns the previous row's result.
    MEMBER float take(const Inputs& in) {
        const auto number = [](const Pairs (&pairs)[2], int i) {
            const unsigned pair = pairs[i % 2].of[i / 4];
            return i % 4 < 2 ? first_of(pair) : second_of(pair);
        };
        float recall = 0, result = 0;
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++) {
            recall = fmaf(number(in.keys, i), tiles[i / 4][i % 4], recall);
            result = fmaf(number(in.queries, i), tiles[i / 4][i % 4], result);
        }
        const auto [decay, of_value, of_recall, of_result] = in.factors;
        const float change = fmaf(of_recall, sum_over<4>(recall), of_value * first_of(in.value));
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++) {
            tiles[i / 4][i % 4] = fmaf(number(in.keys, i), change, decay * tiles[i / 4][i % 4]);
        }
        return of_result * sum_over<4>(result);
    }
#else
    // To the tensor cores, a tile is 16 × 8: the slice's columns twice over, by eight numbers of
    // the key each time.
    struct Inputs {
        // The lane's part of the matrix that `S` is multiplied by to recall. Its eight columns are
        // the key's even chunks and its odd chunks, the same again, and then the query likewise.
        Pairs probe;
        Pairs key;
        Factors factors;
        Bf16 value;
    };

    // Loads this lane's inputs to a turn. The warp's columns start at `first` among its values.
    template <int COLUMNS>
    MEMBER Inputs inputs(const Turn<COLUMNS>& turn, int first) const {
        return {Pairs::at(column < 4 ? turn.key : turn.query, 2 * quarter + column % 2),
                Pairs::at(turn.key, column), turn.factors, turn.values[first + column]};
    }

    // Takes one turn, and returns the previous row's result.
    MEMBER float take(const Inputs& in) {
        // Several sums let a product start before the one before it has ended.
        constexpr int SUMS = 4;
        float sums[SUMS][4] = {};
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const unsigned pair = in.probe.of[tile];
            multiply_floats(sums[tile % SUMS], tiles[tile], first_of(pair), second_of(pair));
        }
        // A column's first two lanes get `key · S`, and its other two get `query · S`.
        float dot = sums[0][0] + sums[0][3];
#pragma unroll
        for (int i = 1; i < SUMS; i++) dot += sums[i][0] + sums[i][3];

        // The first lane supplies the change's leading bits, the second what those leave, and the
        // others nothing.
        const auto [decay, of_value, of_recall, of_result] = in.factors;
        const float change = fmaf(of_recall, dot, of_value * first_of(in.value));
        const unsigned supplied = quarter == 0 ? 0 : 0xffff0000u;
        const unsigned rest =
            __float_as_uint(change - __uint_as_float(__float_as_uint(change) & supplied));
        const unsigned upper = __byte_perm(rest, 0, quarter < 2 ? 0x4432 : 0x4444);
        const unsigned lower = rest & (quarter < 2 ? 0xffff0000u : 0);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
#pragma unroll
            for (float& number : tiles[tile]) number *= decay;
            multiply_short(tiles[tile], upper, lower, in.key.of[tile]);
        }
        return of_result * dot;
    }
#endif
};
