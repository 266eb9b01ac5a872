#!/usr/bin/env bash
# Fuzzes each target, or those that are named, for some seconds: fuzz/run.sh SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET...]}
shift
targets=("$@")
[[ $# -gt 0 ]] || mapfile -t targets < <(cargo fuzz list)

for target in "${targets[@]}"; do
    case $target in
        gguf) examples=("examples/$target") ;;
        policy_text) examples=(../policies/presets "examples/$target") ;;
        traces) examples=(../backends/sim/profiles "examples/$target") ;;
        *) examples=() ;;
    esac
    mkdir -p "corpus/$target"
    # Sanitizers need a nightly compiler, and none of this code is unsafe.
    cargo fuzz run --sanitizer none "$target" "corpus/$target" "${examples[@]}" -- \
        -max_total_time="$seconds" -max_len=1024 -len_control=0 -timeout=60 -print_final_stats=1
done
