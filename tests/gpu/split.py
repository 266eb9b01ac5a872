"""Checks a layer split: on one GPU twice over, and on the GPU and the CPU in either order."""

import json
import math

from harness import Harness

CLOSE = 1.5
"""How far a mixed split may be from the CPU, in units of the whole GPU's distance from it."""


def distance(ours: list[float], theirs: list[float]) -> float:
    """The root mean square of the differences between two lists of log-probabilities."""
    return math.dist(ours, theirs) / math.sqrt(len(ours))


def check(harness: Harness) -> None:
    """Serves five requests in two batch groups, and scores a text."""
    report = json.loads(harness.run("probe", "split", harness.model))
    cpu, cuda = (report.pop(whole)["logprobs"] for whole in ("cpu", "cuda"))
    usual, planted = distance(cuda, cpu), distance(cuda[1:], cpu[:-1])
    harness.judge(planted > CLOSE * usual, f"a text one token out is caught: {planted:.4f} nats")
    for devices, found in report.items():
        twice = devices == "cuda, cuda"
        peer = "the unsplit model's" if twice else "those of each request alone"
        finding = (
            f"{devices}: {found['differences']} of {found['tokens']} tokens differ from {peer}"
        )
        harness.judge(found["differences"] == 0, finding)
        finding = f"{devices}: {found['steps']} decode steps, {found['overlaps']} overlaps"
        harness.judge(min(found["steps"]) > 0 and found["overlaps"] > 0, finding)
        if twice:
            harness.judge(found["logprobs"] == cuda, f"{devices}: a text's scores are unchanged")
        else:
            apart = distance(found["logprobs"], cpu)
            finding = f"{devices}: {apart:.4f} nats from the CPU, and the GPU alone {usual:.4f}"
            harness.judge(apart <= CLOSE * usual, finding)
