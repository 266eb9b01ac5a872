"""Times `laneway bench` beside transformers, and a long read beside streams."""

import json
from pathlib import Path
from typing import Any

import peer
import vision
from harness import Harness

READS = (8192, 49152)
DECODES = ((1, 32), (32, 1024))
"""How many streams, and the tokens that each has cached."""

STALL = ("--stall-tokens=49152", "--stall-streams=4", "--stall-policies=blocking,default")
PICTURES = ("--stall-tokens=7000", "--stall-streams=4", "--picture-tiles=17", "--turn-tokens=4000")


def _bench(harness: Harness, *options: str, model: Path | None = None) -> Any:
    common = ("--json", "--device=cuda", "--model", model or harness.model)
    return json.loads(harness.run("laneway", "bench", *common, *options))


def _times(harness: Harness, *mode: str) -> list[float]:
    """The seconds of each read, and then of each kind of decode step."""
    lengths = ",".join(map(str, READS))
    reads = _bench(harness, *mode, "--parts=read", f"--read-tokens={lengths}")["read"]
    times = [read["seconds"] for read in reads]
    for streams, context in DECODES:
        options = ("--parts=decode", f"--decode-streams={streams}", f"--decode-context={context}")
        times.append(_bench(harness, *mode, *options)["decode"][0]["step_seconds"])
    return times


def check(harness: Harness) -> None:
    """Neither mode may be slower than transformers at the first read or the first decode."""
    model = peer.load(harness.model, harness.device)
    works = [f"read {tokens} tokens" for tokens in READS]
    works += [f"decode {streams} streams of {context} tokens" for streams, context in DECODES]
    theirs = [peer.read_seconds(model, tokens) for tokens in READS]
    theirs += [peer.decode_seconds(model, *decode) for decode in DECODES]
    fast, exact = _times(harness), _times(harness, "--exact")
    for index, work in enumerate(works):
        ours, exactly, limit = (1e3 * times[index] for times in (fast, exact, theirs))
        finding = f"{work}: {ours:.2f} ms, exact {exactly:.2f} ms, transformers {limit:.2f} ms"
        if index in (0, len(READS)):
            harness.judge(max(ours, exactly) <= limit, finding)
        else:
            harness.note(finding)


def _describe(run: Any) -> str:
    return (
        f"first token {1e3 * run['first_token_alone']:.0f} ms alone and "
        f"{1e3 * run['first_token_beside']:.0f} ms beside, "
        f"longest pause {1e3 * run['longest_pause']:.1f} ms, streams from "
        f"{run['stream_rate_before']:.0f} to {min(run['stream_rate_meanwhile']):.0f} tokens/s"
    )


def stall(harness: Harness) -> None:
    """A long read must neither stop the streams nor be much delayed by them."""
    blocking, default = _bench(harness, "--parts=stall", *STALL)["stall"]
    for run in (blocking, default):
        harness.note(f"{run['policy']}: {_describe(run)}")
    shorter = blocking["longest_pause"] / default["longest_pause"]
    harness.judge(shorter >= 10, f"the longest pause is 1/{shorter:.0f} of blocking's")
    alone = min(run["first_token_alone"] for run in (blocking, default))
    later = default["first_token_beside"] / alone
    harness.judge(later <= 2, f"the first token takes {later:.2f}x its time alone")
    later = blocking["first_token_beside"] / alone
    harness.judge(later <= 1.1, f"blocking reads at full speed: {later:.2f}x its time alone")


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
