// NVRTC, by way of `compile.sh`. A program's machine code is the path of a library.

#include <nvrtc.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>

struct _nvrtcProgram {
    // What the script printed: the path, or the compiler's complaints.
    std::string source, output;
};

// The kernel cache is keyed by this version. So each build of the stand-in reports its own, which
// no real NVRTC has.
nvrtcResult nvrtcVersion(int* major, int* minor) {
    *major = 13, *minor = 100 + BUILD % 9'000'000;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
    *count = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
    *architectures = 90;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int headers,
                               const char* const*, const char* const*) {
    if (headers != 0) return NVRTC_ERROR_INVALID_INPUT;
    *program = new _nvrtcProgram{source, ""};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
    char path[] = FOLDER "/source-XXXXXX";
    if (close(mkstemp(path))) return NVRTC_ERROR_INTERNAL_ERROR;
    std::ofstream(path) << program->source;
    const std::string command = "'" COMPILE "' '" FOLDER "' '" + std::string(path) + "' 2>&1";
    FILE* script = popen(command.c_str(), "re");
    if (!script) return NVRTC_ERROR_INTERNAL_ERROR;
    for (int letter; (letter = std::fgetc(script)) != EOF;) program->output += char(letter);
    const int status = pclose(script);
    unlink(path);
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
    *size = program->output.size() + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
    std::strcpy(log, program->output.c_str());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
    return nvrtcGetProgramLogSize(program, size);
}

// The path is the last line of the script's output. Any warnings come before it.
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
    std::strcpy(code, program->output.c_str() + (program->output.rfind('\n') + 1));
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
    delete *program;
    *program = nullptr;
    return NVRTC_SUCCESS;
}
