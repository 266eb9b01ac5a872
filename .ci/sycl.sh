#!/usr/bin/env bash
# Lints the SYCL device and runs its checks on Intel's OpenCL runtime for CPUs. It needs x86-64
# Linux, micromamba and Python, and installs the rest. With arguments, it runs those as a command
# instead, with the toolchain in its environment.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${XDG_CACHE_HOME:-$HOME/.cache}/laneway-ci
dpcpp_version=2025.3.2 mkl_version=2025.3.1
dpcpp=$tools/dpcpp-$dpcpp_version mkl=$tools/mkl-$mkl_version

if [ ! -e "$dpcpp/installed" ]; then
    rm -rf "$dpcpp"
    micromamba create --quiet --yes --prefix "$dpcpp" --override-channels --channel conda-forge \
        {dpcpp_impl_linux-64,intel-opencl-rt}="$dpcpp_version"
    touch "$dpcpp/installed"
fi
if [ ! -e "$mkl/installed" ]; then
    python3 -m venv --clear "$mkl"
    "$mkl/bin/pip" install --quiet --disable-pip-version-check --no-deps \
        {onemkl-sycl-blas,onemkl-sycl-include,mkl,mkl-include}=="$mkl_version"
    # The wheels lack the names without a version, which the linker looks for.
    for library in "$mkl"/lib/libmkl_*.so.*; do
        ln -sf "${library##*/}" "${library%.*}"
    done
    touch "$mkl/installed"
fi

export ONEAPI_CXX=$dpcpp/bin/icpx MKLROOT=$mkl
export LIBRARY_PATH=$dpcpp/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
export LD_LIBRARY_PATH=$dpcpp/lib:$mkl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
[ $# = 0 ] || exec "$@"

export ONEAPI_DEVICE_SELECTOR=opencl:cpu
# The whole workspace is named, so that its dependencies are those that `.ci/run` has built.
with_sycl=(--locked --workspace --features "laneway-cli/sycl,laneway-sycl/hooks")
cargo clippy "${with_sycl[@]}" --all-targets -- -D warnings
cargo test "${with_sycl[@]}" --test oneapi
results=$(cargo test "${with_sycl[@]}" --test command -- --include-ignored sycl::) || true
echo "$results"
# A filter that matches nothing passes too.
grep -q '^test result: ok' <<<"$results"
grep -qF 'test sycl::smollm2 ... ok' <<<"$results"
