// The kernels that work on heads: their norms, rope, and attention over the paged cache.
//
// A page holds each KV head's keys as [number][position] and then its values as [position][number].
// Neighbouring work-items then read neighbouring memory in both halves of attention.

#include <limits>

#include "kernel.hpp"

namespace laneway {

// The positions in a page. Attention has one work-item for each.
constexpr size_t PAGE = ITEMS;
// The queries in a work-group. They share a request and a KV head, so a page is read once for all.
constexpr size_t QUERIES = 8;

static size_t qkv_width(const Paged &step) {
    return (step.query_heads + 2 * step.kv_heads) * step.size;
}

// The address of one head's keys in the page that holds a span's `position`. The values follow
// them.
static bf16 *page_of(const Paged &step, Span span, size_t position, size_t head) {
    size_t page = step.table[span.pages_at + position / PAGE];
    return step.cache + (page * step.kv_heads + head) * 2 * PAGE * step.size;
}

void norm_heads(Queue queue, Bf16Rows qkv, const float *query_gains, const float *key_gains,
                float epsilon, size_t query_heads, size_t kv_heads, size_t size) {
    size_t normed = query_heads + kv_heads;
    each_group(queue, qkv.rows * normed, [=](WorkGroup group, size_t index) {
        size_t row = index / normed, head = index % normed;
        bf16 *x = row_at(qkv, row) + head * size;
        norm_row(group, x, head < query_heads ? query_gains : key_gains, nullptr, epsilon, x, size);
    });
}

void rope_and_cache(Queue queue, Paged step, bf16 *qkv, Rope rope) {
    size_t half = step.size / 2, pairs = (step.query_heads + step.kv_heads) * half;
    each_number(queue, step.rows, pairs, [=](size_t row, size_t index) {
        Span span = span_at(step.table, span_of_row(step.table, step.spans, row));
        size_t position = span.position + row - span.first_row;
        size_t head = index / half, pair = index % half;
        bf16 *x = qkv + row * qkv_width(step) + head * step.size;
        // The numbers that don't rotate are taken in neighbouring pairs.
        bool rotates = pair < rope.pairs;
        size_t i = rotates ? pair : 2 * pair, j = i + (rotates ? rope.pairs : 1);

        bf16 first = x[i], second = x[j];
        if (rotates) {
            size_t coordinate = position;
            if (rope.coordinates) {
                size_t axis = rope.width >> i & 1 ? 2 : rope.height >> i & 1;
                coordinate = rope.coordinates[3 * row + axis];
            }
            float angle = static_cast<float>(coordinate) * rope.frequencies[i];
            float sin = sycl::sin(angle), cos = sycl::cos(angle);
            float a = widen(first), b = widen(second);
            first = narrow(a * cos - b * sin);
            second = narrow(b * cos + a * sin);
        }
        if (head < step.query_heads) {
            x[i] = first;
            x[j] = second;
            return;
        }
        bf16 *keys = page_of(step, span, position, head - step.query_heads);
        keys[i * PAGE + position % PAGE] = first;
        keys[j * PAGE + position % PAGE] = second;
        bf16 *value = keys + (PAGE + position % PAGE) * step.size;
        value[i] = x[step.kv_heads * step.size + i];
        value[j] = x[step.kv_heads * step.size + j];
    });
}

namespace {

// A work-group's queries. A span's queries for one KV head are numbered by row, and then by head.
// `sharing` is how many query heads share that KV head.
struct Tile {
    Span span;
    size_t kv_head, sharing, first, count;

    // Queries past the end of the tile repeat its last one, so that loops have a fixed length.
    size_t index(size_t query) const { return first + sycl::min(query, count - 1); }
    size_t row(size_t query) const { return span.first_row + index(query) / sharing; }
    size_t head(size_t query) const { return kv_head * sharing + index(query) % sharing; }
    u32 position(size_t query) const { return span.position + index(query) / sharing; }
};

// Finds the step's tile of queries with this `index`. If `index` is past the last one, it returns a
// tile without queries.
Tile find_tile(const Paged &step, size_t index, size_t kv_head) {
    size_t sharing = step.query_heads / step.kv_heads, first = index * QUERIES;
    for (size_t at = 0; at < step.spans; at++) {
        Span span = span_at(step.table, at);
        size_t queries = span.rows * sharing;
        if (first < queries) {
            return {span, kv_head, sharing, first, sycl::min(QUERIES, queries - first)};
        }
        first -= div_ceil(queries, QUERIES) * QUERIES;
    }
    return {};
}

// A work-group's local memory. Each entry of an array is QUERIES numbers, one for each query.
struct Scratch {
    float *queries; // An entry for each number of a head.
    float *sums;    // An entry for each number of a head: the weighted sum of the values so far.
    float *weights; // An entry for each position of the current page.
};

// Attends to the KV pages in order with a running softmax, so only one page's scores exist at a
// time.
void attend(WorkGroup group, const Paged &step, const Tile &tile, const bf16 *qkv, float scale,
            u32 length, Scratch local, bf16 *out) {
    constexpr float NEVER = -std::numeric_limits<float>::infinity();
    size_t item = group.get_local_id(0), size = step.size;
    u32 seen[QUERIES];
    float highest[QUERIES], total[QUERIES];
    for (size_t q = 0; q < QUERIES; q++) {
        seen[q] = length ? length : tile.position(q) + 1;
        highest[q] = NEVER;
        total[q] = 0;
        const bf16 *query = qkv + tile.row(q) * qkv_width(step) + tile.head(q) * size;
        for (size_t i = item; i < size; i += ITEMS) {
            local.queries[i * QUERIES + q] = widen(query[i]);
            local.sums[i * QUERIES + q] = 0;
        }
    }
    sycl::group_barrier(group);

    for (size_t start = 0, end = seen[QUERIES - 1]; start < end; start += PAGE) {
        const bf16 *keys = page_of(step, tile.span, start, tile.kv_head);
        float scores[QUERIES] = {}, fading[QUERIES];
        for (size_t i = 0; i < size; i++) {
            float key = widen(keys[i * PAGE + item]);
            for (size_t q = 0; q < QUERIES; q++) {
                scores[q] += key * local.queries[i * QUERIES + q];
            }
        }
        for (size_t q = 0; q < QUERIES; q++) {
            float score = start + item < seen[q] ? scale * scores[q] : NEVER;
            float top = sycl::reduce_over_group(group, score, highest[q], sycl::maximum<float>());
            float weight = sycl::exp(score - top);
            fading[q] = sycl::exp(highest[q] - top);
            highest[q] = top;
            total[q] = total[q] * fading[q] + weight;
            local.weights[item * QUERIES + q] = weight;
        }
        sycl::group_barrier(group);

        // Values from `end` on may be NaN, which a weight of zero would not hide.
        size_t filled = sycl::min(PAGE, end - start);
        for (size_t i = item; i < size; i += ITEMS) {
            float sums[QUERIES] = {};
            for (size_t at = 0; at < filled; at++) {
                float value = widen(keys[(PAGE + at) * size + i]);
                for (size_t q = 0; q < QUERIES; q++) {
                    sums[q] += value * local.weights[at * QUERIES + q];
                }
            }
            for (size_t q = 0; q < QUERIES; q++) {
                local.sums[i * QUERIES + q] = local.sums[i * QUERIES + q] * fading[q] + sums[q];
            }
        }
        sycl::group_barrier(group);
    }

    for (size_t q = 0; q < tile.count; q++) {
        float whole = sycl::reduce_over_group(group, total[q], sycl::plus<float>());
        bf16 *result = out + (tile.row(q) * step.query_heads + tile.head(q)) * size;
        for (size_t i = item; i < size; i += ITEMS) {
            result[i] = narrow(local.sums[i * QUERIES + q] / whole);
        }
    }
}

} // namespace

void attention(Queue queue, Paged step, const bf16 *qkv, float scale, u32 length, bf16 *out) {
    // A tile is up to `QUERIES` queries of one span. This count of tiles is enough even if each
    // span's last tile holds a single query.
    size_t queries = step.rows * (step.query_heads / step.kv_heads);
    size_t tiles = (queries + step.spans * (QUERIES - 1)) / QUERIES, part = step.size * QUERIES;
    sycl::queue(queue).submit([&](sycl::handler &handler) {
        sycl::local_accessor<float> memory(2 * part + PAGE * QUERIES, handler);
        sycl::nd_range<1> grid(tiles * step.kv_heads * ITEMS, ITEMS);
        handler.parallel_for(grid, [=](sycl::nd_item<1> item) {
            size_t index = item.get_group(0);
            Tile tile = find_tile(step, index % tiles, index / tiles);
            if (tile.count > 0) {
                Scratch local{&memory[0], &memory[part], &memory[2 * part]};
                attend(item.get_group(), step, tile, qkv, scale, length, local, out);
            }
        });
    });
}

} // namespace laneway
