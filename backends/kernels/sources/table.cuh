// The step's table of spans and pages, and the layout of the KV cache.

// One request's consecutive rows. It has the layout of `laneway_device::Span`.
struct Span {
    int first_row, rows, position, pages_at, output;
};

constexpr int NO_OUTPUT = -1;

// The index of the last span whose `start(index, span)` is at most `target`. Starts must grow with
// the index.
template <typename Start>
INLINE int find_span(const Span* spans, int count, int target, Start start) {
    int low = 0, high = count - 1;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (start(middle, spans[middle]) <= target) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

INLINE const int* pages_of(const Span* table, const Span& span) {
    return reinterpret_cast<const int*>(table) + span.pages_at;
}

// Where one of the step's rows lies in its request.
struct Place {
    const int* pages;
    int position;

    INLINE Place of_row(const Span* table, int spans, int row) {
        const auto first_row = [](int, Span span) { return span.first_row; };
        const Span span = table[find_span(table, spans, row, first_row)];
        return {pages_of(table, span), span.position + row - span.first_row};
    }

    MEMBER int page() const { return pages[position / PAGE]; }
};

// Where one head's keys start in a layer's cache. `PAGE` rows of keys are followed by their values.
INLINE Wide keys_at(int page, int kv_head, int kv_heads) {
    return (Wide(page) * kv_heads + kv_head) * (2 * PAGE * HEAD);
}
