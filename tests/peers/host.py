"""What a client sees of a server on this machine: stalls, and the latency of `/health`."""

import contextlib
import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

UNDISTURBED = 3.0
"""The seconds for which streams decode before anything else is sent."""

TOPICS = ("a harbour", "a comet", "a vineyard", "a monastery")
LONG_PROMPT, STREAM_TOKENS = 4096, 3000


def request(port: int, path: str, body: object = None) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=900)
    if body is None:
        connection.request("GET", path)
    else:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    if response.status != 200:
        raise ConnectionError(f"{path} answered {response.status}: {response.read(300)!r}")
    return response


@contextlib.contextmanager
def serving(command: Sequence[object]) -> Iterator[int]:
    """Starts a server on a free port, and yields the port once the server is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", port)]
    print(*words, file=sys.stderr)
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionError):
                    request(port, "/health").read()
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                sys.exit(f"{words[0]} did not start:\n{log.read()[-2000:]}")
            yield port
        finally:
            server.kill()


def _arrivals(port: int, prompt: object, tokens: int) -> Iterator[float]:
    """The time at which each piece of a greedy answer arrives."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    with request(port, "/v1/completions", body | {"stream": True}) as events:
        yield from (time.monotonic() for line in events if b'"choices"' in line)


def _first_token(port: int, tokens: int) -> tuple[float, float]:
    """When a prompt that no cache holds was sent, and when it was answered."""
    prompt, sent = random.choices(range(1000, 40000), k=tokens), time.monotonic()
    return sent, min(_arrivals(port, prompt, 1))


@contextlib.contextmanager
def _decoding(port: int, topics: Sequence[str]) -> Iterator[list[list[float]]]:
    """Keeps a stream going for each topic, and gives the times of their tokens."""
    done, streams = threading.Event(), [list[float]() for _ in topics]

    def follow(topic: str, times: list[float]) -> None:
        for at in _arrivals(port, f"The long history of {topic} begins", STREAM_TOKENS):
            times.append(at)
            if done.is_set():
                return

    pairs = zip(topics, streams, strict=True)
    threads = [threading.Thread(target=follow, args=pair, daemon=True) for pair in pairs]
    for thread in threads:
        thread.start()
    while not all(streams) and all(thread.is_alive() for thread in threads):
        time.sleep(0.01)
    yield streams
    end = time.monotonic()
    done.set()
    for thread in threads:
        thread.join()
    if not all(times and times[-1] > end for times in streams):
        sys.exit("a stream ended before the measurement did")


@dataclass(frozen=True)
class Stall:
    """A long prompt beside four streams. Times are in seconds, and rates are of one stream."""

    alone: float
    beside: float
    rate_before: float
    slowest_rate: float
    longest_pause: float

    @classmethod
    def measure(cls, port: int) -> "Stall":
        _first_token(port, 64)
        sent, answered = _first_token(port, LONG_PROMPT)
        with _decoding(port, TOPICS) as streams:
            time.sleep(UNDISTURBED)
            start, end = _first_token(port, LONG_PROMPT)

        def rates(start: float, end: float) -> list[float]:
            return [sum(start < at <= end for at in times) / (end - start) for times in streams]

        gaps = (gap for times in streams for gap in pairwise(times))
        return cls(
            alone=answered - sent,
            beside=end - start,
            rate_before=statistics.mean(rates(start - UNDISTURBED, start)),
            slowest_rate=min(rates(start, end)),
            longest_pause=max(b - a for a, b in gaps if b > start and a < end),
        )


def health_while_decoding(port: int) -> float:
    """The 99th percentile of the seconds that a new connection waits for `/health`."""
    times = []
    with _decoding(port, TOPICS[:1]):
        end = time.monotonic() + UNDISTURBED
        while (sent := time.monotonic()) < end:
            request(port, "/health").read()
            times.append(time.monotonic() - sent)
            time.sleep(0.005)
    return statistics.quantiles(times, n=100)[-1]
