// The causal convolution of each channel along a request's positions, followed by silu.
//
// A state keeps the last few rows in a ring: position `t` is in row `t % kept`. So a decode step
// writes one row of it and moves none.
//
// A thread takes four channels. A span's first `kept` rows are its edge, and only they need the old
// state. One thread both computes the edge and writes the new states, so a state can be updated in
// place. The span's other rows are cut into runs, which need only the step's own rows.

struct ConvolveArgs {
    const Span* table;
    int spans, states_at;
    const Bf16* x;
    const float* weights;
    Bf16* out;
    // This operation's part of the first state, and how many numbers apart the states lie.
    float* states;
    Wide state_numbers;
    int taps, dilation, channels, x_stride, out_stride;
};

struct Convolution {
    const ConvolveArgs& p;
    int channel;
    int kept = (p.taps - 1) * p.dilation;
    // The last weight is for the row itself. With fewer than `MOST_TAPS`, the first are zeros.
    float4 weights[MOST_TAPS] = {};

    MEMBER bool has(int tap) const { return tap >= MOST_TAPS - p.taps; }

    MEMBER void load_weights() {
#pragma unroll
        for (int tap = 0; tap < MOST_TAPS; tap++) {
            const int stored = tap - (MOST_TAPS - p.taps);
            if (has(tap)) weights[tap] = load_four(p.weights + Wide(stored) * p.channels + channel);
        }
    }

    MEMBER const Bf16* input(int row) const { return p.x + Wide(row) * p.x_stride + channel; }

    // Computes one row of results, where `numbers(tap)` is the input for each tap.
    template <typename Numbers>
    MEMBER void finish(int row, Numbers numbers) const {
        float4 sum = {};
#pragma unroll
        for (int tap = 0; tap < MOST_TAPS; tap++) {
            if (!has(tap)) continue;
            const float4 w = weights[tap], x = numbers(tap);
            sum = {fmaf(w.x, x.x, sum.x), fmaf(w.y, x.y, sum.y), fmaf(w.z, x.z, sum.z),
                   fmaf(w.w, x.w, sum.w)};
        }
        store_four(p.out + Wide(row) * p.out_stride + channel,
                   {gate(sum.x, 1), gate(sum.y, 1), gate(sum.z, 1), gate(sum.w, 1)});
    }

    // Where `state` keeps `position`, which may be up to `kept` below zero.
    MEMBER float* ring(int state, int position) const {
        const Wide row = unsigned(position + kept) % kept;
        return p.states + state * p.state_numbers + row * p.channels + channel;
    }

    MEMBER void edge(const Span& span, const SpanStates& states) const {
        // The input that is `row` rows into the span. Those before the span are in the old state.
        const auto numbers = [&](int row) -> float4 {
            if (row >= 0) return load_four(input(span.first_row + row));
            if (states.from == NO_STATE) return {};
            return load_four(ring(states.from, span.position + row));
        };
        for (int row = 0; row < min(kept, span.rows); row++) {
            float4 taps[MOST_TAPS] = {};
#pragma unroll
            for (int tap = 0; tap < MOST_TAPS; tap++) {
                if (has(tap)) taps[tap] = numbers(row - (MOST_TAPS - 1 - tap) * p.dilation);
            }
            finish(span.first_row + row, [&](int tap) { return taps[tap]; });
        }
        for (int index = 0; index <= states.snapshots; index++) {
            const auto [at, state] = states.write(p.table, span, index);
            const int end = at - span.position;
            const int first = state == states.from ? max(end - kept, 0) : end - kept;
            for (int row = first; row < end; row++) {
                store_four(ring(state, span.position + row), numbers(row));
            }
        }
    }

    // Computes up to `CONVOLVE_ROWS` rows that lie `dilation` apart, so that each input is loaded
    // once for all of its taps.
    MEMBER void run(const Span& span, int number) const {
        constexpr int BEFORE = MOST_TAPS - 1;
        const int stretch = CONVOLVE_ROWS * p.dilation, end = span.first_row + span.rows;
        const int first = span.first_row + kept + number / p.dilation * stretch + number % p.dilation;
        uint2 window[BEFORE + CONVOLVE_ROWS] = {};
#pragma unroll
        for (int i = 0; i < BEFORE + CONVOLVE_ROWS; i++) {
            const int row = first + (i - BEFORE) * p.dilation;
            if (has(i) && row < end) window[i] = *reinterpret_cast<const uint2*>(input(row));
        }
#pragma unroll
        for (int i = 0; i < CONVOLVE_ROWS; i++) {
            const int row = first + i * p.dilation;
            if (row >= end) return;
            finish(row, [&](int tap) { return four_of(window[i + tap]); });
        }
    }
};

// The blocks take the spans' edges first, and then the runs. A span's runs are numbered from
// `(first_row / (CONVOLVE_ROWS * dilation) + span's index) * dilation`, which leaves room for all.
KERNEL(convolve, ConvolveArgs, CONVOLVE_THREADS) {
    const int across = (p.channels + 4 * CONVOLVE_THREADS - 1) / (4 * CONVOLVE_THREADS);
    const int task = blockIdx.x / across, run = task - p.spans;
    const auto first_run = [&](int index, Span span) {
        return (span.first_row / (CONVOLVE_ROWS * p.dilation) + index) * p.dilation;
    };
    const int index = run < 0 ? task : find_span(p.table, p.spans, run, first_run);
    const Span span = p.table[index];
    const SpanStates states = SpanStates::of(p.table, p.states_at, index);
    Convolution convolution = {p, int(blockIdx.x % across * CONVOLVE_THREADS + threadIdx.x) * 4};
    const bool has_channels = convolution.channel < p.channels;
    if (has_channels) convolution.load_weights();
    if (run < 0 && has_channels && states.from != NO_STATE && threadIdx.x % 8 == 0) {
        const int bytes = 4 * min(32, p.channels - convolution.channel);
        for (int row = 0; row < convolution.kept; row++) {
            prefetch(convolution.ring(states.from, row), bytes);
        }
    }
    // A read's delta rule wants a multiprocessor for each block. If it started while these blocks
    // drain, its blocks would crowd onto the first multiprocessors to come free.
    if (gridDim.x == p.spans * across) {
        await_previous_kernel();
    } else {
        outlast_previous_kernel();
    }
    if (!has_channels) return;
    if (run < 0) {
        convolution.edge(span, states);
    } else {
        convolution.run(span, run - first_run(index, span));
    }
}
