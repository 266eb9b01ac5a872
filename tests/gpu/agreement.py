"""Compares HIP's logits with CUDA's, and sees a planted fault fail that comparison."""

from concurrent.futures import ThreadPoolExecutor

from accuracy import Cases, row
from harness import Harness

PROMPTS = {33: 16, 4097: 8}
"""How many prompts there are of each length."""

LIMIT = 0.06
"""The largest relative difference. accuracy.py allows as much: on this checkpoint, transformers in
bf16 errs by 0.04."""


def check(harness: Harness) -> None:
    """Runs both devices on the same seeded prompts and forced tokens."""
    cases = Cases(harness, "agreement", PROMPTS)
    with ThreadPoolExecutor() as pool:
        cuda, hip, faulty = pool.map(cases.logits, ("cuda", "hip", "swapped-experts"))
    harness.note(cases.heading())
    sound, planted = cases.errors(hip, cuda), cases.errors(faulty, cuda)
    harness.judge(bool((sound <= LIMIT).all()), row(f"HIP is within {LIMIT} of CUDA", sound, ".4f"))
    caught = planted.isfinite().all() & (planted > LIMIT).any()
    harness.judge(bool(caught), row("swapped-experts is caught", planted, ".4f"))
