#!/usr/bin/env python3
"""Floods `laneway serve` on loopback with costly requests, under a cap on its memory.

    cargo build --release && tests/flood/flood.py target/release/laneway

It needs Linux, a hard limit of 16,384 file descriptors, and a quiet machine. It downloads SmolVLM,
takes about two minutes, and exits with 1 unless all of these hold:

- The server stays up within the cap: the model, plus the budget for requests, plus 25% of that.
- `/health` answers 200, and a short chat is served or refused, each within a second.
- Afterwards nothing is charged or waiting, and the memory has returned.
- Requests that it has accepted before SIGTERM finish, and it exits with 0.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Coroutine
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import inputs
from server import MIB, Server, long_context_model

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
# A request behind others of its priority may rightly wait, so one probe outranks the whole flood,
# and the other has a timeout.
PROBES = {
    "/health": HEALTH,
    "an urgent short chat": inputs.hello(priority=1000),
    "a short chat with a timeout": inputs.hello(timeout_ms=800),
}
# What may stay resident besides the model: its two caches of pictures, and the allocator's slack.
PICTURE_CACHES, SLACK = (128 + 64) * MIB, 64 * MIB


def ask(port: int, request: bytes, patience: float = 10) -> tuple[str, float]:
    """The status of the reply, and the seconds from before connecting."""
    start = time.monotonic()
    try:
        with socket.create_connection(("127.0.0.1", port), patience) as connection:
            connection.sendall(request)
            status = connection.recv(4096)[9:12].decode() or "closed"
    except OSError as error:
        status = type(error).__name__
    return status, time.monotonic() - start


def probe(port: int, seconds: float) -> dict[str, list[tuple[str, float]]]:
    """Runs in a process of its own, so that the flood's client doesn't delay it."""
    results: dict[str, list[tuple[str, float]]] = {name: [] for name in PROBES}
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for name, request in PROBES.items():
            results[name].append(ask(port, request))
            time.sleep(0.1)
    return results


class Flood:
    """Clients that each send one request, and tally how it ended."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.endings: dict[str, Counter[str]] = {}
        self.connecting = asyncio.Semaphore(32)

    async def send(
        self,
        kind: str,
        request: bytes,
        *,
        last_byte_after: float = 0,
        leaves_after: float | None = None,
        reads: bool = True,
    ) -> None:
        loop, ending = asyncio.get_running_loop(), "still open"
        due = loop.time() + last_byte_after
        with socket.socket() as connection:
            connection.setblocking(False)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            try:
                async with self.connecting:
                    await loop.sock_connect(connection, ("127.0.0.1", self.port))
                await loop.sock_sendall(connection, memoryview(request)[:-1])
                await asyncio.sleep(due - loop.time())
                await loop.sock_sendall(connection, request[-1:])
                async with asyncio.timeout(leaves_after):
                    if not reads:
                        await asyncio.Future()
                    ending = (await loop.sock_recv(connection, 4096))[9:12].decode() or "closed"
            except TimeoutError:
                ending = "left"
            except OSError:
                ending = "closed"
            finally:
                self.endings.setdefault(kind, Counter())[ending] += 1

    async def run(self, seconds: float) -> None:
        """Sends everything at once, and after `seconds` hangs up on whatever is left."""
        dot, send = inputs.dot, self.send
        ids, spaces, endless = inputs.two_million_ids(), inputs.spaces(), inputs.endless()
        # The first is past the budget, and the second just within it.
        gifs = [inputs.pictures([inputs.canvas(65_535, lines)]) for lines in (3051, 1000)]
        clients: list[Coroutine[None, None, None]] = []
        for turn in range(10):
            for n in range(24 * turn, 24 * turn + 24):
                seven = inputs.pictures([dot(7 * n + colour) for colour in range(7)])
                clients.append(send("chats of seven tiny PNGs", seven))
            for n in range(48 * turn, 48 * turn + 48):
                clients.append(send("two million ids", ids, last_byte_after=8))
                low = inputs.pictures([dot(10_000 + n)], priority=-1)
                clients.append(send("low-priority pictures", low))
            for n in range(9 * turn, 9 * turn + 9):
                rising = inputs.pictures([dot(20_000 + n)], priority=1 + n)
                clients.append(send("pictures of rising priority", rising))
            clients += [send("GIFs with a vast canvas", gif, leaves_after=1) for gif in gifs]
            clients.append(send("16 MiB of spaces", spaces))
            clients += [send("streams that are never read", endless, reads=False) for _ in range(8)]
            clients.append(
                send("a CRLF, then gone", endless + b"\r\n", reads=False, leaves_after=2)
            )
            clients += [send("idle connections", b"") for _ in range(1100)]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*clients), seconds)


async def drain(server: Server) -> Counter[str]:
    """Sends SIGTERM while ten accepted requests have yet to be tokenised."""
    flood = Flood(server.port)
    clients = asyncio.gather(
        *(flood.send("", inputs.prose(), last_byte_after=1) for _ in range(10))
    )
    await asyncio.sleep(0.5)
    server.process.send_signal(signal.SIGTERM)
    await asyncio.wait_for(clients, 300)
    return flood.endings[""]


def check(server: Server, seconds: float) -> list[str]:
    """Runs the flood, prints its figures, and returns what fell short."""
    # The encoder's buffers become resident at its first picture, and the pool's as they are written.
    if (status := ask(server.port, inputs.pictures([inputs.dot(0xFFFFFF)]), 600)[0]) != "200":
        return [f"a picture on an idle server got {status}"]
    model = server.memory() + server.kv_pool
    budget = server.gauge("laneway_request_memory_limit_bytes")
    cap = model + budget + budget // 4
    print(f"model {model // MIB} MiB, of which the KV pool is {server.kv_pool // MIB}")
    print(f"budget {budget // MIB} MiB, cap {cap // MIB} MiB")
    server.cap(cap)

    flood, misses = Flood(server.port), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        probes = pool.submit(probe, server.port, seconds)
        # Real clients would be on other machines, and not compete with the server for its cores.
        os.nice(5)
        asyncio.run(flood.run(seconds))
        results = probes.result()
    for kind, endings in sorted(flood.endings.items()):
        print(f"{endings.total():>6} {kind}: {dict(endings)}")
    for name, asked in results.items():
        statuses, slowest = Counter(it for it, _ in asked), max(took for _, took in asked)
        print(f"{name}: {dict(statuses)}, the slowest in {slowest:.2f} s")
        allowed = {"200"} if name == "/health" else {"200", "408", "429", "503"}
        if slowest > 1 or not statuses.keys() <= allowed:
            misses.append(f"{name} was not answered within a second")
    print(f"peak {server.peak // MIB} MiB")
    if server.process.poll() is not None:
        return [*misses, "the server passed its cap, or ended by itself"]

    time.sleep(5)
    gauges = ["request_memory_bytes", "requests_waiting", "requests_running"]
    misses += [f"{it} is not 0 afterwards" for it in gauges if server.gauge(f"laneway_{it}")]
    print(f"afterwards {server.memory() // MIB} MiB")
    if server.memory() > model + PICTURE_CACHES + SLACK:
        misses.append("the memory did not return")
    drained = asyncio.run(drain(server))
    print(f"accepted before SIGTERM: {dict(drained)}")
    if drained.keys() != {"200"} or server.process.wait(60) != 0:
        misses.append("the drain did not finish what had been accepted")
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("laneway", type=Path, help="the command, built for release")
    parser.add_argument("--seconds", type=float, default=75, help="how long the flood lasts")
    args = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 16_384:
        sys.exit(f"the hard limit on file descriptors is {hard}, and the flood needs 16,384")
    resource.setrlimit(resource.RLIMIT_NOFILE, (16_384, hard))
    with tempfile.TemporaryDirectory() as folder:
        server = Server(args.laneway, long_context_model(args.laneway, Path(folder)))
        try:
            misses = check(server, args.seconds)
        finally:
            server.process.kill()
    print("\n".join(f"FAILED: {miss}" for miss in misses) or "passed")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
