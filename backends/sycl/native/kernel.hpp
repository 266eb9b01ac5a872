// What the kernels share: bf16, a step's table, and two ways to launch.
//
// Work-items cooperate only as whole work-groups, so no kernel depends on the size of a sub-group.

#pragma once

#include "bridge.hpp"

namespace laneway {

// The work-items in a work-group.
constexpr size_t ITEMS = 64;

using WorkGroup = sycl::group<1>;

// One request's consecutive rows. It has the layout of laneway_device::Span.
struct Span {
    u32 first_row, rows, position, pages_at, output;
};

constexpr u32 NO_OUTPUT = ~0u, NO_STATE = ~0u;

inline Span span_at(const u32 *table, size_t index) {
    const u32 *words = table + 5 * index;
    return {words[0], words[1], words[2], words[3], words[4]};
}

// The index of the span that holds `row`, among a table's `spans`.
inline size_t span_of_row(const u32 *table, size_t spans, size_t row) {
    size_t low = 0, high = spans;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        (span_at(table, middle).first_row <= row ? low : high) = middle;
    }
    return low;
}

// The address of one row of an F32Rows or a Bf16Rows.
template <typename Rows> auto row_at(Rows all, size_t row) { return all.start + row * all.width; }

inline float widen(bf16 number) { return sycl::bit_cast<float>(u32{number} << 16); }

inline float widen(float number) { return number; }

// Rounds to the nearest bf16, and to the even one on a tie.
inline bf16 narrow(float number) {
    u32 bits = sycl::bit_cast<u32>(number);
    return sycl::isnan(number) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float sigmoid(float x) { return 1 / (1 + sycl::exp(-x)); }

inline size_t div_ceil(size_t count, size_t each) { return (count + each - 1) / each; }

// Runs `body(group, index)` in one work-group for each index below `count`.
template <typename Body> void each_group(sycl::queue queue, size_t count, Body body) {
    queue.parallel_for(sycl::nd_range<1>(count * ITEMS, ITEMS), [=](sycl::nd_item<1> item) {
        body(item.get_group(), item.get_group(0));
    });
}

// Runs `body(row, column)` in one work-item for each number of a grid.
template <typename Body>
sycl::event each_number(sycl::queue queue, size_t rows, size_t width, Body body) {
    sycl::nd_range<2> grid({rows, div_ceil(width, ITEMS) * ITEMS}, {1, ITEMS});
    return queue.parallel_for(grid, [=](sycl::nd_item<2> item) {
        if (size_t column = item.get_global_id(1); column < width) {
            body(item.get_global_id(0), column);
        }
    });
}

// The mean of `term(i)` over `i` below `count`. Every work-item of the group gets the result.
template <typename Term> float mean(WorkGroup group, size_t count, Term term) {
    float sum = 0;
    for (size_t i = group.get_local_id(0); i < count; i += ITEMS) {
        sum += term(i);
    }
    return sycl::reduce_over_group(group, sum, sycl::plus<float>()) / count;
}

// Norms one row. `out` may be the same as `x`. With a bias it is a layer norm, and otherwise an RMS
// norm.
template <typename Number>
void norm_row(WorkGroup group, const Number *x, const float *gains, const float *bias,
              float epsilon, bf16 *out, size_t width) {
    float centre = bias ? mean(group, width, [=](size_t i) { return widen(x[i]); }) : 0;
    auto centred = [=](size_t i) { return widen(x[i]) - centre; };
    float variance = mean(group, width, [=](size_t i) { return centred(i) * centred(i); });
    float scale = sycl::rsqrt(variance + epsilon);
    for (size_t i = group.get_local_id(0); i < width; i += ITEMS) {
        out[i] = narrow(gains[i] * (centred(i) * scale) + (bias ? bias[i] : 0));
    }
}

} // namespace laneway
