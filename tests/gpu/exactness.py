"""Checks that exact mode changes no bit, in ways that do change bits without it."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checkpoint
from harness import Harness


def check(harness: Harness) -> None:
    """Runs Granite's shape in both modes, and two layers with heads of 128 in exact mode."""
    wide = harness.scratch / "wide-heads"
    checkpoint.write(
        wide, harness.device, num_hidden_layers=2, num_attention_heads=8, num_key_value_heads=2
    )

    def differences(model: Path, mode: str) -> dict[str, int]:
        counts: dict[str, int] = json.loads(harness.run("probe", "same-answer", model, mode))
        return counts

    with ThreadPoolExecutor() as pool:
        models, modes = (harness.model, wide, harness.model), ("exact", "exact", "fast")
        exact, exact_wide, fast = pool.map(differences, models, modes)
    for way in exact:
        harness.judge(
            exact[way] == exact_wide[way] == 0,
            f"{way}: {exact[way]} differences, {exact_wide[way]} with heads of 128, "
            f"{fast[way]} without exact mode",
        )
    harness.judge(any(fast.values()), "the comparison finds differences without exact mode")
