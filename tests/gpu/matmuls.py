"""Times one layer's expert matmuls in each way, beside PyTorch's grouped GEMM."""

import json
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

from harness import Harness

WIDTH, INNER, EXPERTS, PER_ROW = 2048, 768, 128, 8
"""Qwen3-30B-A3B's shape."""

READS, DECODES = (1024, 8192), (1, 32)
QUANTISED = ("Q8_0", "Q4_K", "IQ3_S")
GROUP = 16


def _routes() -> torch.Tensor:
    """Each row's experts. Their popularity is log-normal, in no order of their ids."""
    seeded = torch.Generator().manual_seed(0)
    popularity = (0.45 * torch.randn(EXPERTS, generator=seeded)).exp()
    return torch.multinomial(popularity.expand(max(READS), -1), PER_ROW, generator=seeded)


def _seconds(work: Callable[[], object]) -> float:
    """As the probe times a read: the median of 7 rounds of 8."""
    rounds = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(8):
            work()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / 8)
    return statistics.median(rounds)


def _pytorch(routes: torch.Tensor) -> tuple[float, float, float]:
    """The seconds of the two grouped GEMMs alone, of those with their gather, gate and sum, and of
    two GEMMs for each expert. The last are replayed as a graph, so the host's speed can't hold
    them up."""

    def random(*size: int) -> torch.Tensor:
        return torch.randn(size, device=routes.device, dtype=torch.bfloat16)

    gated, down = (0.02 * random(EXPERTS, *it).mT for it in ((2 * INNER, WIDTH), (WIDTH, INNER)))
    x, shares = random(len(routes), WIDTH), random(len(routes), 1, PER_ROW)
    order = routes.flatten().argsort()
    sources, places = order // PER_ROW, order.argsort()
    ends = routes.flatten().bincount(minlength=EXPERTS).cumsum(0).int()
    inputs, inner = x[sources], random(len(order), INNER)

    def alone() -> object:
        return torch._grouped_mm(inputs, gated, ends), torch._grouped_mm(inner, down, ends)

    def whole() -> object:
        gate, up = torch._grouped_mm(x[sources], gated, ends).chunk(2, dim=1)
        results = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down, ends)
        return shares @ results[places].view(-1, PER_ROW, WIDTH)

    def singly() -> None:
        for expert, (start, end) in enumerate(bounds):
            torch.mm(inputs[start:end], gated[expert])
            torch.mm(inner[start:end], down[expert])

    bounds, graph = list(pairwise([0, *ends.tolist()])), torch.cuda.CUDAGraph()
    singly()
    with torch.cuda.graph(graph):
        singly()
    return _seconds(alone), _seconds(whole), _seconds(graph.replay)


def _unsorted_padding(routes: torch.Tensor) -> float:
    """The rows of groups that are made in order of id, over those that are routed."""
    counts = routes.flatten().bincount(minlength=EXPERTS)
    return float(GROUP * counts.view(-1, GROUP).amax(1).sum() / counts.sum())


def _times(ways: dict[str, Any]) -> str:
    return ", ".join(f"{way} {1e3 * run['seconds']:.3f} ms" for way, run in ways.items())


def check(harness: Harness) -> None:
    """The default must beat one by one, keep up with PyTorch, and not suffer from quantisation."""
    routes, path = _routes(), harness.scratch / "routes"
    path.write_bytes(bytes(routes.flatten().tolist()))
    dtypes, heights = ",".join(("BF16", *QUANTISED)), ",".join(map(str, READS + DECODES))
    runs: dict[tuple[str, int], dict[str, Any]] = {}
    for line in harness.run("probe", "experts", path, dtypes, heights).splitlines():
        run = json.loads(line)
        runs.setdefault((run["dtype"], run["rows"]), {})[run["way"]] = run

    for (dtype, rows), ways in runs.items():
        work, seconds = f"{dtype}, {rows} rows", ways["auto"]["seconds"]
        faster = ways["one-by-one"]["seconds"] / seconds
        target = 1.43 if dtype == "BF16" and rows in READS else 1
        harness.judge(faster >= target, f"{work}: {_times(ways)}; auto is {faster:.2f}x one by one")
        batched = ways["sorted"]
        if batched["batches"] == 0 or batched["fallbacks"] > 0:
            harness.judge(False, f"{work}: sorted fell back to one by one: {batched}")
        if batched["seconds"] < seconds:
            harness.judge(False, f"{work}: sorted is faster than auto")
        if rows in DECODES and dtype in QUANTISED:
            share = seconds / runs["BF16", rows]["auto"]["seconds"]
            harness.judge(share <= 1, f"{work}: decoding takes {share:.2f} of the time in BF16")

    for rows in READS:
        ways = runs["BF16", rows]
        padding = 1 + ways["sorted"]["padding_rows"] / ways["sorted"]["routed_rows"]
        unsorted = _unsorted_padding(routes[:rows])
        harness.note(f"{rows} rows: padding {padding:.2f}x sorted, {unsorted:.2f}x unsorted")
        ours = ways["auto"]["seconds"]
        alone, whole, singly = _pytorch(routes[:rows].to(harness.device))
        harness.judge(
            singly / ours >= 1.43,
            f"{rows} rows: auto is {singly / ours:.2f}x PyTorch's GEMMs one by one, alone and "
            f"under a graph ({1e3 * singly:.3f} ms)",
        )
        harness.judge(
            whole / ours >= 0.9,
            f"{rows} rows: auto is {whole / ours:.2f}x PyTorch's grouped GEMMs with their gather, "
            f"gate and sum ({1e3 * whole:.3f} ms), and {alone / ours:.2f}x them alone",
        )
        unsummed = ways["auto"]["unsummed"]
        tflops = 6e-12 * rows * PER_ROW * WIDTH * INNER / unsummed
        harness.judge(
            alone / unsummed >= 0.9,
            f"{rows} rows: with the gather and gate but not the sum, auto takes "
            f"{1e3 * unsummed:.3f} ms, at {tflops:.0f} TFLOP/s: {alone / unsummed:.2f}x PyTorch's "
            f"grouped GEMMs alone ({1e3 * alone:.3f} ms)",
        )
