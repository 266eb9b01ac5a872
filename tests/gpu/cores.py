"""How reading on the host's processor scales with its cores."""

import json
import os
from pathlib import Path

from checkpoint import CONFIG
from harness import Harness, spread

CORES, TOKENS, REPEATS = 8, 512, 3


def _physical_cores() -> list[int]:
    """One of the processors that this process may use, from each core."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    allowed = sorted(os.sched_getaffinity(0), reverse=True)
    return sorted({Path(topology.format(cpu)).read_text(): cpu for cpu in allowed}.values())


def check(harness: Harness) -> None:
    """Eight cores must read at least 70% as fast as eight times one."""
    cores = _physical_cores()[:CORES]
    config = harness.scratch / "cores" / "config.json"
    config.parent.mkdir()
    config.write_text(json.dumps(CONFIG))

    def rate(cores: list[int]) -> float:
        model = ("--model", config, "--random-weights", "--device=cpu", f"--threads={len(cores)}")
        work = ("--parts=read", f"--read-tokens={TOKENS}", f"--repeat={REPEATS}", "--json")
        pinned = ("taskset", "--cpu-list", ",".join(map(str, cores)))
        report = json.loads(harness.run("laneway", "bench", *model, *work, under=pinned))
        read = report["read"][0]
        rate = float(read["tokens_per_second"])
        harness.note(f"{report['device']}: {rate:.0f} tokens/s, in {spread(read['runs'])}")
        return rate

    efficiency = rate(cores) / rate(cores[:1]) / len(cores)
    finding = f"{len(cores)} physical cores read at {efficiency:.0%} efficiency"
    harness.judge(len(cores) == CORES and efficiency >= 0.7, finding)
