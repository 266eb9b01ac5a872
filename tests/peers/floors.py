"""The most tokens a second that this processor could give Granite 3.1 1B-A400M."""

import json
import sys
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


def experts_in_use(peer: Path) -> list[float]:
    """The experts used in a step, as routing.py counted them, by the number of streams."""
    file = peer / "experts.json"
    try:
        return [float(count) for count in json.loads(file.read_text())]
    except (OSError, ValueError) as error:
        sys.exit(f"can't read {file}, which build.sh makes: {error}")


@dataclass(frozen=True)
class Floor:
    """A processor's operations in floats and in whole numbers, and its bytes read, in a second."""

    flops: float
    whole: float
    bandwidth: float

    @classmethod
    def measure(cls, threads: int, avx2: bool) -> "Floor":
        manifest = Path(__file__).parents[2] / "backends/cpu/Cargo.toml"
        bench = ["cargo", "bench", "--manifest-path", manifest, "--bench", "floor", "--", threads]
        return cls(**json.loads(run(bench + ["avx2"] * avx2)))

    def products(self, quantised: bool) -> float:
        """The multiply-adds with weights that the processor does in a second."""
        return (self.whole if quantised else self.flops) / 2

    def read(self, tokens: int, quantised: bool) -> float:
        """Arithmetic alone bounds a read. A token attends to half of the prompt, on average."""
        attending = 2 * LAYERS * WIDTH * tokens / self.flops
        return 1 / (attending + (SHARED + PER_TOKEN * EXPERT) / self.products(quantised))

    def decode(self, streams: int, experts: float, file: Path, quantised: bool) -> float:
        """A step reads its streams' keys and values, and the weights of `experts`, once."""
        weights = (SHARED + experts * EXPERT + HEAD) * file.stat().st_size / WEIGHTS
        cached = streams * (DECODE_CONTEXT + DECODE_TOKENS / 2) * LAYERS * 2 * KV_WIDTH * 2
        products = streams * (SHARED + PER_TOKEN * EXPERT + HEAD)
        reading, adding = (weights + cached) / self.bandwidth, products / self.products(quantised)
        return streams / max(reading, adding)
