#!/usr/bin/env bash
# Has lm-evaluation-harness score a small task through `laneway serve`, on loopback, and through its
# own transformers back end, and compares the two. It needs micromamba. With arguments, it runs those
# as a command instead, with a Python that has PyTorch and transformers first on its path.
# Set LANEWAY to test a binary that is already built.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${XDG_CACHE_HOME:-$HOME/.cache}/laneway-ci/scoring
torch_version=2.14.1

# PyPI's PyTorch brings gigabytes of CUDA libraries with it, and conda-forge's has none.
if [ ! -e "$tools/python/installed-$torch_version" ]; then
    rm -rf "$tools/python"
    micromamba create --quiet --yes --prefix "$tools/python" --override-channels \
        --channel conda-forge python=3.13 pytorch-cpu="$torch_version" pip
    touch "$tools/python/installed-$torch_version"
fi
export PATH=$tools/python/bin:$PATH
pip install --quiet --disable-pip-version-check --root-user-action ignore uv==0.13.15
uv pip install --quiet --no-deps --cache-dir "$tools/downloads" --python "$tools/python/bin/python" \
    --requirement tests/scoring/requirements.txt

if [ $# -gt 0 ]; then
    exec "$@"
fi
if [ -z "${LANEWAY:-}" ]; then
    # With the features of `cargo test --workspace`, whose build this reuses.
    cargo test --workspace --test command --no-run
    export LANEWAY=${CARGO_TARGET_DIR:-$PWD/target}/debug/laneway
fi
python tests/scoring/compare.py
