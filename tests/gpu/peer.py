"""transformers, as the reference for logits and as the peer for speed."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AutoModelForCausalLM, StaticCache


def load(folder: Path, device: torch.device, **options: Any) -> Any:
    """The checkpoint's model, in bf16 and with the default kernels unless told otherwise."""
    options = {"dtype": torch.bfloat16} | options
    return AutoModelForCausalLM.from_pretrained(folder, device_map=device, **options)


class Float32:
    """The model in float32, which also watches how widely attention's scores spread."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.spreads: list[float] = []
        AttentionInterface.register("watched", self._attend)
        self._model = load(
            folder,
            device,
            dtype=torch.float32,
            attn_implementation="watched",
            experts_implementation="eager",
        )

    def _attend(
        self,
        module: Any,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        mask: None,
        scaling: float,
        **_: Any,
    ) -> tuple[torch.Tensor, None]:
        # Given shared KV heads in float32, PyTorch would hold every score at once.
        keys, values = (x.repeat_interleave(module.num_key_value_groups, 1) for x in (keys, values))
        scores = scaling * queries[:, :, -1:] @ keys.transpose(2, 3)
        self.spreads.append(scores.std(-1).mean().item())
        out = F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=scaling)
        return out.transpose(1, 2).contiguous(), None

    def logits(self, ids: torch.Tensor, forced: int) -> torch.Tensor:
        """For each sequence, the logits before each of its last `forced` ids, and after all."""
        rows: torch.Tensor = self._model(ids, use_cache=False, logits_to_keep=forced + 1).logits
        return rows


def decoded_logits(model: Any, ids: torch.Tensor, forced: int) -> torch.Tensor:
    """The same rows, from a read and `forced` decode steps."""
    # cuDNN would make a new plan for each length.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        cache, rows = None, []
        for step in (ids[:, :-forced], *torch.split(ids[:, -forced:], 1, dim=1)):
            out = model(step, past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache = out.past_key_values
            rows.append(out.logits.float())
    return torch.cat(rows, dim=1)


def timings(work: Callable[[], object], repeat: int) -> list[float]:
    """The seconds of each run of `work`, after two to warm up."""
    times = []
    for _ in range(2 + repeat):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return times[2:]


def _random_ids(model: Any, streams: int, tokens: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (streams, tokens), device=model.device)


def read_seconds(model: Any, tokens: int) -> list[float]:
    """How long the first token takes after a prompt of `tokens`."""
    ids = _random_ids(model, 1, tokens)
    return timings(lambda: model(ids, use_cache=True, logits_to_keep=1), repeat=3)


def decode_seconds(model: Any, streams: int, context: int) -> list[float]:
    """How long a decode step takes as a CUDA graph, with the faster of two kernels for experts."""
    ids = _random_ids(model, streams, context)
    default = model.config._experts_implementation
    times = []
    for experts in ("grouped_mm", "batched_mm"):
        # Each replay appends a position.
        cache = StaticCache(config=model.config, max_cache_len=context + 32)
        model(ids, past_key_values=cache, logits_to_keep=1)
        inputs = {
            "input_ids": ids[:, :1].clone(),
            "position_ids": torch.full_like(ids[:, :1], context),
            "attention_mask": ids.new_ones((streams, 1, 1, context + 32), dtype=torch.bool),
            "past_key_values": cache,
        }
        model.set_experts_implementation(experts)
        model(**inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            model(**inputs)
        times.append(timings(graph.replay, repeat=21))
        model.set_experts_implementation(default)
    return min(times, key=statistics.median)
