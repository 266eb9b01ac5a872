#!/usr/bin/env bash
# Builds the stand-ins named by $2.., each into its own folder under $1. A program uses those that
# are on its LD_LIBRARY_PATH.
#
#   hip-on-cuda   ROCm's libraries, which forward each call to the CUDA driver and NVRTC
#   cuda-on-cpu   the CUDA driver, NVRTC and cuBLAS, which run the kernels on this x86-64 processor
set -euo pipefail
sources=$(realpath "$(dirname "$0")")
# shellcheck source=tests/stand-ins/toolchains.sh
. "$sources/toolchains.sh"
mkdir -p "$1"
folder=$(realpath "$1")

# Builds the library $1 from the other arguments.
library() {
    g++ -std=c++17 -Wall -Wextra -Werror -shared -fPIC -s -isystem "$CUDA_HEADERS" \
        -Wl,-soname,"$1" -o "$@"
}

for name in "${@:2}"; do
    mkdir -p "$folder/$name"
    cd "$folder/$name"
    case $name in
    cuda-on-cpu)
        library libcuda.so.1 -O2 -fno-semantic-interposition "$sources/$name"/{driver,threads}.cpp
        library libnvrtc.so.13 "$sources/$name/compiler.cpp" \
            -DCOMPILE="\"$sources/$name/compile.sh\"" -DFOLDER="\"$PWD\"" -DBUILD="$SRANDOM"
        library libcublas.so.13 -O2 "$sources/$name/blas.cpp" libcuda.so.1
        ln -sf libcublas.so.13 libcublas.so
        ln -sf libcuda.so.1 libcuda.so
        ln -sf libnvrtc.so.13 libnvrtc.so
        ;;
    hip-on-cuda)
        # They load NVIDIA's libraries at the first call, so a program starts without those.
        options=(-D__HIP_PLATFORM_AMD__ -idirafter "$HIP_PATH/include" -z lazy)
        library libhiprtc.so.6 "$sources/$name/compiler.cpp" "${options[@]}"
        library libamdhip64.so.6 "$sources/$name"/{runtime,compiler}.cpp "${options[@]}" \
            -Wl,--version-script="$sources/$name/versions.map"
        ;;
    *)
        echo "there is no stand-in called $name" >&2
        exit 1
        ;;
    esac
done
