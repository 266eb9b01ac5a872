#!/usr/bin/env python3
"""Times Laneway and llama.cpp on this CPU, in turns, and prints the tables of the two.

    cargo build --release
    tests/peers/cpu.py --llama-bin llama.cpp/build/bin --ggufs FOLDER

Build llama.cpp for this processor. FOLDER holds the default model as granite-bf16.gguf,
granite-Q8_0.gguf and granite-Q4_K_M.gguf. The exit status is 1 if a target is missed.
"""

import argparse
import math
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

import host
from engines import Laneway, Llama
from floors import Floor

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
SHARE_OF_BANDWIDTH = 0.85
"""What one stream must reach in bf16."""


@dataclass
class Race:
    """A read of `size` tokens or a decode of `size` streams, and each round's tokens a second."""

    weights: str
    work: str
    size: int
    target: float
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)

    @property
    def name(self) -> str:
        unit = "tokens" if self.work == "Read" else "stream" + "s" * (self.size > 1)
        return f"{self.work} {self.size:,} {unit}, {self.weights}"

    def run(self, ours: Laneway, theirs: Llama) -> None:
        floor = Floor.measure(ours.threads)
        if self.work == "Read":
            self.ours.append(ours.read(self.size))
            self.theirs.append(theirs.read(self.size))
            self.limits.append(floor.read(self.size))
        else:
            self.ours.append(ours.decode(self.size))
            self.theirs.append(theirs.decode(self.size))
            self.limits.append(floor.decode(self.size, theirs.gguf))


@dataclass
class Target:
    """Each round's figure, whose median must lie within two bounds."""

    name: str
    least: float = 0.0
    most: float = math.inf
    figures: list[float] = field(default_factory=list)

    @property
    def is_met(self) -> bool:
        return self.least <= statistics.median(self.figures) <= self.most

    def cells(self) -> list[str]:
        bound = f"at least {self.least:g}" if self.least else f"at most {self.most:g}"
        return [spread(self.figures, 2), bound + ", MISSED" * (not self.is_met)]


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def spread(figures: list[float], digits: int = 1) -> str:
    low, middle, high = (f"{of(figures):.{digits}f}" for of in (min, statistics.median, max))
    return middle if len(figures) == 1 else f"{middle} ({low} to {high})"


def beside_streams(ours: Laneway) -> list[float]:
    """The pause in undisturbed steps, the slowest stream's share, and the first token's delay."""
    run = ours.bench("stall", {"--stall-tokens": 4096, "--stall-policies": "default"})
    before = run["stream_rate_before"]
    return [
        run["longest_pause"] * before,
        min(run["stream_rate_meanwhile"]) / before,
        run["first_token_beside"] / run["first_token_alone"],
    ]


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--llama-bin", type=Path, required=True, help="the folder with llama-batched-bench")
    add("--ggufs", type=Path, required=True, help="the folder with the model's GGUF files")
    add("--laneway", type=Path, default=Path(__file__).parents[2] / "target/release/laneway")
    add("--threads", type=count, default=2)
    add("--rounds", type=count, default=3)
    add("--avx2", action="store_true", help="only read bf16, in AVX2: build llama.cpp likewise")
    return parser.parse_args()


def races(avx2: bool) -> list[Race]:
    reads = [Race("bf16", "Read", tokens, 1.2 if avx2 else 2.5) for tokens in (512, 4096)]
    if avx2:
        return reads
    decodes = [Race("bf16", "Decode", 1, 1.0), Race("bf16", "Decode", 16, 1.7)]
    works = (("Read", 512, 2.0), ("Decode", 1, 1.0))
    return reads + decodes + [Race(kind, *work) for kind in ("Q8_0", "Q4_K_M") for work in works]


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def main() -> int:
    args = arguments()
    table, pairs = races(args.avx2), {}
    for weights in {race.weights for race in table}:
        file = args.ggufs / f"granite-{weights}.gguf"
        model, options = MODEL if weights == "bf16" else str(file), ["--isa=avx2"] * args.avx2
        ours = Laneway(args.laneway, model, args.threads, options)
        pairs[weights] = ours, Llama(args.llama_bin, file, args.threads)
    alone = [
        Target("4,096 tokens beside four streams: longest pause, in undisturbed steps", most=4),
        Target("The slowest stream's rate meanwhile, over its rate before", least=0.25),
        Target("The first token's time, over its time alone", most=1.5),
        Target("`/health` while a stream decodes: 99th percentile, in ms", most=10),
    ] * (not args.avx2)

    for _ in range(args.rounds):
        for race in table:
            race.run(*pairs[race.weights])
        if alone:
            ours = pairs["bf16"][0]
            figures = [*beside_streams(ours), 1e3 * host.health_while_decoding(ours)]
            for target, figure in zip(alone, figures, strict=True):
                target.figures.append(figure)

    print(f"Tokens a second on {args.threads} threads: median and range of {args.rounds} rounds.\n")
    row("Work", "Laneway", "llama.cpp", "Limit", "Ratio", "Target")
    print("|---" * 6 + "|")
    judged = []
    for race in table:
        judged.append(Target(race.name, race.target, figures=ratios(race.ours, race.theirs)))
        row(race.name, *map(spread, (race.ours, race.theirs, race.limits)), *judged[-1].cells())
        if (race.weights, race.work, race.size) == ("bf16", "Decode", 1):
            name, shares = "One stream's share of memory bandwidth", ratios(race.ours, race.limits)
            alone.insert(0, Target(name, SHARE_OF_BANDWIDTH, figures=shares))
    if alone:
        print("\n| In bf16 | Laneway | Target |\n|---|---|---|")
        for target in alone:
            row(target.name, *target.cells())
    return int(not all(target.is_met for target in judged + alone))


if __name__ == "__main__":
    sys.exit(main())
