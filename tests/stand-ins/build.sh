#!/usr/bin/env bash
# Builds the stand-ins into two folders under $1. A program uses those on its LD_LIBRARY_PATH.
#
#   hip-on-cuda   ROCm's libraries, which forward each call to the CUDA driver and NVRTC
#   cuda-on-cpu   the CUDA driver and NVRTC, which run the kernels on this x86-64 processor
set -euo pipefail
sources=$(realpath "$(dirname "$0")")
# shellcheck source=tests/stand-ins/toolchains.sh
. "$sources/toolchains.sh"
mkdir -p "$1/hip-on-cuda" "$1/cuda-on-cpu"
cd "$1"

# Builds the library $1 from the other arguments.
library() {
    g++ -std=c++17 -O1 -Wall -Wextra -Werror -Wno-comment -shared -fPIC -s -Wl,--no-undefined \
        -isystem "$CUDA_HEADERS" -Wl,-soname,"$(basename "$1")" -o "$@"
}

cpu=$sources/cuda-on-cpu
library cuda-on-cpu/libcuda.so.1 -O2 -fno-semantic-interposition "$cpu"/{driver,threads}.cpp
library cuda-on-cpu/libnvrtc.so.13 "$cpu/compiler.cpp" \
    -DCOMPILE="\"$cpu/compile.sh\"" -DFOLDER="\"$PWD/cuda-on-cpu\""
ln -sf libcuda.so.1 cuda-on-cpu/libcuda.so
ln -sf libnvrtc.so.13 cuda-on-cpu/libnvrtc.so

# These link by name, so they take NVIDIA's own libraries wherever the two above aren't on the path.
hip=$sources/hip-on-cuda
options=(-D__HIP_PLATFORM_AMD__ -idirafter "$HIP_PATH/include" -Lcuda-on-cpu -lnvrtc)
library hip-on-cuda/libhiprtc.so.6 "$hip/compiler.cpp" "${options[@]}"
library hip-on-cuda/libamdhip64.so.6 "$hip"/{runtime,compiler}.cpp "${options[@]}" -lcuda \
    -Wl,--version-script="$hip/versions.map"
