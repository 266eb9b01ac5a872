#!/usr/bin/env bash
# Checks the HIP back end with no GPU: against ROCm's own runtime, and then through the stand-ins,
# which run its kernels on the CPU. It needs micromamba, apt-get, g++ and Python.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/stand-ins/toolchains.sh
. tests/stand-ins/toolchains.sh
cargo=${CARGO:-cargo}
stand_ins=$PWD/target/stand-ins

tests/stand-ins/build.sh "$stand_ins" hip-on-cuda cuda-on-cpu

# Builds with these arguments to cargo, and prints the programs' paths.
programs() {
    "$cargo" "$@" --message-format=json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | sort -u
}

# With --workspace, what `cargo test --workspace` built is reused.
"$cargo" clippy --workspace --features laneway-cli/hip,laneway-gpu-probe/hip --all-targets \
    -- -D warnings
units=$(programs test --no-run --package laneway-hip --features rocm --lib)
gpus=$(programs test --no-run --workspace --features laneway-cli/hip,laneway-gpu-probe/hip --test gpus |
    grep /gpus-)
laneway=$(programs build --workspace --features laneway-cli/hip,laneway-gpu-probe/hip --bin laneway)

with_rocm() { LD_LIBRARY_PATH=$HIP_PATH/lib "$@"; }
with_stand_ins() { LD_LIBRARY_PATH=$stand_ins/hip-on-cuda:$stand_ins/cuda-on-cpu "$@"; }

# It takes a core for the rest of the script.
with_stand_ins "$laneway" devices --test --device hip >"$stand_ins/log" 2>&1 &
suite=$!
trap 'kill $suite 2>/dev/null || true' EXIT

echo "ROCm's runtime is linked, and compiles every kernel"
with_rocm ldd "$laneway" | grep -F "$HIP_PATH/lib/libamdhip64.so"
with_rocm "$units"

echo "With no AMD GPU, --device hip says so"
model=$stand_ins/config.json
echo '{"model_type": "llama", "vocab_size": 99, "num_hidden_layers": 2, "hidden_size": 64,
    "intermediate_size": 64, "num_attention_heads": 1, "max_position_embeddings": 512}' >"$model"
bench=("$laneway" bench --device hip --random-weights --model "$model" --parts read --read-tokens 70)
status=0
said=$(with_rocm env HIP_VISIBLE_DEVICES=-1 "${bench[@]}" 2>&1) || status=$?
echo "$said"
[ "$status" = 1 ]
[[ $said == *"HIP is not available: ROCm found no device"* ]]

echo "With the stand-ins, the same command runs"
with_stand_ins "${bench[@]}"

echo "A status that only a newer ROCm or CUDA has is an error with its number"
said=$(STAND_IN_STATUS=911 with_stand_ins "$laneway" devices)
grep '^hip .*status 911' <<<"$said"
said=$(STAND_IN_STATUS=987 with_stand_ins "$laneway" devices)
grep '^cuda .*status 987' <<<"$said"

echo "The command also runs split between a card and the CPU, in either order"
for split in hip,cpu cpu,cuda; do
    with_stand_ins "$laneway" bench --random-weights --model "$model" --layer-split "$split" \
        --batch-groups 2 --parts decode --decode-streams 2 --decode-context 3 --decode-tokens 2 --repeat 1
done

echo "So do graphs, sampling on the card, scoring, long attention, quantised weights, the host's share of misses and every architecture"
with_stand_ins "$gpus" --ignored --exact cuda::graphs_run_each_launch_once \
    cuda::the_card_draws_the_samplers_tokens hip::a_seeded_answer_is_the_same_whoever_draws_it \
    hip::experts_may_mix_dtypes hip::the_hosts_cores_take_a_share_of_the_misses \
    cuda::a_loader_keeps_the_same_answer_unless_told_not_to \
    cuda::long_attention_agrees_with_the_cpu hip::long_attention_agrees_with_the_cpu \
    cuda::a_prompts_scores_are_those_of_its_own_logits \
    hip::every_architecture_agrees_with_the_cpu | tee "$stand_ins/tests"
grep -q ' 10 passed' "$stand_ins/tests"

echo "With the stand-ins and waves of 64, the conformance suite passes"
status=0
wait $suite || status=$?
cat "$stand_ins/log"
[ "$status" = 0 ]
grep -q 'guard bytes *passed' "$stand_ins/log"
