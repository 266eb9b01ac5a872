// The calls that sycl-rs-sys lacks, or makes without catching what they throw.

#include <utility>

#include "kernel.hpp"

namespace laneway {

// A queue reports its commands' failures to a handler, on the thread that waits for it. The default
// handler ends the process, and so could a handler that throws, from the queue's destructor. So
// ours keeps the first failure here, for `wait` to throw.
static thread_local std::exception_ptr failure;

static void keep_first(sycl::exception_list failures) {
    if (!failure && failures.size() > 0) {
        failure = *failures.begin();
    }
}

void find_devices() { sycl::device::get_devices(); }

Facts facts(const sycl::device &device) {
    namespace info = sycl::info::device;
    // oneapi-rs will ask for the three properties below next, and would end the process if a query
    // threw. So try those queries here first.
    device.get_info<info::name>();
    device.get_info<info::device_type>();
    device.get_platform().get_info<sycl::info::platform::name>();

    bool knows_free = device.has(sycl::aspect::ext_intel_free_memory);
    return {
        device.has(sycl::aspect::usm_device_allocations) &&
            device.has(sycl::aspect::usm_host_allocations),
        device.get_info<info::max_compute_units>(),
        device.get_info<info::max_clock_frequency>(),
        device.get_info<info::global_mem_size>(),
        device.get_info<info::max_mem_alloc_size>(),
        knows_free ? device.get_info<sycl::ext::intel::info::device::free_memory>() : UINT64_MAX,
    };
}

// Queues that are made from a device share their platform's default context, and so can share
// memory.
std::unique_ptr<sycl::queue> open_queue(const sycl::device &device) {
    return std::make_unique<sycl::queue>(device, keep_first, sycl::property::queue::in_order());
}

// All the kernels are in one image, which the driver compiles when any of them first runs.
void load_kernels(Queue queue) {
    each_group(queue, 1, [](WorkGroup, size_t) {});
}

void wait(Queue queue) {
    failure = nullptr;
    sycl::queue(queue).wait_and_throw();
    if (failure) {
        std::rethrow_exception(std::exchange(failure, nullptr));
    }
}

void release(Queue queue, std::uint8_t *memory) { sycl::free(memory, queue); }

} // namespace laneway
