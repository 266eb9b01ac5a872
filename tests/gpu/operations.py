"""Runs the conformance suite, and then it and the whole model under compute-sanitizer."""

import json

from harness import Harness


def conformance(harness: Harness) -> None:
    """Every operation against a float64 reference."""
    summary = harness.run("conformance", "--include-ignored").strip().splitlines()[-1]
    harness.judge(summary.startswith("test result: ok.") and " 0 passed" not in summary, summary)


def sanitizer(harness: Harness) -> None:
    """Stray accesses, races in shared memory, and misused barriers."""
    cases, out = harness.scratch / "short.json", harness.scratch / "short.f32"
    cases.write_text(json.dumps([(list(range(1100)), [7])]))
    model = ("probe", "logits", harness.model, cases, "exact", out)
    odd = ("conformance", "--ignored", "--exact", "conforms")
    large = ("conformance", "--ignored", "--exact", "every_tile_is_right")
    for what, command, options in (
        ("memcheck, odd shapes", odd, ["--tool=memcheck"]),
        ("memcheck, large odd shapes", large, ["--tool=memcheck"]),
        ("memcheck, the whole model", model, ["--tool=memcheck"]),
        ("synccheck, odd shapes", odd, ["--tool=synccheck"]),
        ("synccheck, the whole model", model, ["--tool=synccheck"]),
        # It is very slow, and the other layers repeat these launches.
        ("racecheck, a layer's read", model, ["--tool=racecheck", "--launch-count=12"]),
        ("racecheck, odd shapes", odd, ["--tool=racecheck"]),
    ):
        under = ["compute-sanitizer", "--error-exitcode=1", *options]
        said = harness.run(*command, under=under)
        summary = said.strip().splitlines()[-1].strip("= ")
        clean = "SUMMARY: 0 " in summary and "running 0 tests" not in said
        harness.judge(clean, f"{what}: {summary}")
