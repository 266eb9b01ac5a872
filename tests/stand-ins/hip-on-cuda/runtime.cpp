// The calls of the HIP runtime that Laneway makes, forwarded to the first GPU of the CUDA driver.

#include <cuda.h>
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#define TRY(call) \
    if (const CUresult status = (call)) return status

// The body of a function that makes one call in the GPU's context.
#define FORWARD(call) return forward(__func__, [&] { return call; })

namespace {

// All that a block has on AMD's GPUs.
constexpr int SHARED_BYTES = 64 << 10;

struct Gpu {
    CUdevice device = 0;
    CUcontext context = nullptr;
    CUresult status = open();

    CUresult open() {
        if (!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_GLOBAL)) return CUDA_ERROR_NO_DEVICE;
        TRY(cuInit(0));
        TRY(cuDeviceGet(&device, 0));
        return cuDevicePrimaryCtxRetain(&context, device);
    }
};

const Gpu& gpu() {
    static const Gpu one;
    return one;
}

hipError_t answer(const char* function, CUresult status) {
    switch (status) {
        case CUDA_SUCCESS: return hipSuccess;
        case CUDA_ERROR_OUT_OF_MEMORY: return hipErrorOutOfMemory;
        case CUDA_ERROR_NO_DEVICE: return hipErrorNoDevice;
        case CUDA_ERROR_ILLEGAL_ADDRESS: return hipErrorIllegalAddress;
        case CUDA_ERROR_LAUNCH_FAILED: return hipErrorLaunchFailure;
        default:
            std::fprintf(stderr, "%s: the CUDA driver gave error %d\n", function, int(status));
            return hipErrorRuntimeOther;
    }
}

template <typename Call>
hipError_t forward(const char* function, Call call) {
    if (gpu().status) return answer(function, gpu().status);
    if (const CUresult status = cuCtxPushCurrent(gpu().context)) return answer(function, status);
    const CUresult status = call();
    CUcontext popped;
    cuCtxPopCurrent(&popped);
    return answer(function, status);
}

// Each of HIP's handles holds CUDA's.
template <typename To, typename From>
To as(From handle) {
    return reinterpret_cast<To>(handle);
}

CUresult describe(hipDeviceProp_t& out) {
    out = {};
    TRY(cuDeviceGetName(out.name, sizeof out.name - 1, gpu().device));
    const std::pair<int*, CUdevice_attribute> wanted[] = {
        {&out.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&out.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&out.multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&out.clockRate, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
        {&out.memoryClockRate, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
        {&out.memoryBusWidth, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    };
    for (const auto& [to, attribute] : wanted) {
        TRY(cuDeviceGetAttribute(to, attribute, gpu().device));
    }
    std::snprintf(out.gcnArchName, sizeof out.gcnArchName, "sm_%d%d", out.major, out.minor);
    return CUDA_SUCCESS;
}

// Opens a CUDA stream for HIP's mask of compute units. It runs in a green context (a partition of
// the GPU) with as many multiprocessors as the mask selects, rounded down to a multiple of eight.
CUresult open_masked(CUstream* stream, unsigned words, const uint32_t* mask) {
    static std::mutex mutex;
    static std::map<unsigned, CUgreenCtx> partitions;
    const std::lock_guard lock(mutex);

    CUdevResource whole = {}, part = {};
    TRY(cuDeviceGetDevResource(gpu().device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    unsigned count = 0, parts = 1;
    for (unsigned unit = 0; unit < whole.sm.smCount && unit / 32 < words; unit++) {
        count += mask[unit / 32] >> unit % 32 & 1;
    }
    CUgreenCtx& partition = partitions[count];
    if (!partition) {
        CUdevResourceDesc description;
        TRY(cuDevSmResourceSplitByCount(&part, &parts, &whole, nullptr, 0, count / 8 * 8));
        TRY(cuDevResourceGenerateDesc(&description, &part, 1));
        TRY(cuGreenCtxCreate(&partition, description, gpu().device, CU_GREEN_CTX_DEFAULT_STREAM));
    }
    return cuGreenCtxStreamCreate(stream, partition, CU_STREAM_NON_BLOCKING, 0);
}

CUresult find_function(CUfunction* function, CUmodule module, const char* name) {
    TRY(cuModuleGetFunction(function, module, name));
    const auto limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    return cuFuncSetAttribute(*function, limit, SHARED_BYTES);
}

}  // namespace

const char* hipGetErrorName(hipError_t) {
    return "unnamed by the stand-in";
}

hipError_t hipGetDeviceCount(int* count) {
    if (const char* planted = std::getenv("STAND_IN_STATUS")) return hipError_t(std::atoi(planted));
    *count = gpu().status == CUDA_SUCCESS;
    return answer(__func__, gpu().status);
}

hipError_t hipGetDevice(int* device) {
    *device = 0;
    return hipSuccess;
}

hipError_t hipSetDevice(int device) {
    return device == 0 ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* out, int device) {
    if (device != 0) return hipErrorInvalidDevice;
    FORWARD(describe(*out));
}

hipError_t hipDeviceSynchronize() {
    FORWARD(cuCtxSynchronize());
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
    FORWARD(cuMemGetInfo(free, total));
}

hipError_t hipMalloc(void** start, size_t size) {
    FORWARD(cuMemAlloc(as<CUdeviceptr*>(start), size));
}

hipError_t hipFree(void* start) {
    FORWARD(cuMemFree(as<CUdeviceptr>(start)));
}

// CUDA's pinned memory is always mapped and coherent.
hipError_t hipHostMalloc(void** start, size_t size, unsigned) {
    FORWARD(cuMemHostAlloc(start, size, CU_MEMHOSTALLOC_PORTABLE));
}

hipError_t hipHostFree(void* start) {
    FORWARD(cuMemFreeHost(start));
}

hipError_t hipHostRegister(void* start, size_t size, unsigned) {
    FORWARD(cuMemHostRegister(start, size, CU_MEMHOSTREGISTER_PORTABLE));
}

hipError_t hipHostUnregister(void* start) {
    FORWARD(cuMemHostUnregister(start));
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind,
                          hipStream_t stream) {
    FORWARD(cuMemcpyAsync(as<CUdeviceptr>(to), as<CUdeviceptr>(from), size, as<CUstream>(stream)));
}

hipError_t hipMemsetAsync(void* to, int byte, size_t size, hipStream_t stream) {
    FORWARD(cuMemsetD8Async(as<CUdeviceptr>(to), byte, size, as<CUstream>(stream)));
}

// CUDA clamps a priority to those that it has.
hipError_t hipDeviceGetStreamPriorityRange(int* lowest, int* highest) {
    *lowest = 1, *highest = -1;
    return hipSuccess;
}

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority) {
    static_assert(hipStreamNonBlocking == CU_STREAM_NON_BLOCKING);
    FORWARD(cuStreamCreateWithPriority(as<CUstream*>(stream), flags, priority));
}

hipError_t hipExtStreamCreateWithCUMask(hipStream_t* stream, uint32_t words, const uint32_t* mask) {
    FORWARD(open_masked(as<CUstream*>(stream), words, mask));
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    FORWARD(cuStreamSynchronize(as<CUstream>(stream)));
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    FORWARD(cuStreamDestroy(as<CUstream>(stream)));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
    static_assert(hipEventBlockingSync == CU_EVENT_BLOCKING_SYNC);
    static_assert(hipEventDisableTiming == CU_EVENT_DISABLE_TIMING);
    FORWARD(cuEventCreate(as<CUevent*>(event), flags));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    FORWARD(cuEventRecord(as<CUevent>(event), as<CUstream>(stream)));
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    FORWARD(cuStreamWaitEvent(as<CUstream>(stream), as<CUevent>(event), flags));
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    FORWARD(cuEventSynchronize(as<CUevent>(event)));
}

hipError_t hipEventDestroy(hipEvent_t event) {
    FORWARD(cuEventDestroy(as<CUevent>(event)));
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    FORWARD(cuModuleLoadData(as<CUmodule*>(module), image));
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    FORWARD(find_function(as<CUfunction*>(function), as<CUmodule>(module), name));
}

hipError_t hipModuleUnload(hipModule_t module) {
    FORWARD(cuModuleUnload(as<CUmodule>(module)));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned x, unsigned y, unsigned z,
                                 unsigned shared_bytes, hipStream_t stream, void** arguments,
                                 void** extra) {
    const CUlaunchConfig config = {
        grid_x, grid_y, grid_z, x, y, z, shared_bytes, as<CUstream>(stream), nullptr, 0,
    };
    FORWARD(cuLaunchKernelEx(&config, as<CUfunction>(function), arguments, extra));
}
