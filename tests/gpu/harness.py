"""Runs Laneway's programs, and keeps the verdicts."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import torch


def spread(seconds: list[float]) -> str:
    """The median, the least and the most."""
    digits = 0 if median(seconds) > 0.1 else 1 if median(seconds) > 0.02 else 2
    middle, low, high = (f"{1e3 * pick(seconds):.{digits}f}" for pick in (median, min, max))
    return f"{middle} ms ({low} to {high})"


@dataclass
class Harness:
    """What every check needs."""

    programs: Path
    scratch: Path
    device: torch.device
    failures: list[str] = field(default_factory=list)

    @property
    def model(self) -> Path:
        """The random checkpoint's folder."""
        return self.scratch / "model"

    def start(
        self, program: str, *arguments: object, under: Sequence[str] = ()
    ) -> "subprocess.Popen[str]":
        """Starts one of the built programs, with the stand-in in place of ROCm."""
        command = [*under, str(self.programs / program), *map(str, arguments)]
        path = [str(self.programs / "hip-on-cuda"), os.environ.get("LD_LIBRARY_PATH")]
        environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, path))}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment)

    def run(self, program: str, *arguments: object, under: Sequence[str] = ()) -> str:
        """Runs one of the built programs to its end, and returns what it printed."""
        process = self.start(program, *arguments, under=under)
        out, errors = process.communicate()
        if process.returncode != 0:
            said = f"{out[-1000:]}\n{errors[-1000:]}"
            raise RuntimeError(f"{program} {arguments} exited with {process.returncode}:\n{said}")
        return out

    def judge(self, passed: bool, finding: str) -> None:
        """Prints a finding, and remembers it if it is a failure."""
        print(f"{'ok  ' if passed else 'FAIL'} {finding}", flush=True)
        if not passed:
            self.failures.append(finding)

    def note(self, finding: str) -> None:
        """Prints a figure that has no target."""
        print(f"     {finding}", flush=True)
