"""Does every check that needs a GPU, and exits with 1 if any fails.

    tests/gpu/build.sh && python3 tests/gpu/check.py

It needs PyTorch, transformers, accelerate, compute-sanitizer, and an NVIDIA GPU with 80 GB.
Each part has a process. Those that are timed go first, one at a time, and then the others share
the GPU as far as its memory allows.
"""

import argparse
import contextlib
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parts import PARTS


class Job:
    """A part's process, which waits until it is started."""

    def __init__(self, name: str, programs: Path, scratch: Path) -> None:
        self.name, self.part, self.started = name, PARTS[name], math.inf
        self._log, self._ready = scratch / f"{name}.log", scratch / f"{name}.ready"
        script = Path(__file__).with_name("parts.py")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, script, name, programs, scratch],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"},
                bufsize=0,
                process_group=0,
            )

    def start(self, now: float) -> None:
        """Tells it to go on."""
        self.started = now
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def is_importing(self) -> bool:
        """Whether it is still at its imports, which would disturb a timed part."""
        return not self._ready.exists() and not self.has_ended()

    def has_ended(self) -> bool:
        """Whether it has ended by itself."""
        return self._process.poll() is not None

    def stop(self) -> None:
        """Ends it, with every program that it started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def report(self, now: float) -> str:
        """Stops it, prints what it found, and returns its verdict."""
        verdict = {None: "out of time", 0: "passed"}.get(self._process.poll(), "failed")
        self.stop()
        print(f"\n{self.name}: {verdict}, from {self.started:.0f} s to {now:.0f} s")
        print(self._log.read_text(errors="replace"), end="", flush=True)
        return verdict


def startable(waiting: list[Job], running: list[Job], gigabytes: float) -> Job | None:
    """The first job that can start now. None goes ahead of one that is timed."""
    taken = sum(math.inf if it.part.gigabytes is None else it.part.gigabytes for it in running)
    written = all(job.name != "checkpoint" for job in waiting + running)
    for job in waiting:
        if job.part.gigabytes is None:
            return None if running or any(it.is_importing() for it in waiting) else job
        if not running:
            return job
        # One that waits for the checkpoint keeps its share of the memory.
        if taken + job.part.gigabytes <= gigabytes:
            if written or not job.part.reads_checkpoint:
                return job
            taken += job.part.gigabytes
    return None


def order(name: str) -> int:
    """Sorts the checkpoint first, and then the timed parts."""
    return 0 if name == "checkpoint" else 1 if PARTS[name].gigabytes is None else 2


def run(jobs: list[Job], gigabytes: float, seconds: float) -> dict[str, str]:
    """Runs the jobs for at most `seconds`, and none for more than half. Returns their verdicts."""
    verdicts = {job.name: "not started" for job in jobs}
    waiting, running, origin = list(jobs), list[Job](), time.monotonic()
    while waiting or running:
        now = time.monotonic() - origin
        for job in list(running):
            if job.has_ended() or now > min(seconds, job.started + seconds / 2):
                running.remove(job)
                verdicts[job.name] = job.report(now)
        if now > seconds:
            break
        while next_job := startable(waiting, running, gigabytes):
            waiting.remove(next_job)
            running.append(next_job)
            next_job.start(now)
        time.sleep(0.05)
    return verdicts


def free_gigabytes() -> float:
    """The first GPU's free memory, less a margin."""
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(query, text=True).split()[0]) / 1024 - 3


def main() -> int:
    """Runs the parts. One that breaks is a failure, and the others still run."""
    parser = argparse.ArgumentParser(description="Does every check that needs a GPU.")
    parser.add_argument("--programs", type=Path, default="target/gpu", help="build.sh's folder")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument("--seconds", type=float, default=1200, help="when to give up")
    options = parser.parse_args()
    if not options.programs.is_dir():
        parser.error(f"{options.programs} is missing: run tests/gpu/build.sh")
    try:
        gigabytes = free_gigabytes()
    except (OSError, subprocess.CalledProcessError, ValueError) as error:
        parser.error(f"nvidia-smi finds no GPU: {error}")

    names = set(options.parts)
    if any(PARTS[name].reads_checkpoint for name in names):
        names.add("checkpoint")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        jobs = []
        for name in sorted(filter(names.__contains__, PARTS), key=order):
            jobs.append(Job(name, options.programs.resolve(), Path(scratch)))
            stack.callback(jobs[-1].stop)
        verdicts = run(jobs, gigabytes, options.seconds)
    print("\n" + "; ".join(f"{name}: {verdict}" for name, verdict in verdicts.items()))
    return 0 if set(verdicts.values()) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
