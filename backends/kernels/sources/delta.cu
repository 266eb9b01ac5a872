// The gated delta rule. Both kernels take a span's rows one by one through the same `Slice`, so a
// row gets the same bits whether it is read or decoded, and wherever its prompt was cut.
//
// A state holds each value head's slices one after another.

struct DeltaArgs {
    const Span* table;
    int states_at;
    const Bf16* qkv;
    const Bf16* gates;
    const float* decay;
    const float* bias;
    Bf16* out;
    // This operation's part of the first state, and how many numbers apart the states lie.
    float* states;
    Wide state_numbers;
    int key_heads, value_heads, key_size, value_size, rotates, gates_stride;
    // Only for `delta_decode`: the gated norm that follows, unless `norm_gains` is null.
    const float* norm_gains;
    const Bf16* norm_gates;
    int norm_gates_stride, with_silu;
    float epsilon;
};

// The lanes that prepare one turn.
constexpr int TURN_LANES = 8;

// A block's work: up to `COLUMNS` columns of one value head, for one span.
template <int COLUMNS>
struct DeltaBlock {
    const DeltaArgs& p;
    int across = (p.value_size + COLUMNS - 1) / COLUMNS;
    int first_column = blockIdx.x % across * COLUMNS, head = blockIdx.x / across % p.value_heads;
    int key_head = p.rotates ? head % p.key_heads : head / (p.value_heads / p.key_heads);
    int index = blockIdx.x / across / p.value_heads;
    Span span = p.table[index];
    SpanStates states = SpanStates::of(p.table, p.states_at, index);
    float rate = p.decay[head], bias = p.bias[head];
    // The first of this warp's columns, within the block.
    int own = threadIdx.x / WARP * 8;

    INLINE int padded(int width) { return (width + STEP - 1) / STEP * STEP; }

    MEMBER bool has_slice() const { return own < COLUMNS && first_column + own < p.value_size; }

    MEMBER float* slice_in(int state) const {
        const Wide column = Wide(head) * p.value_size + first_column + own;
        return p.states + state * p.state_numbers + column * p.key_size;
    }

    MEMBER int out_stride() const { return padded(p.value_heads * p.value_size); }

    // Where the block's results for the span's first row go.
    MEMBER Bf16* out() const {
        return p.out + Wide(span.first_row) * out_stride() + head * p.value_size + first_column;
    }

    // What one of `TURN_LANES` lanes loads for a turn. All that the span lacks is zeros.
    struct Fetched {
        uint4 key[2], query[2], values[(COLUMNS / 8 + TURN_LANES - 1) / TURN_LANES];
        Bf16 b, a;
    };

    MEMBER Fetched fetch(int turn) const {
        const int keys = p.key_heads * p.key_size, lane = threadIdx.x % TURN_LANES;
        const int stride = padded(2 * keys + p.value_heads * p.value_size);
        const Wide row = span.first_row + turn;
        const Bf16* numbers = p.qkv + row * stride;
        const bool has_row = turn < span.rows, follows_row = turn > 0 && turn <= span.rows;
        Fetched it = {};
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int at = 8 * (lane + i * TURN_LANES);
            const Bf16* query = numbers + key_head * p.key_size + at;
            it.key[i] = eight_at(query + keys, has_row && at < p.key_size);
            it.query[i] = eight_at(query - stride, follows_row && at < p.key_size);
        }
#pragma unroll
        for (int i = 0; 8 * TURN_LANES * i < COLUMNS; i++) {
            const int at = 8 * (lane + i * TURN_LANES), column = first_column + at;
            const bool wanted = has_row && at < COLUMNS && column < p.value_size;
            it.values[i] = eight_at(numbers + 2 * keys + head * p.value_size + column, wanted);
        }
        const Bf16* gates = p.gates + row * p.gates_stride + head;
        if (has_row) it.b = gates[0], it.a = gates[p.value_heads];
        return it;
    }

    // Puts a turn's numbers and factors in shared memory. The whole warp must call this.
    MEMBER void prepare(const Fetched& it, Turn<COLUMNS>& turn) const {
        const int lane = threadIdx.x % TURN_LANES;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            turn.key[lane + i * TURN_LANES] = it.key[i];
            turn.query[lane + i * TURN_LANES] = it.query[i];
        }
#pragma unroll
        for (int i = 0; 8 * TURN_LANES * i < COLUMNS; i++) {
            const int at = 8 * (lane + i * TURN_LANES);
            if (at < COLUMNS) eight_at(turn.values + at) = it.values[i];
        }
        const auto inverse_norm = [](const uint4 (&chunks)[2]) {
            const float own = Eight::of(chunks[0]).add_squares(0) + Eight::of(chunks[1]).add_squares(0);
            return rsqrtf(sum_over<TURN_LANES>(own) + 1e-6f);
        };
        const float of_key = inverse_norm(it.key), of_query = inverse_norm(it.query);
        const float a = first_of(it.a) + bias;
        const float decay = expf(rate * (a > 20 ? a : log1pf(expf(a))));
        const float of_value = __fdividef(of_key, 1 + __expf(-first_of(it.b)));
        const float of_result = of_query * rsqrtf(p.key_size);
        if (lane == 0) turn.factors = {decay, of_value, -of_value * of_key * decay, of_result};
    }

    // Copies the results of turn `number` to the row before it, if the span has that row.
    MEMBER void deliver(int number, Turn<COLUMNS>& turn) const {
        static_assert(COLUMNS <= 8 * TURN_LANES, "a lane copies at most eight results");
        const int at = threadIdx.x % TURN_LANES * 8;
        if (number > 0 && number <= span.rows && at < COLUMNS && first_column + at < p.value_size) {
            eight_at(out() + Wide(number - 1) * out_stride() + at) = eight_at(turn.results + at);
        }
    }
};

// A warp's way through a span of any length, with the states that it writes on the way.
struct SliceWalk {
    const DeltaBlock<DELTA_COLUMNS>& block;
    Slice slice = {};
    // How many of the span's states have been written, and the next of them.
    int written = 0;
    Snapshot write = block.states.write(block.p.table, block.span, 0);

    // Takes the turns from `first` to just before `end`. It loads each turn's inputs during the turn
    // before, so `turns` must end with a spare one.
    MEMBER void take(Turn<DELTA_COLUMNS>* turns, int first, int end) {
        const int position = block.span.position;
        for (int turn = first; turn < end;) {
            if (turn == write.at - position) {
                slice.store(block.slice_in(write.state), block.p.key_size);
                write = block.states.write(block.p.table, block.span, ++written);
                // After the last state, only the turn that gives the last result is left.
                if (written > block.states.snapshots) write.at++;
                continue;
            }
            Slice::Inputs inputs = slice.inputs(*turns, block.own);
            const auto take_one = [&] {
                const Slice::Inputs ahead = slice.inputs(turns[1], block.own);
                slice.give(slice.take(inputs), *turns, block.own);
                inputs = ahead, turns++, turn++;
            };
            // Several turns with no branch between them let the compiler overlap their chains' ends.
            constexpr int SEVERAL = 8;
            const int stop = min(end, write.at - position);
#pragma unroll 1
            while (turn + SEVERAL <= stop) {
#pragma unroll
                for (int i = 0; i < SEVERAL; i++) take_one();
            }
#pragma unroll 1
            while (turn < stop) take_one();
        }
    }
};

// Takes spans of any length, in stages of `DELTA_TURNS` turns. Half of a block's warps each hold a
// slice. Meanwhile the other half deliver the previous stage's results from the other buffer, prepare
// the next stage there, and fetch the one after. The halves meet once before each stage and at the end.
KERNEL(delta_read, DeltaArgs, 2 * DELTA_COLUMNS / 8 * WARP, 2) {
    typedef DeltaBlock<DELTA_COLUMNS> Block;
    constexpr int HALF = DELTA_COLUMNS / 8 * WARP, PASS = HALF / TURN_LANES;
    __shared__ Turn<DELTA_COLUMNS> buffers[2][DELTA_TURNS + 1];
    const Block block = {p};
    const int turns = block.span.rows + 1, stages = (turns + DELTA_TURNS - 1) / DELTA_TURNS;
    await_previous_kernel();

    if (threadIdx.x < HALF) {
        SliceWalk walk = {block};
        if (block.has_slice() && block.states.from != NO_STATE) {
            walk.slice.load(block.slice_in(block.states.from), p.key_size);
        }
        __syncthreads();
        for (int stage = 0; stage < stages; stage++) {
            const int first = stage * DELTA_TURNS, end = min(first + DELTA_TURNS, turns);
            if (block.has_slice()) walk.take(buffers[stage % 2], first, end);
            __syncthreads();
        }
        return;
    }

    const int own = (threadIdx.x - HALF) / TURN_LANES;
    Block::Fetched fetched[DELTA_TURNS / PASS];
#pragma unroll
    for (int i = 0; i < DELTA_TURNS / PASS; i++) fetched[i] = block.fetch(own + i * PASS);
    for (int stage = 0; stage < stages + 2; stage++) {
        const int first = stage * DELTA_TURNS + own;
#pragma unroll
        for (int i = 0; i < DELTA_TURNS / PASS; i++) {
            Turn<DELTA_COLUMNS>& turn = buffers[stage % 2][own + i * PASS];
            block.deliver(first + i * PASS - 2 * DELTA_TURNS, turn);
            if (stage < stages) block.prepare(fetched[i], turn);
        }
#pragma unroll
        for (int i = 0; i < DELTA_TURNS / PASS; i++) {
            fetched[i] = block.fetch(first + i * PASS + DELTA_TURNS);
        }
        if (stage <= stages) __syncthreads();
    }
}

// Takes spans of one row. A block has a whole head, so it can also apply the gated norm.
KERNEL(delta_decode, DeltaArgs, DELTA_HEAD / 8 * WARP, 2) {
    __shared__ Turn<DELTA_HEAD> turns[WARP / TURN_LANES];
    const DeltaBlock<DELTA_HEAD> block = {p};
    const SpanStates& states = block.states;
    const bool has_slice = block.has_slice(), restores = has_slice && states.from != NO_STATE;
    if (threadIdx.x % WARP == 0) {
        if (restores) prefetch(block.slice_in(states.from), 8 * p.key_size * 4);
        if (threadIdx.x == 0 && p.norm_gains) prefetch(p.norm_gains, p.value_size * 4);
    }
    await_previous_kernel();

    if (threadIdx.x < WARP) {
        block.prepare(block.fetch(threadIdx.x / TURN_LANES), turns[threadIdx.x / TURN_LANES]);
    }
    Slice slice;
    if (restores) slice.load(block.slice_in(states.from), p.key_size);
    __syncthreads();
    if (has_slice) {
        slice.take(slice.inputs(turns[0], block.own));
        for (int index = 0; index <= states.snapshots; index++) {
            slice.store(block.slice_in(states.write(p.table, block.span, index).state), p.key_size);
        }
        slice.give(slice.take(slice.inputs(turns[1], block.own)), turns[1], block.own);
    }

    HeadNorm norm = {p.value_size};
    const bool has_numbers = threadIdx.x < NORM_LANES && norm.has_numbers();
    uint4 gates = {};
    if (has_numbers && p.norm_gains) {
        const Bf16* row = p.norm_gates + Wide(block.span.first_row) * p.norm_gates_stride;
        gates = eight_at(row + block.head * p.value_size + norm.first, true);
        norm.load_gains(p.norm_gains);
    }
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    uint4 numbers = eight_at(turns[1].results + norm.first, has_numbers);
    if (p.norm_gains) numbers = norm.apply(numbers, gates, p.epsilon, p.with_silu);
    if (has_numbers) eight_at(block.out() + norm.first) = numbers;
}
