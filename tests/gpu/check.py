"""Does every check that needs a GPU, and exits with 1 if any fails.

    tests/gpu/build.sh && python3 tests/gpu/check.py

It needs PyTorch, transformers, accelerate, compute-sanitizer, and a GPU with 80 GB.
"""

import argparse
import gc
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
import transformers

import accuracy
import checkpoint
import exactness
import operations
import speed
from harness import Harness

PARTS = {
    "conformance": operations.conformance,
    "accuracy": accuracy.check,
    "same-answer": exactness.check,
    "speed": speed.check,
    "stall": speed.stall,
    "sanitizer": operations.sanitizer,
}


def main() -> int:
    """Runs the parts in turn. One that breaks is a failure, and the others still run."""
    parser = argparse.ArgumentParser(description="Does every check that needs a GPU.")
    parser.add_argument("--programs", type=Path, default="target/gpu", help="build.sh's folder")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if not options.programs.is_dir():
        parser.error(f"{options.programs} is missing: run tests/gpu/build.sh")

    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}; random weights of Granite's shape")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        harness = Harness(options.programs.resolve(), Path(scratch), torch.device("cuda"))
        checkpoint.write(harness.model, harness.device)
        for part in options.parts:
            print(f"\n{part}", flush=True)
            start = time.monotonic()
            try:
                PARTS[part](harness)
            except Exception:  # noqa: BLE001
                harness.judge(False, traceback.format_exc(limit=-4))
            gc.collect()
            torch.cuda.empty_cache()
            harness.note(f"({time.monotonic() - start:.0f} s)")
    print(f"\n{len(harness.failures)} checks failed" if harness.failures else "\nall checks passed")
    return 1 if harness.failures else 0


if __name__ == "__main__":
    sys.exit(main())
