#!/usr/bin/env python3
"""Times Laneway and llama.cpp on this CPU, alternately, and prints tables of both.

    cargo build --release && tests/peers/build.sh FOLDER
    tests/peers/cpu.py FOLDER

The exit status is 1 if a target is missed.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import host
from engines import Laneway, Llama
from floors import Floor, experts_in_use
from host import Stall

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
SHARE_OF_BANDWIDTH = 0.85
"""The speed that one stream must reach in bf16."""

HEALTH_MS = 10

STALL: list[tuple[str, Callable[[Stall], float], dict[str, float]]] = [
    ("First token alone, in s", lambda it: it.alone, {}),
    ("First token beside the streams, in s", lambda it: it.beside, {}),
    ("That over its time alone", lambda it: it.beside / it.alone, {"most": 1.5}),
    ("Longest pause, in s", lambda it: it.longest_pause, {}),
    ("That in undisturbed steps", lambda it: it.longest_pause * it.rate_before, {"most": 4}),
    ("The slowest stream's share", lambda it: it.slowest_rate / it.rate_before, {"least": 0.25}),
]
"""Each figure of a stall, and its bounds."""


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

    def rate(self, engine: Laneway | Llama) -> float:
        return engine.read(self.size) if self.work == "Read" else engine.decode(self.size)

    def limit(self, floor: Floor, file: Path, experts: list[float]) -> float:
        if self.work == "Read":
            return floor.read(self.size, quantised=self.weights != "bf16")
        return floor.decode(self.size, experts[self.size], file, quantised=self.weights != "bf16")

    def run(self, ours: Laneway, theirs: Llama, experts: list[float], avx2: bool) -> None:
        """A shared machine's speed drifts, so the limit is the higher of two measurements."""
        before = Floor.measure(ours.threads, avx2)
        self.ours.append(self.rate(ours))
        after = Floor.measure(ours.threads, avx2)
        self.limits.append(max(self.limit(it, theirs.gguf, experts) for it in (before, after)))
        self.theirs.append(self.rate(theirs))


@dataclass
class Target:
    """Each round's figure, whose median must lie within two bounds."""

    figures: list[float]
    least: float = 0.0
    most: float = math.inf

    @property
    def is_met(self) -> bool:
        return self.least <= statistics.median(self.figures) <= self.most

    @property
    def verdict(self) -> str:
        if not self.least and math.isinf(self.most):
            return ""
        bound = f"at least {self.least:g}" if self.least else f"at most {self.most:g}"
        return bound + ", MISSED" * (not self.is_met)


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def spread(figures: list[float], digits: int = 1) -> str:
    low, middle, high = (f"{of(figures):.{digits}f}" for of in (min, statistics.median, max))
    return middle if len(figures) == 1 else f"{middle} ({low} to {high})"


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("peer", type=Path, help="the folder that build.sh made")
    add("--laneway", type=Path, default=Path(__file__).parents[2] / "target/release/laneway")
    add("--threads", type=count, default=2)
    add("--rounds", type=count, default=3)
    return parser


def arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    avx2 = "only read bf16, in AVX2: build llama.cpp likewise"
    parser.add_argument("--avx2", action="store_true", help=avx2)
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


def print_races(table: list[Race]) -> list[Target]:
    row("Tokens a second", "Laneway", "llama.cpp", "Limit", "Ratio", "Target")
    print("|---" * 6 + "|")
    targets = [Target(ratios(race.ours, race.theirs), race.target) for race in table]
    for race, target in zip(table, targets, strict=True):
        rates = map(spread, (race.ours, race.theirs, race.limits))
        row(race.name, *rates, spread(target.figures, 2), target.verdict)
    return targets


def print_service(one: Race, ours: list[Stall], theirs: Stall, health: list[float]) -> list[Target]:
    lines = [
        (name, Target([figure(run) for run in ours], **bounds), f"{figure(theirs):.3g}")
        for name, figure, bounds in STALL
    ]
    share = Target(ratios(one.ours, one.limits), SHARE_OF_BANDWIDTH)
    lines.append(
        ("One stream's share of the bandwidth", share, spread(ratios(one.theirs, one.limits), 2))
    )
    lines.append(
        ("`/health` beside a stream: 99th percentile, in ms", Target(health, most=HEALTH_MS), "")
    )
    print("\n| In bf16 | Laneway | llama.cpp | Target |\n|---|---|---|---|")
    for name, target, peer in lines:
        row(name, spread(target.figures, 2), peer, target.verdict)
    return [target for _, target, _ in lines]


def main() -> int:
    args = arguments()
    table, experts, pairs = races(args.avx2), experts_in_use(args.peer), {}
    for weights in {race.weights for race in table}:
        file = args.peer / f"granite-{weights}.gguf"
        model, options = MODEL if weights == "bf16" else str(file), ["--isa=avx2"] * args.avx2
        ours = Laneway(args.laneway, model, args.threads, options)
        pairs[weights] = ours, Llama(args.peer / "build/bin", file, args.threads)

    stalls, health = [], []
    for _ in range(args.rounds):
        for race in table:
            race.run(*pairs[race.weights], experts, args.avx2)
        if not args.avx2:
            with host.serving(pairs["bf16"][0].command("serve")) as port:
                stalls.append(Stall.measure(port))
                health.append(1e3 * host.health_while_decoding(port))

    print(f"On {args.threads} threads: the median and range of {args.rounds} rounds.\n")
    targets = print_races(table)
    if not args.avx2:
        slots, context = len(host.TOPICS) + 1, host.LONG_PROMPT + 256
        with host.serving(pairs["bf16"][1].server(slots, context)) as port:
            theirs = Stall.measure(port)
        one = next(race for race in table if race.name == "Decode 1 stream, bf16")
        targets += print_service(one, stalls, theirs, health)
    return int(not all(target.is_met for target in targets))


if __name__ == "__main__":
    sys.exit(main())
