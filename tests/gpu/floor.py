"""The least time that Granite's shape could take, from this card's measured ceilings."""

import statistics

import torch

from checkpoint import CONFIG
from peer import timings

LAYERS, WIDTH = CONFIG["num_hidden_layers"], CONFIG["hidden_size"]
EXPERTS, ROUTES = CONFIG["num_local_experts"], CONFIG["num_experts_per_tok"]
KV_WIDTH = WIDTH // CONFIG["num_attention_heads"] * CONFIG["num_key_value_heads"]

DENSE = WIDTH * (2 * WIDTH + 2 * KV_WIDTH + EXPERTS)
"""A layer's weights outside its experts."""

EXPERT = 3 * WIDTH * CONFIG["intermediate_size"]


class Floor:
    """A read is bound by a large bf16 matmul's rate, and a decode step by a large copy's."""

    def __init__(self, device: torch.device) -> None:
        square = torch.randn(8192, 8192, dtype=torch.bfloat16, device=device)
        large = square.repeat(16, 1)
        self.flops = 2 * 8192**3 / statistics.median(timings(lambda: square @ square, 9))
        self.bandwidth = 2 * large.nbytes / statistics.median(timings(large.clone, 9))

    def read(self, tokens: int) -> float:
        """The seconds of its matmuls and of causal attention."""
        products = tokens * (DENSE + ROUTES * EXPERT) + tokens**2 * WIDTH
        return float(2 * LAYERS * products / self.flops)

    def decode(self, streams: int, context: int) -> float:
        """The seconds that fetching its weights and its cache takes, if routes are uniform."""
        used = EXPERTS * (1 - (1 - ROUTES / EXPERTS) ** streams)
        layer = DENSE + used * EXPERT + 2 * streams * context * KV_WIDTH
        return float(2 * (LAYERS * layer + CONFIG["vocab_size"] * WIDTH) / self.bandwidth)
