"""Two replicas behind vllm-router, as docs/replicas.md sets them up."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from openai import OpenAI
from servers import KEY, MODEL, PATIENCE, TOOLS, Replica, client_of, get, running, serve, until

FLAGS = ("--api-key", KEY, "--threads", "1", "--slots", "4", "--kv-tokens", "2048")
LOAD = 12
RUNNING = "vllm:num_requests_running"


def free_ports() -> tuple[int, int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def router(*replicas: Replica) -> Iterator[OpenAI]:
    port, metrics_port = free_ports()
    flags = f"""
        --host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {metrics_port}
        --worker-urls {" ".join(replica.url for replica in replicas)} --policy round_robin
        --worker-startup-check-interval 1 --health-check-interval-secs 5 --cb-failure-threshold 3
        --log-level error
    """
    with running(str(TOOLS / "vllm-router"), *flags.split()) as process:
        url = f"http://127.0.0.1:{port}"
        until(lambda: process.poll() is not None or get(f"{url}/health")[0] == 200)
        assert process.poll() is None
        yield client_of(url)


def ask(client: OpenAI, index: int) -> str:
    """Streamed chats and whole completions, in turns of two so that each replica gets both."""
    if index % 4 < 2:
        stream = client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": "Count to ten."}],
            temperature=0,
            max_tokens=3,
            stream=True,
        )
        return "".join(event.choices[0].delta.content or "" for event in stream)
    reply = client.completions.create(model=MODEL, prompt="one, two,", temperature=0, max_tokens=3)
    return reply.choices[0].text


def load(client: OpenAI) -> list[str]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda index: ask(client, index), range(LOAD)))


def test_requests_succeed_after_a_replica_is_killed() -> None:
    with serve(*FLAGS) as doomed, serve(*FLAGS) as survivor, router(doomed, survivor) as client:
        answers = load(client)
        assert doomed.ended("finished") == survivor.ended("finished") == LOAD // 2

        doomed.process.kill()
        doomed.process.wait()
        assert load(client) == answers
        assert survivor.ended("finished") == LOAD // 2 + LOAD
        assert all(answers) and answers[:4] == [ask(survivor.client, index) for index in range(4)]


def test_a_callers_timeouts_take_no_replica_out_of_service(server: Replica) -> None:
    with router(server) as client:
        for _ in range(3):
            with pytest.raises(openai.APIStatusError) as late:
                client.completions.create(model=MODEL, prompt="a", extra_body={"timeout_ms": 0.001})
            assert late.value.code == "timeout"
        assert ask(client, 2)


def test_requests_go_round_a_replica_that_drains() -> None:
    with serve(*FLAGS) as one, serve(*FLAGS) as other, router(one, other) as client:
        with client.completions.create(
            model=MODEL, prompt="a", max_tokens=2000, stream=True, extra_body={"ignore_eos": True}
        ) as stream:
            next(stream)
            leaving, staying = (one, other) if one.metric(RUNNING) else (other, one)
            leaving.process.terminate()
            leaving.says("Draining")
            assert all(load(client))
            assert (staying.ended("finished"), leaving.metric(RUNNING)) == (LOAD, 1)
        assert leaving.process.wait(PATIENCE) == 0
