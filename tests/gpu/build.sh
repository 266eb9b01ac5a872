#!/usr/bin/env bash
# Builds the programs that check.py runs into one folder, which can be copied to a machine that
# has a GPU and no Rust.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=${1:-target/gpu}
mkdir -p "$folder"

# Builds one program with these arguments to cargo, and copies it to the folder as $1.
collect() {
    local built
    built=$(cargo "${@:2}" --release --message-format=json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    strip -o "$folder/$1" "$built"
}

collect conformance test --no-run -p laneway-cuda --test conformance
collect probe build -p laneway-gpu-probe
collect laneway build -p laneway-cli --no-default-features --features cuda
