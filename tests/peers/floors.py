"""The most tokens a second that this processor could give Granite 3.1 1B-A400M."""

import json
from dataclasses import dataclass
from pathlib import Path

from engines import DECODE_CONTEXT, DECODE_TOKENS, run

LAYERS, WIDTH, KV_WIDTH, INNER, VOCABULARY = 24, 1024, 512, 512, 49155
EXPERTS, PER_TOKEN = 32, 8

# Numbers of weights.
SHARED = LAYERS * WIDTH * (2 * WIDTH + 2 * KV_WIDTH + EXPERTS)
EXPERT = LAYERS * 3 * WIDTH * INNER
HEAD = VOCABULARY * WIDTH
WEIGHTS = SHARED + EXPERTS * EXPERT + HEAD


@dataclass(frozen=True)
class Floor:
    """A processor's f32 operations, and the bytes that it reads, in a second."""

    flops: float
    bandwidth: float

    @classmethod
    def measure(cls, threads: int) -> "Floor":
        manifest = Path(__file__).parents[2] / "backends/cpu/Cargo.toml"
        bench = ["cargo", "bench", "--manifest-path", manifest, "--bench", "floor", "--", threads]
        limits = json.loads(run(bench))
        return cls(limits["flops"], limits["bandwidth"])

    def read(self, tokens: int) -> float:
        """Arithmetic alone bounds a read. A token attends to half of the prompt, on average."""
        products = SHARED + PER_TOKEN * EXPERT + LAYERS * WIDTH * tokens
        return self.flops / (2 * products)

    def decode(self, streams: int, file: Path) -> float:
        """A step reads each weight that it uses once, and its streams' keys and values.

        One stream uses exactly its own experts. Several are taken to route evenly.
        """
        touched = EXPERTS * (1 - (1 - PER_TOKEN / EXPERTS) ** streams)
        weights = (SHARED + touched * EXPERT + HEAD) * file.stat().st_size / WEIGHTS
        cached = streams * (DECODE_CONTEXT + DECODE_TOKENS / 2) * LAYERS * 2 * KV_WIDTH * 2
        products = streams * (SHARED + PER_TOKEN * EXPERT + HEAD)
        return streams / max((weights + cached) / self.bandwidth, 2 * products / self.flops)
