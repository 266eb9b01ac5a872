"""Runs the conformance suite, and then it and the whole model under compute-sanitizer."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed

from harness import Harness


def _tests(harness: Harness, program: str, *arguments: str) -> None:
    """Runs a program of Rust tests."""
    tests = harness.start(program, *arguments)
    assert tests.stdout
    # Each is told as it ends, in case another never does.
    summary = ""
    for line in tests.stdout:
        if line.startswith("test result"):
            summary = line.strip()
        elif line.strip():
            harness.note(line.rstrip()[:250])
    errors = tests.communicate()[1][-1000:]
    passed = tests.returncode == 0 and "ok. " in summary and " 0 passed" not in summary
    harness.judge(passed, summary if passed else f"exit {tests.returncode}: {summary}\n{errors}")


def _conformance(harness: Harness, device: str) -> None:
    """Every operation against a float64 reference: as tests, and as a user would ask for it."""
    command = harness.start("laneway", "devices", "--test", "--json", f"--device={device}")
    _tests(harness, "tests", "--include-ignored", f"{device}::")
    report, errors = command.communicate()
    if not report:
        raise RuntimeError(f"laneway devices exited with {command.returncode}: {errors[-1000:]}")
    found = [it for kind in json.loads(report)["kinds"] for it in kind["found"] if it["checks"]]
    name, checks = found[0]["name"], found[0]["checks"]
    for check in checks:
        if check["outcome"] != "passed":
            harness.note(f"{check['name']} {check['outcome']}: {check['cause'][:250]}")
    count = sum(check["outcome"] == "passed" for check in checks)
    finding = f"laneway devices --test: {count} of {len(checks)} checks passed on {name}"
    harness.judge(command.returncode == 0 and count > 0, finding)


def cuda(harness: Harness) -> None:
    """The suite on the CUDA device."""
    _conformance(harness, "cuda")


def hip(harness: Harness) -> None:
    """The suite on the HIP device, through the stand-in."""
    _conformance(harness, "hip")


def cpu(harness: Harness) -> None:
    """The suite on the host, whose processor may have instructions that CI's lacks."""
    harness.note(harness.run("laneway", "devices").splitlines()[0])
    _tests(harness, "cpu-tests")


def sanitizer(harness: Harness) -> None:
    """Stray accesses, races in shared memory, and misused barriers."""
    cases = harness.scratch / "short.json"
    cases.write_text(json.dumps([(list(range(1100)), [7])]))
    model = ("probe", "logits", str(harness.model), str(cases), "cuda", "/dev/null")
    odd, large = (
        ("tests", "--ignored", "--exact", test)
        for test in ("cuda::conforms", "cuda::every_tile_is_right")
    )
    # It is very slow, and the other layers repeat these launches.
    one_layer = ["--tool=racecheck", "--launch-count=12"]
    runs = {
        "memcheck, odd shapes": (odd, ["--tool=memcheck"]),
        "memcheck, large odd shapes": (large, ["--tool=memcheck"]),
        "memcheck, the whole model": (model, ["--tool=memcheck"]),
        "synccheck, odd shapes": (odd, ["--tool=synccheck"]),
        "synccheck, the whole model": (model, ["--tool=synccheck"]),
        "racecheck, a layer's read": (model, one_layer),
        "racecheck, odd shapes": (odd, ["--tool=racecheck"]),
    }
    # It can't count the barriers of Hopper's kernels by itself, and overflows with room for 512.
    tool = ["compute-sanitizer", "--error-exitcode=1", "--num-cuda-barriers=2048"]
    harness.note(f"{len(runs)} runs")
    with ThreadPoolExecutor(len(runs)) as pool:
        started = {
            pool.submit(harness.run, *command, under=tool + options): what
            for what, (command, options) in runs.items()
        }
        for run in as_completed(started):
            if fault := run.exception():
                harness.judge(False, f"{started[run]}: {fault}")
                continue
            summary = run.result().strip().splitlines()[-1].strip("= ")
            clean = "SUMMARY: 0 " in summary and "running 0 tests" not in run.result()
            harness.judge(clean, f"{started[run]}: {summary}")
