// The kernels that work on each row by itself: embedding, norms, biases and gates.

#include "kernel.hpp"

namespace laneway {

std::unique_ptr<sycl::event> widen_pixels(Queue queue, const std::uint8_t *bytes, bf16 *out,
                                          size_t rows, size_t width) {
    // The event is allocated first, so that nothing can throw once the kernel has been launched.
    auto done = std::make_unique<sycl::event>();
    *done = each_number(queue, 1, rows * width,
                        [=](size_t, size_t i) { out[i] = narrow(bytes[i] - 127.5f); });
    return done;
}

void embed(Queue queue, const u32 *ids, const bf16 *table, float scale, float *out, size_t rows,
           size_t width) {
    each_number(queue, rows, width, [=](size_t row, size_t i) {
        out[row * width + i] = scale * widen(table[ids[row] * width + i]);
    });
}

void norm(Queue queue, const float *x, const float *gains, const float *bias, float epsilon,
          bf16 *out, size_t rows, size_t width) {
    each_group(queue, rows, [=](WorkGroup group, size_t row) {
        norm_row(group, x + row * width, gains, bias, epsilon, out + row * width, width);
    });
}

void norm_outputs(Queue queue, const u32 *table, size_t spans, const float *x, const float *gains,
                  float epsilon, bf16 *out, size_t width) {
    each_group(queue, spans, [=](WorkGroup group, size_t index) {
        if (Span span = span_at(table, index); span.output != NO_OUTPUT) {
            const float *last = x + (span.first_row + span.rows - 1) * width;
            norm_row(group, last, gains, nullptr, epsilon, out + span.output * width, width);
        }
    });
}

void bias(Queue queue, bf16 *x, const float *bias, bool gelu, size_t rows, size_t width) {
    each_number(queue, rows, width, [=](size_t row, size_t i) {
        float y = widen(x[row * width + i]) + bias[i];
        if (gelu) {
            y *= 0.5f * (1 + sycl::tanh(0.7978845608f * (y + 0.044715f * y * y * y)));
        }
        x[row * width + i] = narrow(y);
    });
}

void bias_add(Queue queue, float *sum, const float *bias, size_t rows, size_t width) {
    each_number(queue, rows, width, [=](size_t row, size_t i) { sum[row * width + i] += bias[i]; });
}

void sigmoid_gate(Queue queue, const bf16 *x, const float *weights, bf16 *out, size_t rows,
                  size_t x_width, size_t out_width) {
    each_group(queue, rows, [=](WorkGroup group, size_t row) {
        float own = 0;
        for (size_t i = group.get_local_id(0); i < x_width; i += ITEMS) {
            own += widen(x[row * x_width + i]) * weights[i];
        }
        float dot = sycl::reduce_over_group(group, own, sycl::plus<float>());
        float scale = 1 / (1 + sycl::exp(-dot));
        for (size_t i = group.get_local_id(0); i < out_width; i += ITEMS) {
            out[row * out_width + i] = narrow(scale * widen(out[row * out_width + i]));
        }
    });
}

void gate(Queue queue, const float *pairs, bf16 *out, size_t rows, size_t width) {
    each_number(queue, rows, width, [=](size_t row, size_t i) {
        float gate = pairs[2 * row * width + i], up = pairs[(2 * row + 1) * width + i];
        out[row * width + i] = narrow(gate / (1 + sycl::exp(-gate)) * up);
    });
}

} // namespace laneway
