// The kernels that work on each row by itself: embedding, norms, biases and gates.

#include "kernel.hpp"

namespace laneway {

std::unique_ptr<sycl::event> widen_pixels(Queue queue, const std::uint8_t *bytes, Bf16Rows out) {
    // The event is allocated first, so that nothing can throw once the kernel has been launched.
    auto done = std::make_unique<sycl::event>();
    *done = each_number(queue, 1, out.rows * out.width,
                        [=](size_t, size_t i) { out.start[i] = narrow(bytes[i] - 127.5f); });
    return done;
}

void embed(Queue queue, const u32 *ids, const bf16 *table, float scale, F32Rows out) {
    each_number(queue, out.rows, out.width, [=](size_t row, size_t i) {
        row_at(out, row)[i] = scale * widen(table[ids[row] * out.width + i]);
    });
}

void norm(Queue queue, F32Rows x, const float *gains, const float *bias, float epsilon,
          Bf16Rows out) {
    each_group(queue, x.rows, [=](WorkGroup group, size_t row) {
        norm_row(group, row_at(x, row), gains, bias, epsilon, row_at(out, row), x.width);
    });
}

void norm_outputs(Queue queue, const u32 *table, size_t spans, F32Rows x, const float *gains,
                  float epsilon, bf16 *out) {
    each_group(queue, spans, [=](WorkGroup group, size_t index) {
        if (Span span = span_at(table, index); span.output != NO_OUTPUT) {
            const float *last = row_at(x, span.first_row + span.rows - 1);
            norm_row(group, last, gains, nullptr, epsilon, out + span.output * x.width, x.width);
        }
    });
}

void bias(Queue queue, Bf16Rows x, const float *bias, bool gelu) {
    each_number(queue, x.rows, x.width, [=](size_t row, size_t i) {
        float y = widen(row_at(x, row)[i]) + bias[i];
        if (gelu) {
            y *= 0.5f * (1 + sycl::tanh(0.7978845608f * (y + 0.044715f * y * y * y)));
        }
        row_at(x, row)[i] = narrow(y);
    });
}

void bias_add(Queue queue, F32Rows x, const float *bias) {
    each_number(queue, x.rows, x.width,
                [=](size_t row, size_t i) { row_at(x, row)[i] += bias[i]; });
}

void sigmoid_gate(Queue queue, Bf16Rows x, const float *weights, Bf16Rows out) {
    each_group(queue, x.rows, [=](WorkGroup group, size_t row) {
        float own = 0;
        for (size_t i = group.get_local_id(0); i < x.width; i += ITEMS) {
            own += widen(row_at(x, row)[i]) * weights[i];
        }
        float scale = sigmoid(sycl::reduce_over_group(group, own, sycl::plus<float>()));
        for (size_t i = group.get_local_id(0); i < out.width; i += ITEMS) {
            row_at(out, row)[i] = narrow(scale * widen(row_at(out, row)[i]));
        }
    });
}

void gate_each(Queue queue, const bf16 *gates, Bf16Rows out) {
    each_number(queue, 1, out.rows * out.width, [=](size_t, size_t i) {
        out.start[i] = narrow(sigmoid(widen(gates[i])) * widen(out.start[i]));
    });
}

void gated_norm(Queue queue, Bf16Rows x, Bf16Rows gates, bool silu, const float *gains, size_t size,
                float epsilon) {
    size_t heads = x.width / size;
    each_group(queue, x.rows * heads, [=](WorkGroup group, size_t index) {
        bf16 *head = x.start + index * size;
        const bf16 *opened = row_at(gates, index / heads) + index % heads * size;
        auto square = [=](size_t i) { return widen(head[i]) * widen(head[i]); };
        float scale = sycl::rsqrt(mean(group, size, square) + epsilon);
        for (size_t i = group.get_local_id(0); i < size; i += ITEMS) {
            float gate = sigmoid(widen(opened[i])) * (silu ? widen(opened[i]) : 1);
            head[i] = narrow(gate * gains[i] * (widen(head[i]) * scale));
        }
    });
}

void round_rows(Queue queue, const float *x, Bf16Rows out) {
    each_number(queue, 1, out.rows * out.width,
                [=](size_t, size_t i) { out.start[i] = narrow(x[i]); });
}

void add_rows(Queue queue, const bf16 *x, F32Rows sum) {
    each_number(queue, 1, sum.rows * sum.width,
                [=](size_t, size_t i) { sum.start[i] += widen(x[i]); });
}

void gate(Queue queue, const float *pairs, Bf16Rows out) {
    each_number(queue, out.rows, out.width, [=](size_t row, size_t i) {
        float gate = pairs[2 * row * out.width + i], up = pairs[(2 * row + 1) * out.width + i];
        row_at(out, row)[i] = narrow(gate / (1 + sycl::exp(-gate)) * up);
    });
}

} // namespace laneway
