# shellcheck shell=bash
# Source this file. It installs ROCm's runtime and NVIDIA's headers once, with micromamba, apt-get
# and pip, and exports HIP_PATH and CUDA_HEADERS. It changes nothing outside its own folder.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/laneway-ci
export HIP_PATH=$tools/rocm
export CUDA_HEADERS=$tools/cuda/nvidia/cu13/include

if [ ! -e "$HIP_PATH/lib/libamdhip64.so" ]; then
    micromamba create --quiet --yes --prefix "$HIP_PATH" --channel conda-forge hip-runtime-amd=6.3.3
fi

# conda-forge's package has no headers, and hip-runtime-sys won't build without them. Debian's are
# of HIP 5, as its bindings are.
if [ ! -e "$HIP_PATH/include/hip/hip_runtime_api.h" ]; then
    (
        work=$(mktemp -d)
        trap 'rm -rf "$work"' EXIT
        cd "$work" && mkdir -p lists/partial || exit
        options=(-qq -o "Dir::State::Lists=$work/lists" -o "APT::Sandbox::User=$(id -un)")
        apt-get "${options[@]}" update && apt-get "${options[@]}" download 'libamdhip64-dev=5.*' &&
            dpkg -x libamdhip64-dev_*.deb . && cp -r usr/include/hip "$HIP_PATH/include/"
    )
fi

if [ ! -e "$CUDA_HEADERS/nvrtc.h" ]; then
    python3 -m venv "$tools/cuda/python"
    "$tools/cuda/python/bin/pip" install --quiet --disable-pip-version-check --target "$tools/cuda" \
        nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96
fi
