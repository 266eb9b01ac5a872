"""The parts of check.py, in the order that they start. Run by itself, this is one part's process."""

import importlib
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Part:
    """A function of a harness, and what it needs."""

    module: str
    function: str
    gigabytes: int | None
    """The most of the GPU's memory that it takes. None if it needs the GPU alone, as timed ones do."""
    reads_checkpoint: bool = True


PARTS = {
    "checkpoint": Part("checkpoint", "write_shared", 1, reads_checkpoint=False),
    "sanitizer": Part("operations", "sanitizer", 20),
    "conformance": Part("operations", "cuda", 2, reads_checkpoint=False),
    "hip-conformance": Part("operations", "hip", 2, reads_checkpoint=False),
    "accuracy": Part("accuracy", "check", 50),
    "hip-agreement": Part("agreement", "check", 14),
    "vision": Part("vision", "check", 15, reads_checkpoint=False),
    "same-answer": Part("exactness", "check", 27),
    "layer-split": Part("split", "check", 18),
    "cached-answer": Part("expert_cache", "same_answer", 16, reads_checkpoint=False),
    "cpu-conformance": Part("operations", "cpu", 0, reads_checkpoint=False),
    "speed": Part("speed", "table", None),
    "hybrid-speed": Part("hybrid_speed", "check", None, reads_checkpoint=False),
    "scoring": Part("scoring", "check", None, reads_checkpoint=False),
    "sampling": Part("sampling", "check", None, reads_checkpoint=False),
    "expert-cache": Part("expert_cache", "speed", None, reads_checkpoint=False),
    "default-answer": Part("expert_cache", "default_answer", None, reads_checkpoint=False),
    "host-misses": Part("expert_cache", "host_misses", None, reads_checkpoint=False),
    "expert-matmuls": Part("matmuls", "check", None, reads_checkpoint=False),
    "scaling": Part("scaling", "check", None),
    "picture-stall": Part("speed", "pictures", None, reads_checkpoint=False),
    "hybrid-stall": Part("hybrid_stall", "check", None, reads_checkpoint=False),
    "cores": Part("cores", "check", None, reads_checkpoint=False),
}


def main(name: str, programs: str, scratch: str) -> int:
    """Does its imports, which are slow, and then waits for a line that tells it to start."""
    import torch

    from harness import Harness

    part = PARTS[name]
    check = getattr(importlib.import_module(part.module), part.function)
    Path(scratch, f"{name}.ready").touch()
    if not sys.stdin.readline():
        return 1
    harness = Harness(Path(programs), Path(scratch), torch.device("cuda"))
    torch.manual_seed(0)
    try:
        with torch.no_grad():
            check(harness)
    except Exception:  # noqa: BLE001
        harness.judge(False, traceback.format_exc(limit=-4))
    return 1 if harness.failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
