// The kernels that carry a recurrent state along a request's positions: the convolution and the
// delta rule.
//
// Each number of a state is read and written by one work-item, so a span may overwrite the state that
// it starts from.

#include "kernel.hpp"

namespace laneway {

namespace {

// The states that one span uses, as laneway_device::Batch::set_states lays them out.
struct Access {
    Span span;
    const float *from; // Null before position 0.
    float *to;
    const u32 *snapshots;
    size_t snapshot_count;
};

float *state_at(const States &step, u32 id) { return step.first + id * step.apart; }

Access access_of(const States &step, size_t span) {
    const u32 *words = step.table + step.states_at + 4 * span;
    return {span_at(step.table, span), words[0] == NO_STATE ? nullptr : state_at(step, words[0]),
            state_at(step, words[1]), step.table + words[2], words[3]};
}

// One channel of a convolution's inputs, which are the `kept` rows of the state and then the span's.
float input_at(const Access &it, Bf16Rows x, size_t kept, size_t channels, size_t index,
               size_t channel) {
    if (index >= kept) {
        return widen(row_at(x, it.span.first_row + index - kept)[channel]);
    }
    return it.from ? it.from[index * channels + channel] : 0;
}

// The factor that gives `x` a length of 1. Every work-item of the group gets it.
float inverse_length(WorkGroup group, const bf16 *x, size_t size) {
    float squares = size * mean(group, size, [=](size_t i) { return widen(x[i]) * widen(x[i]); });
    return sycl::rsqrt(squares + 1e-6f);
}

} // namespace

// A state holds its rows from oldest to newest.
void convolve(Queue queue, States step, Bf16Rows x, const float *weights, size_t taps,
              size_t dilation, Bf16Rows out) {
    size_t kept = (taps - 1) * dilation, channels = out.width;
    each_number(queue, out.rows, channels, [=](size_t row, size_t channel) {
        Access it = access_of(step, span_of_row(step.table, step.spans, row));
        float sum = 0;
        for (size_t tap = 0; tap < taps; tap++) {
            size_t index = row - it.span.first_row + tap * dilation;
            sum += weights[tap * channels + channel] *
                   input_at(it, x, kept, channels, index, channel);
        }
        row_at(out, row)[channel] = narrow(sum * sigmoid(sum));
    });
    each_number(queue, step.spans, channels, [=](size_t span, size_t channel) {
        Access it = access_of(step, span);
        auto keep = [&](float *state, size_t rows) {
            for (size_t row = 0; row < kept; row++) {
                state[row * channels + channel] =
                    input_at(it, x, kept, channels, rows + row, channel);
            }
        };
        for (size_t i = 0; i < it.snapshot_count; i++) {
            keep(state_at(step, it.snapshots[2 * i + 1]), it.snapshots[2 * i] - it.span.position);
        }
        // `to` may be `from`, so it goes last. Its rows only move towards the start.
        keep(it.to, it.span.rows);
    });
}

// A state holds each head's matrix as [key number][value number]. A work-item takes one column of one
// matrix through all of a span's rows.
void delta_rule(Queue queue, States step, Bf16Rows qkv, Bf16Rows gates, DeltaNet net,
                Bf16Rows out) {
    size_t size = net.key_size, width = net.value_size, blocks = div_ceil(width, ITEMS);
    each_group(queue, step.spans * net.values * blocks, [=](WorkGroup group, size_t index) {
        Access it = access_of(step, index / blocks / net.values);
        size_t head = index / blocks % net.values;
        size_t key_head = net.rotates ? head % net.keys : head / (net.values / net.keys);
        size_t column = index % blocks * ITEMS + group.get_local_id(0);
        size_t first = head * size * width + column, taken = 0;
        const float *before = it.from;

        for (size_t done = 0; done < it.span.rows; done++, before = it.to) {
            size_t row = it.span.first_row + done;
            const bf16 *query = row_at(qkv, row) + key_head * size, *key = query + net.keys * size;
            float query_scale = inverse_length(group, query, size) * sycl::rsqrt(float(size));
            float key_scale = inverse_length(group, key, size);
            // A work-item without a column only helps with the lengths.
            if (column >= width) {
                continue;
            }
            const bf16 *b = row_at(gates, row) + head;
            float a = widen(b[net.values]) + net.bias[head];
            float kept = sycl::exp(net.decay[head] * (a > 20 ? a : sycl::log1p(sycl::exp(a))));
            auto decayed = [=](size_t i) { return before ? kept * before[first + i * width] : 0; };

            float recalled = 0, result = 0;
            for (size_t i = 0; i < size; i++) {
                recalled += widen(key[i]) * decayed(i);
            }
            float value = widen(row_at(qkv, row)[2 * net.keys * size + head * width + column]);
            float change = key_scale * sigmoid(widen(*b)) * (value - key_scale * recalled);
            for (size_t i = 0; i < size; i++) {
                float updated = decayed(i) + widen(key[i]) * change;
                it.to[first + i * width] = updated;
                result += widen(query[i]) * updated;
            }
            row_at(out, row)[head * width + column] = narrow(query_scale * result);

            if (taken < it.snapshot_count &&
                it.snapshots[2 * taken] == it.span.position + done + 1) {
                float *snapshot = state_at(step, it.snapshots[2 * taken++ + 1]);
                for (size_t i = 0; i < size; i++) {
                    snapshot[first + i * width] = it.to[first + i * width];
                }
            }
        }
    });
}

} // namespace laneway
