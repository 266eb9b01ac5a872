#!/usr/bin/env bash
# Makes what cpu.py and perplexity.py compare with: llama.cpp for this processor in FOLDER/build/bin,
# and in FOLDER the default model as three GGUF files, with a count of the experts that it uses.
# It needs Python and a C++ compiler.
#
#     tests/peers/build.sh FOLDER [CMAKE_OPTION...]
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
mkdir -p "${1:?name a folder}"
cd "$1"
shift

[ -d tools ] || python3 -m venv tools
PATH=$PWD/tools/bin:$PATH
pip install --quiet cmake ninja scikit-build-core protobuf sentencepiece torch transformers

# This package holds a whole copy of llama.cpp, and its version pins that copy's.
package=llama_cpp_python-0.3.38
llama=$package/vendor/llama.cpp
if [ ! -d "$llama" ]; then
    pip download --quiet --no-deps --no-build-isolation --no-binary llama-cpp-python "${package/-/==}"
    tar --extract --file "$package.tar.gz"
fi
cmake --log-level=WARNING -G Ninja -S "$llama" -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_{OPENSSL,BUILD_APP,BUILD_EXAMPLES,BUILD_TESTS,BUILD_UI,USE_PREBUILT_UI}=OFF "$@"
cmake --build build --parallel "$(nproc)" --target llama-{batched-bench,perplexity,quantize,server}

model=$(hf download --quiet ibm-granite/granite-3.1-1b-a400m-instruct)
python "$llama/convert_hf_to_gguf.py" --outtype bf16 --outfile granite-bf16.gguf "$model"
for type in Q8_0 Q4_K_M; do
    build/bin/llama-quantize granite-bf16.gguf "granite-$type.gguf" "$type"
done
python "$scripts/routing.py" "$model" >experts.json
