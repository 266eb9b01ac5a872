// Matmuls, by oneMKL: bf16 inputs, summed in f32.
//
// All sizes are passed by value. The strided form of gemm_batch takes no arrays, so unlike the
// grouped form, it keeps no pointer to host memory that could be freed before it runs.

#include <oneapi/mkl/blas.hpp>

#include "kernel.hpp"

// oneMKL's SYCL library needs three other libraries but doesn't declare them, and Rust's linker
// drops a library that nothing refers to. So this refers to one symbol in each: the interface
// layer, the threading layer and the core.
#ifndef __SYCL_DEVICE_ONLY__
extern "C" void interface_layer() asm("MKL_Get_Version");
extern "C" void threading_layer() asm("mkl_serv_print_verbose_header");
extern "C" void core_layer() asm("mkl_serv_calloc");
[[gnu::used, gnu::retain]] static void (*const LAYERS[])() = {interface_layer, threading_layer,
                                                              core_layer};
#endif

namespace laneway {

namespace mkl = oneapi::mkl;

static const mkl::bfloat16 *numbers(const bf16 *bits) {
    return reinterpret_cast<const mkl::bfloat16 *>(bits);
}

template <typename Out>
static void multiply(sycl::queue queue, Product product, float scale, bool add, Out *out) {
    auto [x, weights, rows, outputs, inputs] = product;
    mkl::blas::row_major::gemm(queue, mkl::transpose::N, mkl::transpose::T, rows, outputs, inputs,
                               scale, numbers(x), inputs, numbers(weights), inputs,
                               add ? 1.0f : 0.0f, out, outputs);
}

void gemm(Queue queue, Product product, bf16 *out) {
    multiply(queue, product, 1, false, reinterpret_cast<mkl::bfloat16 *>(out));
}

void gemm_f32(Queue queue, Product product, float scale, bool add, float *out) {
    multiply(queue, product, scale, add, out);
}

void gemm_batch(Queue queue, Product product, size_t count, size_t weights_apart,
                size_t out_width, float *out) {
    auto [x, weights, rows, outputs, inputs] = product;
    sycl::queue handle = queue;
    mkl::blas::row_major::gemm_batch(handle, mkl::transpose::N, mkl::transpose::T, rows, outputs,
                                     inputs, 1.0f, numbers(x), inputs, rows * inputs,
                                     numbers(weights), inputs, weights_apart, 0.0f, out, out_width,
                                     rows * outputs, count);
}

} // namespace laneway
