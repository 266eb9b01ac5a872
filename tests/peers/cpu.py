#!/usr/bin/env python3
"""Times Laneway and llama.cpp on this CPU, in turns, and prints the table of the two.

    cargo build --release
    tests/peers/cpu.py --llama-bin llama.cpp/build/bin --gguf granite-bf16.gguf
    tests/peers/cpu.py --llama-bin llama.cpp/build/bin --gguf granite-Q8_0.gguf --quantised

Build llama.cpp for this processor, and convert the same model to GGUF. Each of its reads is tried
at two micro-batch sizes, and the better counts. The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# The ratios wanted for reading and for decoding.
BF16_TARGETS = (1.5, 0.9)
QUANTISED_TARGETS = (2.0, 1.0)
MICRO_BATCHES = (512, 2048)
# Each stream decodes this many tokens, after a prompt of this many.
DECODE_TOKENS, DECODE_CONTEXT = 64, 32


@dataclass
class Row:
    """One piece of work, and the tokens per second of each side in each round."""

    work: str
    target: float
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)

    @property
    def ratio(self) -> float:
        return statistics.median(self.ours) / statistics.median(self.theirs)


def run(command: Sequence[object]) -> str:
    """Returns a command's output, or exits with its complaint."""
    words = [str(word) for word in command]
    print(*words, file=sys.stderr)
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"can't run {words[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def flags(values: dict[str, object]) -> Iterable[object]:
    return (word for pair in values.items() for word in pair)


@dataclass
class Laneway:
    binary: Path
    model: str
    threads: int
    device: str = ""

    def read(self, tokens: int) -> float:
        return self.bench("read", {"--read-tokens": tokens})

    def decode(self, streams: int) -> float:
        sizes = {"--decode-context": DECODE_CONTEXT, "--decode-tokens": DECODE_TOKENS}
        return self.bench("decode", {"--decode-streams": streams, **sizes})

    def bench(self, part: str, sizes: dict[str, object]) -> float:
        setup = {"--model": self.model, "--device": "cpu", "--threads": self.threads}
        chosen = flags({**setup, "--repeat": 1, "--parts": part, **sizes})
        report = json.loads(run([self.binary, "bench", "--json", *chosen]))
        self.device = f"{report['device']}, {report['weights']} weights"
        return float(report[part][0]["tokens_per_second"])


@dataclass
class Llama:
    folder: Path
    gguf: Path
    threads: int

    def read(self, tokens: int) -> float:
        # A micro-batch larger than the prompt is the same as one that just holds it.
        sizes = sorted({min(size, tokens) for size in MICRO_BATCHES})
        return max(self.bench({"-npp": tokens, "-ntg": 1, "-ub": ub}, "speed_pp") for ub in sizes)

    def decode(self, streams: int) -> float:
        sizes = {"-npp": DECODE_CONTEXT, "-ntg": DECODE_TOKENS, "-npl": streams}
        return self.bench(sizes, "speed_tg")

    def bench(self, sizes: dict[str, int], figure: str) -> float:
        sizes = {"-npl": 1, **sizes}
        context = sizes["-npl"] * (sizes["-npp"] + sizes["-ntg"] + 256)
        setup = {"-m": self.gguf, "-t": self.threads, "-fa": 1, "--output-format": "jsonl"}
        chosen = flags({**setup, "-c": context, **sizes})
        lines = run([self.folder / "llama-batched-bench", *chosen]).splitlines()
        return float(json.loads(next(line for line in lines if figure in line))[figure])


def counts(text: str) -> list[int]:
    """Parses positive numbers with commas between them."""
    numbers = [int(word) for word in text.split(",") if word]
    if min(numbers, default=1) < 1:
        raise ValueError(text)
    return numbers


def count(text: str) -> int:
    (number,) = counts(text)
    return number


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--llama-bin", type=Path, required=True, help="the folder with llama-batched-bench")
    add("--gguf", type=Path, required=True, help="the model, converted for llama.cpp")
    add("--quantised", action="store_true", help="give Laneway that file too, in place of --model")
    add("--laneway", type=Path, default=Path(__file__).parents[2] / "target/release/laneway")
    add("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    add("--threads", type=count, default=2)
    add("--rounds", type=count, default=3)
    add("--read", type=counts, default=[512, 4096], help="prompt lengths (default: 512,4096)")
    add("--decode", type=counts, default=[1, 4, 16], help="streams (default: 1,4,16)")
    return parser.parse_args()


def spread(rates: list[float]) -> str:
    median = f"{statistics.median(rates):.1f}"
    return median if len(rates) == 1 else f"{median} ({min(rates):.1f} to {max(rates):.1f})"


def main() -> int:
    args = arguments()
    model = str(args.gguf) if args.quantised else args.model
    read_target, decode_target = QUANTISED_TARGETS if args.quantised else BF16_TARGETS
    ours = Laneway(args.laneway, model, args.threads)
    theirs = Llama(args.llama_bin, args.gguf, args.threads)
    reads = {n: Row(f"Read {n:,} tokens", read_target) for n in args.read}
    decodes = {n: Row(f"Decode {n} stream{'s' * (n > 1)}", decode_target) for n in args.decode}
    for _ in range(args.rounds):
        for tokens, row in reads.items():
            row.ours.append(ours.read(tokens))
            row.theirs.append(theirs.read(tokens))
        for streams, row in decodes.items():
            row.ours.append(ours.decode(streams))
            row.theirs.append(theirs.decode(streams))

    rows = [*reads.values(), *decodes.values()]
    print(f"{model} on {ours.device}. Tokens per second; rounds: {args.rounds}.\n")
    print("| Work | Laneway | llama.cpp | Ratio | Target |\n|---|---|---|---|---|")
    for row in rows:
        target = f"{row.target}×" + ", missed" * (row.ratio < row.target)
        cells = [row.work, spread(row.ours), spread(row.theirs), f"{row.ratio:.2f}×", target]
        print("|", " | ".join(cells), "|")
    return int(any(row.ratio < row.target for row in rows))


if __name__ == "__main__":
    sys.exit(main())
