"""Times `laneway bench` beside transformers and the floor, and judges the targets."""

import json
from pathlib import Path
from statistics import median
from typing import Any

import peer
import vision
from floor import Floor
from harness import Harness, spread

READS = {8192: 2.0, 49152: 1.2}
"""For each length of prompt, how many times as fast as transformers it must be read."""

DECODES = {(1, 32): 1.2e-3, (32, 1024): 3e-3}
"""For so many streams, each with so many tokens cached, the most seconds that a step may take."""

SAMPLINGS = {
    "greedy": ("--temperature=0",),
    "with top_k 50": ("--top-k=50",),
    "with top_k 300, on the host": ("--top-k=300",),
}
"""Other ways to choose tokens than the judged one, which is a temperature of 1."""

STALL = ("--stall-tokens=49152", "--stall-streams=4", "--stall-picture-rows=2048")
PICTURES = ("--stall-tokens=7000", "--stall-streams=4", "--picture-tiles=17", "--turn-tokens=4000")


def _bench(harness: Harness, *options: str, model: Path | None = None) -> Any:
    common = ("--json", "--device=cuda", "--model", model or harness.model)
    return json.loads(harness.run("laneway", "bench", *common, *options))


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table(harness: Harness) -> None:
    """Reading, decoding and a long read beside streams, each beside its peer."""
    streams, contexts = (",".join(map(str, column)) for column in zip(*DECODES, strict=True))
    decodes = ("--repeat=5", f"--decode-streams={streams}", f"--decode-context={contexts}")
    reads = (f"--read-tokens={','.join(map(str, READS))}", *STALL)
    report = _bench(harness, "--parts=read,decode,stall", *reads, *decodes)
    others = {it: _bench(harness, "--parts=decode", *decodes, *SAMPLINGS[it]) for it in SAMPLINGS}
    model, floor = peer.load(harness.model, harness.device), Floor(harness.device)

    ceilings = f"{floor.flops / 1e12:.0f} TFLOP/s and {floor.bandwidth / 1e12:.2f} TB/s"
    harness.note(f"{report['device']}, {ceilings}; medians, with the least and the most")
    harness.note(_row("Work", "Laneway", "transformers", "Gain", "Floor", "Target"))

    def cells(ours: list[float], theirs: list[float], least: float) -> tuple[str, ...]:
        gain = median(theirs) / median(ours)
        return spread(ours), spread(theirs), f"{gain:.1f}x", f"{1e3 * least:.3g} ms"

    for (tokens, gain), read in zip(READS.items(), report["read"], strict=True):
        ours, theirs = read["runs"], peer.read_seconds(model, tokens)
        figures = cells(ours, theirs, floor.read(tokens))
        finding = _row(f"Read {tokens:,} tokens", *figures, f"{gain}x")
        harness.judge(gain * median(ours) <= median(theirs), finding)
    for (batch, most), decode in zip(DECODES.items(), report["decode"], strict=True):
        figures = cells(decode["runs"], peer.decode_seconds(model, *batch), floor.decode(*batch))
        work = f"Decode step, {batch[0]} at once with {batch[1]:,} cached"
        harness.judge(median(decode["runs"]) <= most, _row(work, *figures, f"{1e3 * most} ms"))
    for sampling, other in others.items():
        harness.note(_row(f"The same {sampling}", *(spread(it["runs"]) for it in other["decode"])))
    _stall(harness, *report["stall"])


def _stall(harness: Harness, blocking: Any, default: Any) -> None:
    """A long read must neither stop the streams nor be much delayed by them."""
    both = (blocking, default)
    harness.note(_row(" ".join(STALL), *(it["policy"] for it in both)))
    for figure in ("first_token_alone", "first_token_beside", "longest_pause"):
        harness.note(_row(figure, *(spread([run[figure] for run in it["runs"]]) for it in both)))
    rates = ((it["stream_rate_before"], min(it["stream_rate_meanwhile"])) for it in both)
    harness.note(_row("tokens/s", *(f"{before:.0f}, then {then:.0f}" for before, then in rates)))

    pause, alone = default["longest_pause"], min(it["first_token_alone"] for it in both)
    harness.judge(pause <= 0.01, f"the longest pause is {1e3 * pause:.1f} ms; the limit is 10 ms")
    shorter = blocking["longest_pause"] / pause
    harness.judge(shorter >= 50, f"it is 1/{shorter:.0f} of blocking's; the limit is 1/50")
    for it, limit in ((default, 1.2), (blocking, 1.1)):
        later = it["first_token_beside"] / alone
        finding = f"{it['policy']}'s first token takes {later:.2f}x its time alone"
        harness.judge(later <= limit, f"{finding}; the limit is {limit}x")


def _describe(run: Any) -> str:
    return (
        f"first token {1e3 * run['first_token_alone']:.0f} ms alone and "
        f"{1e3 * run['first_token_beside']:.0f} ms beside, "
        f"longest pause {1e3 * run['longest_pause']:.1f} ms, streams from "
        f"{run['stream_rate_before']:.0f} to {min(run['stream_rate_meanwhile']):.0f} tokens/s"
    )


def pictures(harness: Harness) -> None:
    """Measures a prompt with a picture beside streams, and a second turn. There is no target."""
    model = harness.scratch / "timed-vision"
    vision.write(model, harness.device)
    report = _bench(harness, "--parts=pictures,turns", *PICTURES, model=model)
    harness.note(f"random weights of SmolVLM's shape, {' '.join(PICTURES)}")
    for run in report["pictures"]:
        worst = f"worst pause {1e3 * run['worst_pause']:.1f} ms"
        harness.note(f"{run['policy']}, {run['tiles']} tiles: {_describe(run)}; {worst}")
    harness.note(f"turns: {json.dumps(report['turns'])}")
