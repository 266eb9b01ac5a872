// All the sources, compiled as one unit, because parsing SYCL's headers takes longer than compiling
// any of them. The bridge in src/oneapi/queue/ops.rs includes this file.

#include "attention.cpp"
#include "blas.cpp"
#include "experts.cpp"
#include "rows.cpp"
#include "runtime.cpp"
