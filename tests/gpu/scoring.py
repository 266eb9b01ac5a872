"""Judges how much longer a prompt takes to score than to read."""

import json
from statistics import median

from expert_cache import LAYERS, QWEN3_30B
from harness import Harness, spread

PROMPT, ROUNDS = 2048, 5
LIMIT = 2.0
"""The most that a scored read may take, in plain reads."""


def check(harness: Harness) -> None:
    path = harness.scratch / "scoring.json"
    path.write_text(json.dumps(QWEN3_30B | {"num_hidden_layers": LAYERS}))
    rounds = json.loads(harness.run("probe", "scoring", path, PROMPT, ROUNDS))
    harness.note(f"random weights of Qwen3-30B-A3B's shape, and {PROMPT} tokens")
    harness.note(f"read: {spread([plain for plain, _ in rounds])}")
    ratio = median(scored / plain for plain, scored in rounds)
    finding = f"scored: {spread([scored for _, scored in rounds])}, {ratio:.2f} times as long"
    harness.judge(ratio <= LIMIT, f"{finding}; the limit is {LIMIT:g}")
