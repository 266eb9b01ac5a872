// Declares the functions in the bridge of src/oneapi/native.rs, which documents them. The kernels
// that only src/oneapi/queue/ops.rs calls need no declaration.

#pragma once

#include <sycl/sycl.hpp>

#include <cstdint>
#include <memory>

#include "rust/cxx.h"

// The names that sycl-rs-sys gives these types.
namespace sycl_shims {
using Device = sycl::device;
using Event = sycl::event;
using Queue = sycl::queue;
} // namespace sycl_shims

// By default, cxx ends the process on an exception that is not a std::exception.
namespace rust::behavior {
template <typename Try, typename Fail> static void trycatch(Try &&call, Fail &&fail) noexcept try {
    call();
} catch (const std::exception &error) {
    fail(error.what());
} catch (...) {
    fail("an exception of an unknown type");
}
} // namespace rust::behavior

namespace laneway {

using std::size_t;
using u32 = std::uint32_t;
using bf16 = std::uint16_t; // The bits of a bf16.
using Queue = const sycl::queue &;

struct Facts;
struct Product;
struct Routes;

// runtime.cpp
void find_devices();
Facts facts(const sycl::device &device);
std::unique_ptr<sycl::queue> open_queue(const sycl::device &device);
void load_kernels(Queue queue);
void wait(Queue queue);
void release(Queue queue, std::uint8_t *memory);

// blas.cpp
void gemm(Queue queue, Product product, bf16 *out);
void gemm_f32(Queue queue, Product product, float scale, bool add, float *out);
void gemm_batch(Queue queue, Product product, size_t count, size_t weights_apart,
                size_t out_width, float *out);

// rows.cpp
std::unique_ptr<sycl::event> widen_pixels(Queue queue, const std::uint8_t *bytes, bf16 *out,
                                          size_t rows, size_t width);
void gate(Queue queue, const float *pairs, bf16 *out, size_t rows, size_t width);

// experts.cpp
void route(Queue queue, const float *scores, Routes routes, bool renormalise, u32 *counts);
void scatter_rows(Queue queue, Routes routes, const bf16 *x, bf16 *out, size_t width);
void gather_weights(Queue queue, const bf16 *all, rust::Slice<const u32> experts, bf16 *out,
                    size_t apart);
void combine(Queue queue, Routes routes, const float *results, float scale, float *sum,
             size_t width);

} // namespace laneway
