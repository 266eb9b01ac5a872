// What cxx's bridges need: the names of the types, and a way to catch every exception.

#pragma once

#include <sycl/sycl.hpp>

#include <cstdint>
#include <memory>

#include "laneway-sycl/src/oneapi/shared.rs.h"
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

} // namespace laneway
