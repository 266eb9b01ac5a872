// The one product of cuBLAS that Laneway asks for: bf16, with the first matrix transposed.

#include <cuda.h>
#include <library_types.h>

namespace {

// These constants have the values that `cublas_api.h` gives them.
enum Status { SUCCESS = 0, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
constexpr int PLAIN = 0, TRANSPOSED = 1, COMPUTE_32F = 68;

typedef unsigned short Bf16;

float widened(Bf16 number) {
    return __builtin_bit_cast(float, unsigned(number) << 16);
}

Bf16 rounded(float number) {
    const unsigned bits = __builtin_bit_cast(unsigned, number);
    return number != number ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace

extern "C" {

// A cuBLAS handle holds only the CUDA stream that it was set to.
Status cublasCreate_v2(CUstream** handle) {
    *handle = new CUstream();
    return SUCCESS;
}

Status cublasDestroy_v2(CUstream* handle) {
    delete handle;
    return SUCCESS;
}

Status cublasSetStream_v2(CUstream* handle, CUstream stream) {
    *handle = stream;
    return SUCCESS;
}

// Matrices are column-major. It first does the CUDA stream's waiting work, and then multiplies at
// once.
Status cublasGemmStridedBatchedEx(CUstream* handle, int a_way, int b_way, int m, int n, int k,
                                  const float* alpha, const Bf16* a, int a_type, int a_width,
                                  long long a_apart, const Bf16* b, int b_type, int b_width,
                                  long long b_apart, const float* beta, void* c, int c_type,
                                  int c_width, long long c_apart, int count, int compute, int) {
    if (a_width < k || b_width < k || c_width < m) return INVALID_VALUE;
    const bool bf16 = a_type == CUDA_R_16BF && b_type == a_type;
    if (c_type != CUDA_R_16BF && c_type != CUDA_R_32F) return NOT_SUPPORTED;
    if (!bf16 || a_way != TRANSPOSED || b_way != PLAIN || compute != COMPUTE_32F || *beta != 0) {
        return NOT_SUPPORTED;
    }
    if (cuStreamSynchronize(*handle) != CUDA_SUCCESS) return EXECUTION_FAILED;
    for (int product = 0; product < count; product++, a += a_apart, b += b_apart) {
        for (long long column = 0; column < n; column++) {
            for (long long row = 0; row < m; row++) {
                float sum = 0;
                for (int at = 0; at < k; at++) {
                    sum += widened(a[row * a_width + at]) * widened(b[column * b_width + at]);
                }
                const long long at = product * c_apart + column * c_width + row;
                if (c_type == CUDA_R_32F) {
                    static_cast<float*>(c)[at] = *alpha * sum;
                } else {
                    static_cast<Bf16*>(c)[at] = rounded(*alpha * sum);
                }
            }
        }
    }
    return SUCCESS;
}
}
