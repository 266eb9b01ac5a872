"""Writes a seeded random checkpoint of Granite 3.1 1B's shape.

With the usual initialisation attention is almost uniform, and hides a wrong kernel. Here it
is sharp, and each block is large enough to matter but not to blow bf16's own error up.
"""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from harness import Harness

CONFIG: dict[str, Any] = {
    "architectures": ["GraniteMoeForCausalLM"],
    "model_type": "granitemoe",
    "num_hidden_layers": 24,
    "hidden_size": 1024,
    "intermediate_size": 512,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_local_experts": 32,
    "num_experts_per_tok": 8,
    "vocab_size": 49155,
    "max_position_embeddings": 131072,
    "rope_theta": 1500000.0,
    "rms_norm_eps": 1e-06,
    "hidden_act": "silu",
    "attention_multiplier": 0.015625,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "tie_word_embeddings": True,
}

SCORES = 2.5
"""The standard deviation of attention scores."""

BLOCK = 0.5
"""The gain of each block's last matrix, relative to the size of an embedding."""


def write(folder: Path, device: torch.device, **changes: int) -> None:
    """Saves the config, with any `changes`, and weights named as in the hub's checkpoint."""
    config = CONFIG | changes
    generator = torch.Generator(device).manual_seed(0)
    width, inner = config["hidden_size"], config["intermediate_size"]
    experts, head = config["num_local_experts"], width // config["num_attention_heads"]
    kv_width = head * config["num_key_value_heads"]

    def normal(deviation: float, *size: int) -> torch.Tensor:
        numbers = torch.randn(size, generator=generator, device=device)
        return (deviation * numbers).to(torch.bfloat16).cpu()

    def matrix(gain: float, *size: int) -> torch.Tensor:
        return normal(gain / math.sqrt(size[-1]), *size)

    table = 2 * config["logits_scaling"] / math.sqrt(width)
    sharp = math.sqrt(SCORES / config["attention_multiplier"] / math.sqrt(head))
    last = BLOCK * table * config["embedding_multiplier"] / config["residual_multiplier"]
    # Gains take either sign, or the tied head would only ever repeat its input.
    weights = {
        "model.embed_tokens.weight": normal(table, config["vocab_size"], width),
        "model.norm.weight": normal(1, width),
    }
    for index in range(config["num_hidden_layers"]):
        layer = {
            "input_layernorm": normal(1, width),
            "self_attn.q_proj": matrix(sharp, width, width),
            "self_attn.k_proj": matrix(sharp, kv_width, width),
            "self_attn.v_proj": matrix(1, kv_width, width),
            "self_attn.o_proj": matrix(last, width, width),
            "post_attention_layernorm": normal(1, width),
            "block_sparse_moe.router.layer": matrix(2, experts, width),
            "block_sparse_moe.input_linear": matrix(1, experts, 2 * inner, width),
            "block_sparse_moe.output_linear": matrix(last, experts, width, inner),
        }
        weights |= {f"model.layers.{index}.{name}.weight": w for name, w in layer.items()}

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def _compile(harness: Harness, head: int) -> None:
    """Runs a tiny model, for the sake of the kernels for its size of head."""
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = harness.scratch / f"head-{head}.json"
    config.write_text(json.dumps(CONFIG | sizes | {"hidden_size": head, "vocab_size": 256}))
    read = ("--parts=read", "--read-tokens=1", "--kv-tokens=128", "--repeat=1")
    harness.run("laneway", "bench", "--device=cuda", "--random-weights", "--model", config, *read)


def write_shared(harness: Harness) -> None:
    """Writes the checkpoint that several parts read, and meanwhile fills the cache of kernels."""
    with ThreadPoolExecutor() as pool:
        compiling = [pool.submit(_compile, harness, head) for head in (64, 128)]
        write(harness.model, harness.device)
    for run in compiling:
        run.result()
    harness.note(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    harness.note(f"transformers {version('transformers')}; random weights of Granite's shape")
