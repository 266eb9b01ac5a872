#!/usr/bin/env python3
"""Checks a calibrated profile against real runs of workloads that calibration never makes.

    laneway calibrate --device cpu --output cpu.toml
    tests/calibration/predict.py --profile cpu.toml -- --device cpu

Flags after `--` choose the model and the device, and must be those of the calibration. Nothing
else may use the device meanwhile. The status is 1 if a prediction is off by more than a fifth.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 0.2

# A request is its second of arrival, its prompt's length and its answer's.
Request = tuple[float, int, int]

CHATS: list[Request] = [(0, 40, 110), (0, 60, 110), (0, 50, 110)]
STAGGERED: list[Request] = [(0.9 * n, 90 + 35 * n, 45) for n in range(6)]

WORKLOADS: list[tuple[str, str, list[Request]]] = [
    ("700 tokens alone", "default", [(0, 700, 200)]),
    ("3,000 tokens alone", "default", [(0, 3000, 200)]),
    ("11 streams at once", "blocking", [(0, 45, 30)] * 11),
    ("6 chats, 0.9 s apart", "sliced", STAGGERED),
    ("1,300 tokens beside 3 streams", "blocking", [*CHATS, (2, 1300, 10)]),
    ("1,300 tokens beside 3 streams", "default", [*CHATS, (2, 1300, 10)]),
]


def figures(command: list[str]) -> tuple[float, float]:
    """The mean time to a first token, and a stream's mean tokens a second."""
    run = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if run["finished"] != run["requests"]:
        sys.exit(f"not every request finished: {run['reasons']}")
    return run["first_token"]["mean"], 1 / run["pause"]["mean"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--laneway", default="target/release/laneway")
    parser.add_argument("--profile", required=True)
    parser.add_argument("flags", nargs="*")
    args = parser.parse_args()

    print("| Workload | Policy | First token, s | Predicted | Stream, tok/s | Predicted |")
    print("|---|---|---|---|---|---|")
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.csv"
        for name, policy, requests in WORKLOADS:
            rows = [",".join(map(str, request)) for request in requests]
            trace.write_text("\n".join(["Timestamp,Request tokens,Response tokens", *rows]))
            traffic = ["--policy", policy, "--trace", str(trace), "--json"]
            measured = figures([args.laneway, "replay", *traffic, *args.flags])
            predicted = figures([args.laneway, "simulate", *traffic, "--profile", args.profile])

            cells = [name, f"`{policy}`"]
            for real, guess in zip(measured, predicted, strict=True):
                error = guess / real - 1
                worst = max(worst, abs(error))
                cells += [f"{real:.3g}", f"{guess:.3g} ({error:+.0%})"]
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
