"""Reads a long prompt with a screenshot beside four streams, with most experts on the host.

The model has random weights of Qwen3.8-Flash-Next's widths in IQ3_S, and as many of its layers as
the host's memory holds. check.py runs this on a GPU. It also runs by itself, and with `--small` it
does the same on the CPU at a small size, where the targets aren't judged:

    tests/gpu/build.sh && python3 tests/gpu/hybrid_stall.py target/gpu
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import gguf_writer
from harness import Harness, spread
from random_gguf import SHAPES, Model, Shape, write_projector

KIND, SHARDS, STREAMS = "IQ3_S", 16, 4
SHORTER, LATER = 60, 1.2
"""The targets: `default`'s pause against `blocking`'s, and its first token against one alone."""

WRITING = 40
"""The most seconds to spend on writing the layers. Loading them takes about as long again."""


@dataclass(frozen=True)
class Sizes:
    """What is measured. By default, the experts on the device are what a card of 32 GB holds."""

    shape: Shape = SHAPES["Qwen3.8-Flash-Next"]
    resident: float = 0.4
    encoder_layers: int = 27
    picture: tuple[int, int] = (1920, 1080)
    tokens: int = 50_000
    repeat: int = 2


SMALL = Sizes(
    replace(Sizes.shape, layers=4, experts=64, vocabulary=4096), 0.4, 1, (320, 192), 400, 1
)


def _bytes(tensors: list[gguf_writer.Tensor]) -> int:
    return sum(map(gguf_writer.size, tensors))


def _available() -> int:
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("MemAvailable:") + 1]) << 10


def _write_rate(folder: Path) -> float:
    """Bytes a second, which on a virtual machine can be far below what memory allows."""
    groups: list[list[gguf_writer.Tensor]] = [
        [gguf_writer.Blocks(f"{shard}", (1 << 14, 1 << 11), "BF16", 1)] for shard in range(SHARDS)
    ]
    with tempfile.TemporaryDirectory(dir=folder) as trial:
        gguf_writer.write(Path(trial, "first.gguf"), {}, groups[:1])
        start = time.perf_counter()
        gguf_writer.write(Path(trial, "timed.gguf"), {}, groups, SHARDS)
        return sum(map(_bytes, groups)) / (time.perf_counter() - start)


def _layers_that_fit(harness: Harness, shape: Shape, folder: Path) -> int:
    """A multiple of four, which keeps the share of layers with attention."""
    layer, besides = _bytes(Model(shape, KIND).layer(0)), 4e9
    limits = {
        "the model": shape.layers,
        # A layer is in memory twice: in its file, and pinned, where its rows are padded.
        "memory": (0.92 * _available() - besides) / (2.07 * layer),
        f"room in {folder}": (shutil.disk_usage(folder).free - besides) / layer,
        "time to write": WRITING * _write_rate(folder) / layer,
    }
    harness.note("most layers by " + ", ".join(f"{it} {limits[it]:.0f}" for it in limits))
    return max(4, int(min(limits.values())) // 4 * 4)


def _measure(harness: Harness, sizes: Sizes, folder: Path) -> Any:
    shape = replace(sizes.shape, layers=_layers_that_fit(harness, sizes.shape, folder))
    model, start = Model(shape, KIND), time.perf_counter()
    first = model.write(folder / "model.gguf", SHARDS)
    write_projector(folder / "mmproj.gguf", shape.width, sizes.encoder_layers)
    pixels = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(sizes.picture).save(folder / "screenshot.png")

    experts = shape.layers * _bytes([it for it in model.layer(0) if "_exps" in it.name])
    harness.note(
        f"random weights of Qwen3.8-Flash-Next's widths in {KIND} with {shape.layers} layers, "
        f"written in {time.perf_counter() - start:.0f} s; the n-gram table is a hole in its file"
    )
    harness.note(f"{sizes.resident:.0%} of {experts / 1e9:.1f} GB of experts are on the device")
    printed = harness.run(
        *("laneway", "bench", "--json", f"--device={harness.device.type}", "--parts=stall"),
        *("--model", first, "--mmproj", folder / "mmproj.gguf"),
        *("--picture", folder / "screenshot.png", f"--repeat={sizes.repeat}"),
        *(f"--stall-tokens={sizes.tokens}", f"--stall-streams={STREAMS}"),
        f"--expert-memory={int(sizes.resident * experts)}",
    )
    return json.loads(printed)


def check(harness: Harness, sizes: Sizes | None = None) -> None:
    """Prints the table, and on a GPU judges the targets."""
    sizes = sizes or Sizes()
    memory = Path("/dev/shm")
    is_roomy = memory.is_dir() and shutil.disk_usage(memory).free > _available() / 3
    with tempfile.TemporaryDirectory(dir=memory if is_roomy else harness.scratch) as folder:
        report = _measure(harness, sizes, Path(folder))
    both = blocking, default = report["stall"]

    def row(*cells: str) -> None:
        harness.note(f"| {' | '.join(cells)} |")

    harness.note(f"{report['device']}; medians of {sizes.repeat}, with the least and the most")
    width, height = sizes.picture
    row(f"{sizes.tokens:,} tokens, picture of {width}x{height}", *(it["policy"] for it in both))
    for figure in ("first_token_alone", "first_token_beside", "longest_pause"):
        row(figure, *(spread([run[figure] for run in it["runs"]]) for it in both))
    row("each stream before, tokens/s", *(f"{it['stream_rate_before']:.1f}" for it in both))
    for stream in range(STREAMS):
        rates = (f"{it['stream_rate_meanwhile'][stream]:.1f}" for it in both)
        row(f"stream {stream + 1} meanwhile, tokens/s", *rates)
    harness.note(f"counters: {json.dumps(report['counters'])[:600]}")
    harness.judge(all(it["tiles"] == 1 for it in both), "the prompt had its picture")

    # The first read of all also pays for what is done once, so the shortest time alone counts.
    alone = min(run["first_token_alone"] for it in both for run in it["runs"])
    shorter = blocking["longest_pause"] / default["worst_pause"]
    later = default["first_token_beside"] / alone
    findings = {
        f"the worst pause is 1/{shorter:.0f} of blocking's; the limit is 1/{SHORTER}": (
            shorter >= SHORTER
        ),
        f"the first token takes {later:.2f}x its time alone; the limit is {LATER}x": later <= LATER,
    }
    for finding, passed in findings.items():
        if harness.device.type == "cpu":
            harness.note(finding)
        else:
            harness.judge(passed, finding)


def main() -> int:
    """Runs the check by itself."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", type=Path, help="a folder with the program laneway")
    parser.add_argument("--small", action="store_true", help="a small model, on the CPU")
    parser.add_argument("--layers", type=int, help="the most layers")
    parser.add_argument("--resident", type=float, help="the share of experts on the device")
    parser.add_argument("--repeat", type=int, help="the runs under each policy")
    options = parser.parse_args()
    sizes = SMALL if options.small else Sizes()
    sizes = replace(
        sizes,
        shape=replace(sizes.shape, layers=options.layers or sizes.shape.layers),
        resident=options.resident or sizes.resident,
        repeat=options.repeat or sizes.repeat,
    )
    with tempfile.TemporaryDirectory() as scratch:
        device = torch.device("cpu" if options.small else "cuda")
        harness = Harness(options.programs.resolve(), Path(scratch), device)
        check(harness, sizes)
    return 1 if harness.failures else 0


if __name__ == "__main__":
    sys.exit(main())
