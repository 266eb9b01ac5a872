// The kernels around the experts' matmuls: routing, and moving rows and weights into place.
//
// No kernel uses an atomic, so the same step always lays its rows out in the same way.

#include <array>

#include "kernel.hpp"

namespace laneway {

// The most experts in a group. It must equal laneway_device::groups::GROUP.
constexpr size_t GROUP = 16;

// A key that orders by score, and on a tie puts the lower index first. No two experts have the same
// key, even with NaN, so a row always gets experts that exist and differ.
static std::uint64_t sort_key(float score, u32 expert) {
    u32 bits = sycl::bit_cast<u32>(score == 0 ? 0.0f : score);
    u32 ordered = bits >> 31 ? ~bits : bits | 1u << 31;
    return std::uint64_t{ordered} << 32 | (~expert - 1);
}

static u32 expert_of(std::uint64_t sort_key) { return ~(static_cast<u32>(sort_key) + 1); }

// The row of the experts' buffers that belongs to a route.
static size_t row_of(const Routes &routes, size_t route) {
    return size_t{routes.starts[routes.experts[route]]} + routes.ranks[route];
}

static void choose(WorkGroup group, const float *scores, const Routes &routes, size_t row,
                   bool renormalise) {
    u32 *experts = routes.experts + row * routes.per_row;
    std::uint64_t last = UINT64_MAX;
    for (size_t choice = 0; choice < routes.per_row; choice++) {
        std::uint64_t best = 0;
        for (u32 expert = group.get_local_id(0); expert < routes.count; expert += ITEMS) {
            std::uint64_t next = sort_key(scores[expert], expert);
            best = next < last && next > best ? next : best;
        }
        last = sycl::reduce_over_group(group, best, sycl::maximum<std::uint64_t>());
        if (group.leader()) {
            experts[choice] = expert_of(last);
        }
    }
    if (group.leader()) {
        auto weight = [=](size_t expert) { return sycl::exp(scores[expert] - scores[experts[0]]); };
        float total = 0;
        for (size_t at = 0; at < (renormalise ? routes.per_row : routes.count); at++) {
            total += weight(renormalise ? experts[at] : at);
        }
        for (size_t choice = 0; choice < routes.per_row; choice++) {
            routes.shares[row * routes.per_row + choice] = weight(experts[choice]) / total;
        }
    }
}

// Gives each route to `expert` its index among that expert's routes, and returns how many there
// are.
static u32 rank(WorkGroup group, const Routes &routes, size_t expert) {
    size_t all = routes.rows * routes.per_row, each = div_ceil(all, ITEMS);
    size_t first = group.get_local_id(0) * each, end = sycl::min(first + each, all);
    u32 found = 0;
    for (size_t route = first; route < end; route++) {
        found += routes.experts[route] == expert;
    }
    u32 next = sycl::exclusive_scan_over_group(group, found, sycl::plus<u32>());
    for (size_t route = first; route < end; route++) {
        if (routes.experts[route] == expert) {
            routes.ranks[route] = next++;
        }
    }
    return sycl::group_broadcast(group, next, ITEMS - 1);
}

void route(Queue queue, const float *scores, Routes routes, bool renormalise, u32 *counts) {
    each_group(queue, routes.rows, [=](WorkGroup group, size_t row) {
        choose(group, scores + row * routes.count, routes, row, renormalise);
    });
    each_group(queue, routes.count, [=](WorkGroup group, size_t expert) {
        if (u32 count = rank(group, routes, expert); group.leader()) {
            counts[expert] = count;
        }
    });
}

void scatter(Queue queue, Routes routes, Bf16Rows x, bf16 *out) {
    each_number(queue, routes.rows * routes.per_row, x.width, [=](size_t route, size_t i) {
        out[row_of(routes, route) * x.width + i] = row_at(x, route / routes.per_row)[i];
    });
}

void gather_weights(Queue queue, const bf16 *all, rust::Slice<const u32> experts, bf16 *out,
                    size_t apart) {
    // The kernel gets its own copy of the ids, since `experts` may be freed before it runs.
    std::array<u32, GROUP> ids{};
    for (size_t slot = 0; slot < experts.size(); slot++) {
        ids.at(slot) = experts[slot];
    }
    // Each work-item copies 16 bytes. With fewer, the cost of the work-items outweighs the copy.
    auto from = reinterpret_cast<const sycl::uint4 *>(all);
    auto to = reinterpret_cast<sycl::uint4 *>(out);
    size_t vectors = apart * sizeof(bf16) / sizeof(*to);
    each_number(queue, experts.size(), vectors, [=](size_t slot, size_t i) {
        to[slot * vectors + i] = from[ids[slot] * vectors + i];
    });
}

void combine(Queue queue, Routes routes, const float *results, float scale, F32Rows sum) {
    each_number(queue, sum.rows, sum.width, [=](size_t row, size_t i) {
        float mixed = 0;
        for (size_t route = row * routes.per_row; route < (row + 1) * routes.per_row; route++) {
            mixed += routes.shares[route] * results[row_of(routes, route) * sum.width + i];
        }
        row_at(sum, row)[i] += scale * mixed;
    });
}

} // namespace laneway
