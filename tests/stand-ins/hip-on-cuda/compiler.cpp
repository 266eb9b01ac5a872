// hiprtc, by way of NVRTC.

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <nvrtc.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

// HIP's shuffle functions take no lane mask, so these macros define them for the real NVRTC. The
// CPU stand-in for NVRTC already defines them, for both wave sizes.
const char PRELUDE[] = R"(
#ifdef __CUDACC_RTC__
#define __shfl(...) __shfl_sync(~0u, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(~0u, __VA_ARGS__)
#endif
)";

nvrtcProgram of(hiprtcProgram program) {
    return reinterpret_cast<nvrtcProgram>(program);
}

hiprtcResult answer(nvrtcResult status) {
    if (status == NVRTC_SUCCESS) return HIPRTC_SUCCESS;
    return status == NVRTC_ERROR_COMPILATION ? HIPRTC_ERROR_COMPILATION
                                             : HIPRTC_ERROR_INTERNAL_ERROR;
}

bool load_nvrtc() {
    for (const char* name : {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"}) {
        if (dlopen(name, RTLD_LAZY | RTLD_GLOBAL)) return true;
    }
    std::fprintf(stderr, "%s\n", dlerror());
    return false;
}

}  // namespace

// The kernel cache is keyed by this version, so it reports the version of the NVRTC that really
// compiles.
hipError_t hipRuntimeGetVersion(int* version) {
    int major;
    if (!load_nvrtc() || nvrtcVersion(&major, version)) return hipErrorRuntimeOther;
    *version += 10'000'000 * major;
    return hipSuccess;
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char* name,
                                 int count, const char** headers, const char** names) {
    if (!load_nvrtc()) return HIPRTC_ERROR_PROGRAM_CREATION_FAILURE;
    const std::string whole = PRELUDE + std::string(source);
    auto* made = reinterpret_cast<nvrtcProgram*>(program);
    return answer(nvrtcCreateProgram(made, whole.c_str(), name, count, headers, names));
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) {
    const std::string target = "--offload-arch=";
    std::vector<std::string> translated;
    for (const std::string& option : std::vector<std::string>(options, options + count)) {
        if (option.rfind(target, 0) == 0) {
            translated.push_back("--gpu-architecture=" + option.substr(target.size()));
        } else if (option == "-std=c++17") {
            translated.push_back("--std=c++17");
        } else if (option == "-ffp-contract=off") {
            translated.push_back("--fmad=false");
        } else if (option != "-O3") {
            return HIPRTC_ERROR_INVALID_OPTION;
        }
    }
    std::vector<const char*> pointers;
    for (const std::string& option : translated) pointers.push_back(option.c_str());
    return answer(nvrtcCompileProgram(of(program), pointers.size(), pointers.data()));
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* size) {
    return answer(nvrtcGetProgramLogSize(of(program), size));
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) {
    return answer(nvrtcGetProgramLog(of(program), log));
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size) {
    return answer(nvrtcGetCUBINSize(of(program), size));
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
    return answer(nvrtcGetCUBIN(of(program), code));
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) {
    return answer(nvrtcDestroyProgram(reinterpret_cast<nvrtcProgram*>(program)));
}
