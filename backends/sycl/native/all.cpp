// The sources as one unit: parsing SYCL's headers takes longer than compiling any of them.

#include "attention.cpp"
#include "blas.cpp"
#include "experts.cpp"
#include "rows.cpp"
#include "runtime.cpp"
