"""Times one piece of work on the CPU, with Laneway or with llama.cpp."""

import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MICRO_BATCHES = (512, 2048)
# Each stream decodes this many tokens, after a prompt of this many.
DECODE_TOKENS, DECODE_CONTEXT = 64, 32
# llama.cpp's benchmark feeds its streams random tokens. At this temperature ours are random too.
TEMPERATURE = 1000


def run(command: Sequence[object]) -> str:
    """Returns a command's output, or exits with its error message."""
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
    """Rates are in tokens a second."""

    binary: Path
    model: str
    threads: int
    options: Sequence[str] = ()

    def command(self, subcommand: str) -> list[str]:
        setup = {"--model": self.model, "--device": "cpu", "--threads": self.threads}
        return [str(word) for word in (self.binary, subcommand, *flags(setup), *self.options)]

    def read(self, tokens: int) -> float:
        return float(self.bench("read", {"--read-tokens": tokens})["tokens_per_second"])

    def decode(self, streams: int) -> float:
        sizes = {"--decode-context": DECODE_CONTEXT, "--decode-tokens": DECODE_TOKENS}
        sizes["--temperature"] = TEMPERATURE
        figures = self.bench("decode", {"--decode-streams": streams, **sizes})
        return float(figures["tokens_per_second"])

    def bench(self, part: str, sizes: dict[str, object]) -> Any:
        chosen = flags({"--repeat": 1, "--parts": part, **sizes})
        return json.loads(run([*self.command("bench"), "--json", *chosen]))[part][0]


@dataclass
class Llama:
    """Rates are in tokens a second."""

    folder: Path
    gguf: Path
    threads: int
    micro_batches: dict[int, int] = field(default_factory=dict)
    """For each length that has been read, the micro-batch size that did best."""

    def read(self, tokens: int) -> float:
        # A micro-batch larger than the prompt is the same as one that just holds it.
        best = self.micro_batches.get(tokens)
        sizes = [best] if best else sorted({min(size, tokens) for size in MICRO_BATCHES})
        tried = ((self.bench({"-npp": tokens, "-ntg": 1, "-ub": n}, "speed_pp"), n) for n in sizes)
        rate, self.micro_batches[tokens] = max(tried)
        return rate

    def decode(self, streams: int) -> float:
        sizes = {"-npp": DECODE_CONTEXT, "-ntg": DECODE_TOKENS, "-npl": streams}
        return self.bench(sizes, "speed_tg")

    def server(self, slots: int, context: int) -> list[object]:
        """The command that starts a server for this many requests at once, of this length."""
        setup = {"-m": self.gguf, "-t": self.threads, "-fa": 1, "-np": slots, "-c": slots * context}
        return [self.folder / "llama-server", *flags(setup)]

    def bench(self, sizes: dict[str, int], figure: str) -> float:
        sizes = {"-npl": 1, **sizes}
        context = sizes["-npl"] * (sizes["-npp"] + sizes["-ntg"] + 256)
        setup = {"-m": self.gguf, "-t": self.threads, "-fa": 1, "--output-format": "jsonl"}
        chosen = flags({**setup, "-c": context, **sizes})
        lines = run([self.folder / "llama-batched-bench", *chosen]).splitlines()
        return float(json.loads(next(line for line in lines if figure in line))[figure])
