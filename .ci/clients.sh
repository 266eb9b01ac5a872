#!/usr/bin/env bash
# Runs other people's clients against `laneway serve` with real models, on loopback: OpenAI's,
# Anthropic's, three agent libraries, aiperf and vllm-router. Arguments go to pytest. Set LANEWAY to
# test a binary that is already built.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${XDG_CACHE_HOME:-$HOME/.cache}/laneway-ci/clients

# pip takes minutes over these 175 packages, and uv seconds.
[ -x "$tools/uv/bin/pip" ] || python3 -m venv "$tools/uv"
"$tools/uv/bin/pip" install --quiet --disable-pip-version-check uv==0.13.15
[ -x "$tools/python/bin/python" ] || python3 -m venv --without-pip "$tools/python"
"$tools/uv/bin/uv" pip sync --quiet --cache-dir "$tools/downloads" \
    --python "$tools/python/bin/python" tests/clients/requirements.txt

if [ -z "${LANEWAY:-}" ]; then
    # With the features of `cargo test --workspace`, whose build this reuses.
    cargo test --workspace --test command --no-run
    export LANEWAY=${CARGO_TARGET_DIR:-$PWD/target}/debug/laneway
fi

"$tools/python/bin/mypy" --cache-dir "$tools/mypy" tests/clients
"$tools/python/bin/pytest" tests/clients "$@"
