// The kernels that work number by number. A thread takes four numbers, so that even one wide row is
// spread over several blocks.

// The row, and the first of the four numbers in it, that this thread takes.
struct Four {
    Wide row;
    int at;

    // Rows have `stride` numbers. A thread whose `at` is not below that has nothing to do.
    INLINE Four find(int stride) {
        const unsigned blocks = (stride + 4 * ROW_THREADS - 1) / (4 * ROW_THREADS);
        return {blockIdx.x / blocks, int(blockIdx.x % blocks * ROW_THREADS + threadIdx.x) * 4};
    }
};

struct SiluArgs {
    const Bf16* x;
    float scale;
    Bf16* out;
    // `width` is that of `out`. `x` may be wider.
    int x_stride, width, stride;
};

KERNEL(silu, SiluArgs, ROW_THREADS) {
    const Four own = Four::find(p.stride);
    await_previous_kernel();
    if (own.at >= p.stride) return;
    const auto one = [&](float x, int i) {
        return own.at + i < p.width ? gate(p.scale * x, 1) : 0;
    };
    const float4 x = load_four(p.x + own.row * p.x_stride + own.at);
    store_four(p.out + own.row * p.stride + own.at,
               {one(x.x, 0), one(x.y, 1), one(x.z, 2), one(x.w, 3)});
}

struct RoundRowsArgs {
    const float* x;
    Bf16* out;
    int stride;
};

KERNEL(round_rows, RoundRowsArgs, ROW_THREADS) {
    const Four own = Four::find(p.stride);
    const Wide at = own.row * p.stride + own.at;
    await_previous_kernel();
    if (own.at < p.stride) store_four(p.out + at, load_four(p.x + at));
}

struct AddRowsArgs {
    const Bf16* x;
    float* sum;
    int stride;
};

KERNEL(add_rows, AddRowsArgs, ROW_THREADS) {
    const Four own = Four::find(p.stride);
    const Wide at = own.row * p.stride + own.at;
    await_previous_kernel();
    if (own.at >= p.stride) return;
    store_four(p.sum + at, add_scaled(1, load_four(p.x + at), load_four(p.sum + at)));
}

struct CopyOutputsArgs {
    const Span* table;
    const Bf16* x;
    Bf16* out;
    int stride;
};

// Copies the last row of each span that has an output. The grid has a row for each span.
KERNEL(copy_outputs, CopyOutputsArgs, ROW_THREADS) {
    const Four own = Four::find(p.stride);
    const Span span = p.table[own.row];
    await_previous_kernel();
    if (span.output == NO_OUTPUT || own.at >= p.stride) return;
    const Wide last = span.first_row + span.rows - 1;
    store_four(p.out + Wide(span.output) * p.stride + own.at,
               load_four(p.x + last * p.stride + own.at));
}
