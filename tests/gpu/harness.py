"""Runs Laneway's programs, and keeps the verdicts."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch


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

    def run(self, program: str, *arguments: object, under: Sequence[str] = ()) -> str:
        """Runs one of the built programs to its end, and returns what it printed."""
        command = [*under, str(self.programs / program), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        if done.returncode != 0:
            said = f"{done.stdout[-1500:]}\n{done.stderr[-1500:]}"
            raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{said}")
        return done.stdout

    def judge(self, passed: bool, finding: str) -> None:
        """Prints a finding, and remembers it if it is a failure."""
        print(f"{'ok  ' if passed else 'FAIL'} {finding}", flush=True)
        if not passed:
            self.failures.append(finding)

    def note(self, finding: str) -> None:
        """Prints a figure that has no target."""
        print(f"     {finding}", flush=True)
