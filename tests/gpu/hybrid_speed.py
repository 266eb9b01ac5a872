"""Times random weights of Qwen3.5-35B-A3B's shape beside vLLM, which we must keep up with."""

import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from harness import Harness, spread

LAYERS, EXPERTS, ROUTES = 40, 256, 8

CONFIG = {
    "architectures": ["Qwen3_5MoeForConditionalGeneration"],
    "model_type": "qwen3_5_moe",
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "qwen3_5_moe_text",
        "dtype": "bfloat16",
        "vocab_size": 248_320,
        "max_position_embeddings": 262_144,
        "hidden_size": 2048,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "num_hidden_layers": LAYERS,
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * (LAYERS // 4),
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10_000_000,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
        "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "mamba_ssm_dtype": "float32",
        "num_experts": EXPERTS,
        "num_experts_per_tok": ROUTES,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
}
"""The published config, without its vision encoder."""

READ = 8192
DECODES = ((1, 32), (32, 1024))
"""Each number of streams, with the length of their prompts."""


def _ours(harness: Harness, folder: Path) -> Any:
    streams, contexts = (",".join(map(str, column)) for column in zip(*DECODES, strict=True))
    model = ("--device=cuda", "--random-weights", "--text-only", "--model", folder / "config.json")
    sizes = (f"--read-tokens={READ}", f"--decode-streams={streams}", f"--decode-context={contexts}")
    options = ("--json", "--parts=read,decode", "--repeat=5")
    return json.loads(harness.run("laneway", "bench", *model, *sizes, *options))


def _theirs(harness: Harness, folder: Path) -> Any:
    """Runs the vLLM that build.sh packed, or else the one that is installed."""
    archive, site = harness.programs / "vllm.tar.xz", harness.scratch / "vllm"
    if archive.exists():
        with tarfile.open(archive) as packed:
            packed.extractall(site, filter="data")
    script = Path(__file__).with_name("vllm_peer.py")
    path = [str(site), str(script.parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    command = [
        sys.executable,
        str(script),
        str(folder),
        json.dumps({"read": READ, "decodes": DECODES}),
    ]
    ran = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if ran.returncode != 0:
        raise RuntimeError(f"vLLM exited with {ran.returncode}:\n{ran.stderr[-6000:]}")
    return json.loads(ran.stdout.splitlines()[-1])


def check(harness: Harness) -> None:
    """Each engine needs most of the card, so they run one after the other."""
    folder = harness.scratch / "hybrid-speed"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    start = time.monotonic()
    ours = _ours(harness, folder)
    runs = [it["runs"] for it in ours["read"] + ours["decode"]]
    took = f"{time.monotonic() - start:.0f} s"
    harness.note(f"{ours['device']}, in {took}: {'; '.join(map(spread, runs))}")

    theirs, batch = _theirs(harness, folder), DECODES[-1][0]
    harness.note(f"vLLM {theirs['version']}, reading its delta nets with {theirs['delta_reads']}")
    works = [f"Read {READ:,} tokens"]
    works += [
        f"Decode step, {streams} at once with {cached:,} cached" for streams, cached in DECODES
    ]
    harness.note("| Work | Laneway | vLLM | Gain |")
    for work, own, other in zip(works, runs, [theirs["read"], *theirs["decodes"]], strict=True):
        gain = median(other) / median(own)
        harness.judge(gain >= 1, f"| {work} | {spread(own)} | {spread(other)} | {gain:.2f}x |")

    # A batch's time is mostly that of fetching its experts, so skewed routes would make it look fast.
    even = EXPERTS * (1 - (1 - ROUTES / EXPERTS) ** batch)
    used = f"{batch} of vLLM's streams use {theirs['experts_used']:.0f} of a layer's experts"
    harness.note(f"{used}; even routes would use {even:.0f}")
