#!/usr/bin/env python3
"""Prints the processor time that `laneway simulate` takes over a quarter, half and all of a trace.

    tests/speed/simulate.py azure-conversation.csv --policy default --policy fair

Each policy runs at the trace's own rate, and at 100 times that, where nearly every request waits.
The last column is how the time grows from a quarter to all. Flags after `--` go to `simulate`.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

SHARES = [4, 2, 1]
RATES = [1, 100]


def cut(trace: Path, folder: Path) -> list[Path]:
    """Writes the first quarter, half and whole of a trace that has one row to a line."""
    lines = trace.read_bytes().splitlines(keepends=True)
    parts = [folder / f"{share}{trace.suffix}" for share in SHARES]
    for part, share in zip(parts, SHARES, strict=True):
        part.write_bytes(b"".join(lines[: len(lines) // share]))
    return parts


def processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str], runs: int) -> tuple[float, int]:
    """Returns the least time of the runs, and how many requests each had."""
    times = []
    for _ in range(runs):
        start = processor_time()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        times.append(processor_time() - start)
    return min(times), json.loads(done.stdout)["requests"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--laneway", default="target/release/laneway")
    parser.add_argument("--policy", action="append")
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=1)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]

    print("| Policy | Rate | A quarter | Half | All | Growth | n log n |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        parts = cut(args.trace, Path(folder))
        for policy in args.policy or ["default"]:
            for rate in RATES:
                command = [args.laneway, "simulate", "--json", "--policy", policy, *flags]
                command += ["--rate-scale", str(rate), "--trace"]
                results = [measure([*command, str(part)], args.runs) for part in parts]
                (short, few), (long, many) = results[0], results[-1]
                ideal = many * math.log(many + 1) / (few * math.log(few + 1))
                cells = [f"`{policy}`", f"{rate}x", *(f"{time:.2f} s" for time, _ in results)]
                cells += [f"{long / short:.1f}", f"{ideal:.1f}"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
