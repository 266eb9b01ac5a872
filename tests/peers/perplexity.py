#!/usr/bin/env python3
"""Compares Laneway's perplexity with llama.cpp's, on the same GGUF files and text.

    cargo build --release
    tests/peers/perplexity.py --llama-bin llama.cpp/build/bin --text text.md granite-*.gguf

The exit status is 1 if the two differ by more than 2% on any file.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

TOLERANCE = 0.02
WINDOW = 512


def output(*command: object) -> subprocess.CompletedProcess[str]:
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{run.stderr}")
    return run


def ours(args: argparse.Namespace, model: Path) -> float:
    sizes = ("--window", WINDOW, "--windows", args.windows, "--threads", args.threads)
    flags = ("--model", model, "--device", "cpu", "--json", *sizes)
    return float(
        json.loads(output(args.laneway, "perplexity", args.text, *flags).stdout)["perplexity"]
    )


def theirs(args: argparse.Namespace, model: Path) -> float:
    sizes = ("-c", WINDOW, "-b", WINDOW, "--chunks", args.windows, "-t", args.threads)
    run = output(args.llama_bin / "llama-perplexity", "-m", model, "-f", args.text, *sizes)
    found = re.search(r"Final estimate: PPL = ([\d.]+)", run.stdout + run.stderr)
    if not found:
        sys.exit(f"llama-perplexity gave no estimate:\n{run.stderr}")
    return float(found[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--llama-bin", type=Path, required=True)
    parser.add_argument("--laneway", type=Path, default=Path("target/release/laneway"))
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    print("| File | Laneway | llama.cpp | Difference |\n|---|---|---|---|")
    differences = []
    for model in args.models:
        found, expected = ours(args, model), theirs(args, model)
        differences.append(found / expected - 1)
        print(
            f"| {model.name} | {found:.3f} | {expected:.3f} | {differences[-1]:+.2%} |", flush=True
        )
    return 0 if all(abs(difference) <= TOLERANCE for difference in differences) else 1


if __name__ == "__main__":
    sys.exit(main())
