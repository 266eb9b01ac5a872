#!/usr/bin/env bash
# Compiles the kernels in the file $2 to a library in the folder $1, and prints its path.
set -euo pipefail
here=$(dirname "$0")
library=$1/kernels-$(cat "$2" "$0" "$here"/*.h | sha256sum | cut -c1-16).so
exec 9>"$library.lock"
flock 9

if [ ! -e "$library" ]; then
    options=(-std=c++17 -x c++ -I"$here" -include language.h)
    source=$(sed -e '/^#line 1 "nvidia.cuh"/,/^#line/{/^#line/!d}' \
        -e '/^#line 1 "hopper.cuh"/,/^#line/{/^#line/!d}' \
        -e 's/extern __shared__ .* \(\w*\)\[\];/char* \1 = dynamic_memory;/' "$2" |
        sed -E 's/^#line 1 "(nvidia|hopper).cuh"/#include "\1.h"/')
    entries=$(g++ "${options[@]}" -E -P - <<<"$source" | tr '\n' ' ' |
        grep -oP 'A_KERNEL\s+void\s+\K\w+' | sed 's/.*/ENTRY(&)/')
    # A GPU faults at a misaligned access, so this does too.
    g++ "${options[@]}" -DA_KERNEL= -O2 -march=native -ffp-contract=off -fno-strict-aliasing \
        -fsanitize=alignment -fsanitize-undefined-trap-on-error -shared -fPIC -fvisibility=hidden \
        - -x none "$1/libcuda.so.1" -o "$library.new" <<<"$source"$'\n'"$entries"
    mv "$library.new" "$library"
fi
printf %s "$library"
