"""Shows that a read's time and memory grow no faster than attention requires."""

import json
import subprocess
from pathlib import Path
from statistics import median

import torch

from checkpoint import CONFIG
from harness import Harness, spread

READS = ((8192, 5), (32768, 3), (131072, 3))
"""Each length, and how often it is timed."""

PAGE = 64
LAYERS, WIDTH = CONFIG["num_hidden_layers"], CONFIG["hidden_size"]
KV_WIDTH = WIDTH // CONFIG["num_attention_heads"] * CONFIG["num_key_value_heads"]


def _operations(tokens: int) -> float:
    """Those of the matmuls, which grow with the length, and of causal attention, with its square."""
    experts = 3 * CONFIG["num_experts_per_tok"] * CONFIG["intermediate_size"]
    weights = WIDTH * (2 * WIDTH + 2 * KV_WIDTH + CONFIG["num_local_experts"] + experts)
    return float(2 * LAYERS * tokens * (weights + WIDTH * (tokens + 1)))


def _cache_bytes(tokens: int) -> int:
    """A key and a value in bf16, in each layer."""
    return int(tokens * LAYERS * 2 * KV_WIDTH * 2)


def _with_room_to_answer(harness: Harness) -> Path:
    """The checkpoint, with a context a page longer than the longest read."""
    folder = harness.scratch / "longer"
    folder.mkdir()
    config = CONFIG | {"max_position_embeddings": READS[-1][0] + PAGE}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").symlink_to(harness.model / "model.safetensors")
    return folder


def _read(harness: Harness, model: Path, tokens: int, repeat: int) -> tuple[list[float], int]:
    """The seconds of each read, and the most of the GPU's memory that its process held."""
    before = least = torch.cuda.mem_get_info()[0]
    sizes = (f"--read-tokens={tokens}", f"--kv-tokens={tokens + PAGE}", f"--repeat={repeat}")
    common = ("bench", "--json", "--device=cuda", "--parts=read", "--model", model)
    bench = harness.start("laneway", *common, *sizes)
    while True:
        try:
            report, errors = bench.communicate(timeout=0.01)
            break
        except subprocess.TimeoutExpired:
            least = min(least, torch.cuda.mem_get_info()[0])
    if bench.returncode != 0:
        raise RuntimeError(f"laneway bench exited with {bench.returncode}: {errors[-1000:]}")
    return json.loads(report)["read"][0]["runs"], before - least


def check(harness: Harness) -> None:
    """No operation may cost more in a longer read, and only the KV cache may grow."""
    model, rates, rests = _with_room_to_answer(harness), [], []
    for tokens, repeat in READS:
        seconds, held = _read(harness, model, tokens, repeat)
        rates.append(_operations(tokens) / median(seconds))
        rests.append(held - _cache_bytes(tokens + PAGE))
        harness.note(
            f"read {tokens} tokens: {spread(seconds)}, {rates[-1] / 1e12:.0f} TFLOP/s; "
            f"{held >> 20} MiB held, {rests[-1] >> 20} of them beside the KV cache"
        )
    dearer = rates[0] / min(rates[1:])
    harness.judge(dearer <= 1.1, f"an operation takes at most {dearer:.2f}x its time at first")
    growth = (max(rests) - min(rests)) >> 20
    harness.judge(growth <= 64, f"memory beside the KV cache differs by {growth} MiB")
