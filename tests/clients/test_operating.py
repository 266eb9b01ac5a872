"""What an operator does: a full queue, a new policy, a drain, and flags that are wrong."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
import pytest
from openai import Stream
from openai.types import Completion
from servers import LANEWAY, MODEL, PATIENCE, Replica, get, serve, until

SMALL = ("--slots", "1", "--queue", "1", "--kv-tokens", "8192")

# Turns away a request that would have to wait, if it has any of these marks.
PICKY = """
queue_limit(0) when tenant == "acme"
queue_limit(0) when priority == -3
queue_limit(0) when label("plan") == "free"
queue_limit(0) when first_token_target < 1s
queue_limit(0) when per_token_target < 1s
"""
MARKS: list[dict[str, Any]] = [
    {"user": "acme"},
    {"priority": -3},
    {"labels": {"plan": "free"}},
    {"first_token_target_ms": 500},
    {"per_token_target_ms": 50},
]


def occupy(server: Replica, tokens: int = 8000) -> Stream[Completion]:
    """A stream that holds the only slot. Its status came with its first token."""
    return server.client.completions.create(
        model=MODEL, prompt="a", max_tokens=tokens, stream=True, extra_body={"ignore_eos": True}
    )


def ask(server: Replica, **fields: Any) -> Completion:
    return server.client.completions.create(
        model=MODEL, prompt="a", max_tokens=1, extra_body=fields
    )


def outcome(server: Replica, mark: dict[str, Any]) -> str | None:
    """Why a request that can't get the slot fails."""
    with pytest.raises(openai.APIStatusError) as failure:
        ask(server, timeout_ms=50, **mark)
    return failure.value.code


def test_sighup_swaps_the_policy_under_a_live_stream(tmp_path: Path) -> None:
    policy = tmp_path / "live.lane"
    policy.write_text("honor_yield\n")
    with serve(*SMALL, "--policy", str(policy)) as server, occupy(server):
        assert {outcome(server, mark) for mark in MARKS} == {"timeout"}

        policy.write_text(PICKY)
        server.process.send_signal(signal.SIGHUP)
        server.says("Reloaded the policy")
        assert {outcome(server, mark) for mark in MARKS} == {"refused_by_policy"}
        assert outcome(server, {}) == "timeout"

        policy.write_text("giveway\n")
        server.process.send_signal(signal.SIGHUP)
        assert "live.lane:1:1" in server.says("the old policy stays")
        assert outcome(server, MARKS[0]) == "refused_by_policy"
        assert server.metric("vllm:num_requests_running") == 1


def test_a_full_queue_refuses_and_sigterm_finishes_the_rest() -> None:
    with serve(*SMALL) as server, ThreadPoolExecutor() as pool:
        with occupy(server):
            waiter = pool.submit(lambda: list(occupy(server, tokens=8)))
            until(lambda: server.metric("vllm:num_requests_waiting") == 1)
            with pytest.raises(openai.RateLimitError) as full:
                ask(server)
            assert full.value.response.headers["retry-after"] == "1"

            server.process.terminate()
            server.says("Draining")
            assert get(f"{server.url}/health")[0] == 503
            with pytest.raises(openai.InternalServerError, match="draining"):
                ask(server)
        assert [event.choices[0].finish_reason for event in waiter.result()][7:] == ["length"]
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("seconds", "why"), [("0", "--drain-timeout"), ("999", "second signal")])
def test_a_drain_that_is_cut_short_tells_its_streams(seconds: str, why: str) -> None:
    with serve(*SMALL, "--drain-timeout", seconds) as server, occupy(server) as stream:
        server.process.terminate()
        server.says("Draining")
        if why == "second signal":
            server.process.send_signal(signal.SIGINT)
        with pytest.raises(openai.APIError, match="the engine was shut down"):
            list(stream)
        server.says(why)
        assert server.process.wait(PATIENCE) == 1


def test_bad_flags_are_reported_before_the_model_is_looked_for(server: Replica) -> None:
    taken = server.url.rsplit(":", 1)[1]
    for flags, words in [
        (["--port", taken], f"can't listen on 127.0.0.1, port {taken}"),
        (["--port", "0", "--api-key", " "], "the API key is empty"),
        (["--port", "0", "--policy", "fare"], "fare"),
    ]:
        command = [LANEWAY, "serve", "--model", "./absent", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 1 and words in done.stderr, done.stderr
