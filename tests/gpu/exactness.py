"""Checks that no way of cutting or batching a request changes a bit."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checkpoint
from harness import Harness


def check(harness: Harness) -> None:
    """Runs Granite's shape, and two layers with heads of 128."""
    wide = harness.scratch / "wide-heads"
    checkpoint.write(
        wide, harness.device, num_hidden_layers=2, num_attention_heads=8, num_key_value_heads=2
    )

    def differences(model: Path) -> dict[str, int]:
        counts: dict[str, int] = json.loads(harness.run("probe", "same-answer", model))
        return counts

    with ThreadPoolExecutor() as pool:
        usual, with_wide = pool.map(differences, (harness.model, wide))
    planted = min(usual.pop("planted"), with_wide.pop("planted"))
    for way in usual:
        finding = f"{way}: {usual[way]} differences, and {with_wide[way]} with heads of 128"
        harness.judge(usual[way] == with_wide[way] == 0, finding)
    harness.judge(planted > 0, f"another first token is caught: {planted} differences")
