// The calls of the CUDA driver that Laneway makes, on a GPU that is this processor.
//
// A stream does its work only when someone waits for it. So a host that reuses or frees memory
// without the right wait gets a wrong result every time.

#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "threads.h"

// Opens a function that needs a current context. One such call runs at a time.
#define IN_CONTEXT                                       \
    if (pushed == 0) return CUDA_ERROR_INVALID_CONTEXT; \
    const std::lock_guard lock(mutex)

namespace {

constexpr size_t MEMORY = size_t(8) << 30;
constexpr unsigned MULTIPROCESSORS = 132;

struct Work {
    std::deque<std::function<void()>> waiting;
    size_t done = 0;

    size_t all() const { return done + waiting.size(); }

    void run_until(size_t count) {
        for (; done < count; done++) {
            waiting.front()();
            waiting.pop_front();
        }
    }
};

std::mutex mutex;
thread_local int pushed;
std::set<CUstream> streams;
std::map<void*, size_t> sizes;
std::set<void*> pinned;
size_t used;

void* pointer(CUdeviceptr address) {
    return reinterpret_cast<void*>(address);
}

CUresult allocate(void** start, size_t size) {
    if (size > MEMORY - used || posix_memalign(start, 256, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    std::memset(*start, 0xff, size);
    used += sizes[*start] = size;
    return CUDA_SUCCESS;
}

CUresult release(void* start) {
    const auto found = sizes.extract(start);
    if (!found) return CUDA_ERROR_INVALID_VALUE;
    explicit_bzero(start, found.mapped());
    used -= found.mapped();
    std::free(start);
    return CUDA_SUCCESS;
}

}  // namespace

struct CUstream_st {
    std::shared_ptr<Work> work = std::make_shared<Work>();
};

struct CUevent_st {
    std::shared_ptr<Work> work;
    size_t count = 0;
};

struct CUfunc_st {
    const Entry* entry;
    unsigned most_shared = 48 << 10;
};

struct CUmod_st {
    void* library;
    std::deque<CUfunc_st> functions;
};

// The device and its context.

CUresult cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult, const char** name) {
    *name = nullptr;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned) {
    const char* planted = std::getenv("STAND_IN_STATUS");
    return planted ? CUresult(std::atoi(planted)) : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    *device = 0;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice) {
    std::strncpy(name, "A stand-in on the CPU", room);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
        // The clock rate is in kHz. A back end sizes its warm-up by the speed that this rate
        // implies.
        case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *value = 5; break;
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 1'000'000; break;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 64; break;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
    *context = reinterpret_cast<CUcontext>(&mutex);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    pushed++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext*) {
    if (pushed == 0) return CUDA_ERROR_INVALID_CONTEXT;
    pushed--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    for (const CUstream stream : streams) stream->work->run_until(stream->work->all());
    return CUDA_SUCCESS;
}

// Green contexts, which confine nothing here.

CUresult cuDeviceGetDevResource(CUdevice, CUdevResource* whole, CUdevResourceType) {
    whole->sm.smCount = MULTIPROCESSORS;
    return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* part, unsigned*, const CUdevResource* whole,
                                     CUdevResource*, unsigned, unsigned count) {
    part->sm.smCount = count;
    return 0 < count && count <= whole->sm.smCount ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc*, CUdevResource*, unsigned) {
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx* partition, CUdevResourceDesc, CUdevice, unsigned) {
    *partition = reinterpret_cast<CUgreenCtx>(&mutex);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx) {
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx, unsigned flags, int priority) {
    return cuStreamCreateWithPriority(stream, flags, priority);
}

// The memory functions. Work on the default CUDA stream is done at once.

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    IN_CONTEXT;
    *free = MEMORY - used, *total = MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* start, size_t size) {
    return cuMemHostAlloc(reinterpret_cast<void**>(start), size, 0);
}

CUresult cuMemHostAlloc(void** start, size_t size, unsigned) {
    IN_CONTEXT;
    return size == 0 ? CUDA_ERROR_INVALID_VALUE : allocate(start, size);
}

CUresult cuMemFree(CUdeviceptr start) {
    return cuMemFreeHost(pointer(start));
}

CUresult cuMemFreeHost(void* start) {
    IN_CONTEXT;
    return release(start);
}

CUresult cuMemHostRegister(void* start, size_t, unsigned) {
    IN_CONTEXT;
    return pinned.insert(start).second ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemHostUnregister(void* start) {
    IN_CONTEXT;
    return pinned.erase(start) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t size) {
    IN_CONTEXT;
    std::memset(pointer(to), byte, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
    IN_CONTEXT;
    std::memcpy(pointer(to), from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
    IN_CONTEXT;
    std::memcpy(to, pointer(from), size);
    return CUDA_SUCCESS;
}

// Streams and events.

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
    IN_CONTEXT;
    if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_NOT_SUPPORTED;
    streams.insert(*stream = new CUstream_st);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    if (stream) stream->work->run_until(stream->work->all());
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    IN_CONTEXT;
    if (!streams.erase(stream)) return CUDA_ERROR_INVALID_HANDLE;
    stream->work->run_until(stream->work->all());
    delete stream;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    IN_CONTEXT;
    stream->work->waiting.push_back([=] { std::memcpy(pointer(to), pointer(from), size); });
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    IN_CONTEXT;
    stream->work->waiting.push_back([=] { std::memset(pointer(to), byte, size); });
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
    IN_CONTEXT;
    *event = new CUevent_st;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    *event = {stream->work, stream->work->all()};
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    IN_CONTEXT;
    if (!event->work) return CUDA_SUCCESS;
    stream->work->waiting.push_back([point = *event] { point.work->run_until(point.count); });
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    IN_CONTEXT;
    if (event->work) event->work->run_until(event->count);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    IN_CONTEXT;
    delete event;
    return CUDA_SUCCESS;
}

// Kernels.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    IN_CONTEXT;
    void* library = dlopen(static_cast<const char*>(image), RTLD_NOW);
    if (!library) return CUDA_ERROR_INVALID_IMAGE;
    *module = new CUmod_st{library, {}};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    dlclose(module->library);
    delete module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT;
    const void* entry = dlsym(module->library, (name + std::string("_entry")).c_str());
    if (!entry) return CUDA_ERROR_NOT_FOUND;
    *function = &module->functions.emplace_back(CUfunc_st{static_cast<const Entry*>(entry)});
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    IN_CONTEXT;
    const bool known = attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    if (!known || value > 227 << 10) return CUDA_ERROR_INVALID_VALUE;
    function->most_shared = value;
    return CUDA_SUCCESS;
}

// Copies a launch's arguments now, and leaves in `work` what runs it.
static CUresult prepare(const CUDA_KERNEL_NODE_PARAMS& launch, std::function<void()>& work) {
    const CUDA_KERNEL_NODE_PARAMS c = launch;
    const bool flat = c.gridDimY * c.gridDimZ * c.blockDimY * c.blockDimZ == 1;
    const bool fits = c.blockDimX <= 1024 && c.sharedMemBytes <= c.func->most_shared;
    if (!flat || !fits || c.gridDimX == 0) return CUDA_ERROR_INVALID_VALUE;
    const Entry* entry = c.func->entry;
    std::vector<unsigned long long> words(entry->count);
    for (int i = 0; i < entry->count; i++) {
        std::memcpy(&words[i], c.kernelParams[i], entry->sizes[i]);
    }
    work = [=] { run_grid(*entry, words.data(), c.gridDimX, c.blockDimX, c.sharedMemBytes); };
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** arguments, void**) {
    IN_CONTEXT;
    std::function<void()> work;
    const CUresult status =
        prepare({function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY,
                 c->blockDimZ, c->sharedMemBytes, arguments, nullptr, nullptr, nullptr},
                work);
    if (status == CUDA_SUCCESS) c->hStream->work->waiting.push_back(work);
    return status;
}

// Graphs, which must be chains in the order that their nodes were added.

struct CUgraphNode_st {
    size_t index;
    std::function<void()> work;
};

struct CUgraph_st {
    std::deque<CUgraphNode_st> nodes;
    std::set<size_t> followed;
};

struct CUgraphExec_st : CUgraph_st {};

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
    *graph = new CUgraph_st;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
    IN_CONTEXT;
    *node = &graph->nodes.emplace_back(CUgraphNode_st{graph->nodes.size(), {}});
    return prepare(*launch, (*node)->work);
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData*, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (to[i]->index != from[i]->index + 1) return CUDA_ERROR_NOT_SUPPORTED;
        graph->followed.insert(from[i]->index);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* runnable, CUgraph graph, unsigned long long) {
    IN_CONTEXT;
    if (graph->followed.size() + 1 != graph->nodes.size()) return CUDA_ERROR_NOT_SUPPORTED;
    *runnable = new CUgraphExec_st{*graph};
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec, CUstream) {
    IN_CONTEXT;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec runnable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
    IN_CONTEXT;
    return prepare(*launch, runnable->nodes[node->index].work);
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream) {
    IN_CONTEXT;
    for (const CUgraphNode_st& node : runnable->nodes) stream->work->waiting.push_back(node.work);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec runnable) {
    delete runnable;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    delete graph;
    return CUDA_SUCCESS;
}
