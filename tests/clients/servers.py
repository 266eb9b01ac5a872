"""Starting `laneway serve` on loopback, and watching it from outside."""

import os
import queue
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from openai import OpenAI
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
LANEWAY = os.environ.get("LANEWAY", str(ROOT / "target" / "debug" / "laneway"))
TOOLS = Path(sys.executable).parent

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
KEY = "sesame"
# Only a test that would hang waits this long, in seconds.
PATIENCE = 300


class Replica:
    """A running `laneway serve`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self._lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.url = self.says("Listening on ").split()[-1]
        self.client = client_of(self.url)

    def _listen(self) -> None:
        assert self.process.stderr
        for line in self.process.stderr:
            print(line, end="", file=sys.stderr)
            self._lines.put(line)
        self._lines.put(None)

    def says(self, words: str) -> str:
        """Wait for its next line with these words."""
        while (line := self._lines.get(timeout=PATIENCE)) is not None:
            if words in line:
                return line
        raise AssertionError(f"the server ended without saying {words!r}")

    def metric(self, name: str, **labels: str) -> float:
        """The one sample that has this name and these labels, as Prometheus parses it."""
        families = text_string_to_metric_families(get(f"{self.url}/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        [value] = [
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        ]
        return value

    def ended(self, ending: str) -> int:
        return int(self.metric("laneway_requests_total", ending=ending))


@contextmanager
def running(*command: str, stderr: int | None = None) -> Iterator[subprocess.Popen[str]]:
    process = subprocess.Popen(command, stderr=stderr, text=True)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def serve(*flags: str, model: str = MODEL) -> Iterator[Replica]:
    command = [LANEWAY, "serve", "--model", model, "--device", "cpu", "--port", "0", *flags]
    with running(*command, stderr=subprocess.PIPE) as process:
        yield Replica(process)


def client_of(url: str) -> OpenAI:
    """A client that hides no failure behind a retry."""
    return OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, timeout=PATIENCE)


def get(url: str) -> tuple[int, str]:
    """The status and the body. The status is 0 if nothing listens."""
    try:
        with urllib.request.urlopen(url, timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError as error:
        return 0, str(error)


def until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.02)
