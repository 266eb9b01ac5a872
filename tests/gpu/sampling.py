"""Judges how much schemas, penalties and `top_logprobs` slow a decode step of 32 streams."""

import json
from statistics import median
from typing import Any

from checkpoint import CONFIG
from expert_cache import LAYERS, QWEN3_30B
from harness import Harness, spread

LIMITS = {1: 0.03, 32: 0.15}
"""For so many streams that ask, the most that a step of Qwen3-30B-A3B's shape may be slowed."""

JUDGED = ("schema", "penalties", "top_logprobs")
CACHED = 1024


def _table(harness: Harness, config: dict[str, Any], rounds: int, judged: tuple[str, ...]) -> None:
    path = harness.scratch / "sampling.json"
    path.write_text(json.dumps(config))
    vocabulary = harness.programs / "ggml-vocab-qwen2.gguf"
    plain, *arms = json.loads(harness.run("probe", "sampling", path, vocabulary, CACHED, rounds))
    harness.note(f"plain: {spread(plain['runs'])}, in {rounds} rounds")
    for arm in arms:
        pairs = zip(arm["runs"], plain["runs"], strict=True)
        slower = median(ours / base - 1 for ours, base in pairs)
        finding = f"{arm['asks']}, {arm['streams']} of 32: {spread(arm['runs'])}, {slower:+.1%}"
        if any(feature in arm["asks"] for feature in judged):
            limit = LIMITS[arm["streams"]]
            harness.judge(slower <= limit, f"{finding}; the limit is {limit:.0%}")
        else:
            harness.note(finding)


def check(harness: Harness) -> None:
    """Times a large model against the limits, and then a small one, whose steps hide less."""
    harness.note("random weights of Qwen3-30B-A3B's shape")
    _table(harness, QWEN3_30B | {"num_hidden_layers": LAYERS}, 3, JUDGED)
    harness.note("random weights of Granite's shape, with Qwen's vocabulary")
    _table(harness, CONFIG | {"vocab_size": QWEN3_30B["vocab_size"]}, 7, ())
