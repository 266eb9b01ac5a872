#!/usr/bin/env python3
"""Times what an agent waits for, through Laneway's server and llama.cpp's, on this CPU.

    cargo build --release && tests/peers/build.sh FOLDER
    tests/peers/agents.py FOLDER

Both servers run at once and are asked in turn. The exit status is 1 if Laneway is the slower.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import host
from cpu import MODEL, row, spread
from engines import Laneway, Llama

Json = dict[str, Any]

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
TOOL_COUNTS, TURNS, ANSWER_TOKENS, SCORED_TOKENS = (1, 40), 10, 96, 2048
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def timed(port: int, path: str, body: Json) -> tuple[float, Json]:
    """The seconds that a greedy answer takes, and the reply."""
    start = time.monotonic()
    reply = json.load(host.request(port, path, body | {"temperature": 0}))
    return time.monotonic() - start, reply


def turn(path: str, tools: int, messages: list[Json]) -> Json:
    """The body that asks for the first token of a call to one of some strict tools."""
    about = [{"name": f"register_{it}", "description": f"Adds to list {it}"} for it in range(tools)]
    if path == MESSAGES:
        strict = [it | {"input_schema": PERSON, "strict": True} for it in about]
        return {
            "messages": messages,
            "tools": strict,
            "tool_choice": {"type": "any"},
            "max_tokens": 1,
        }
    strict = [it | {"parameters": PERSON, "strict": True} for it in about]
    if path == RESPONSES:
        strict = [it | {"type": "function"} for it in strict]
        return {
            "input": messages,
            "tools": strict,
            "tool_choice": "required",
            "max_output_tokens": 1,
        }
    strict = [{"type": "function", "function": it} for it in strict]
    return {"messages": messages, "tools": strict, "tool_choice": "required", "max_tokens": 1}


def next_turn(path: str, tools: int, port: int) -> float:
    """The median milliseconds to the first token of a turn that adds about 40 tokens."""
    messages: list[Json] = []
    times = []
    for _ in range(TURNS + 1):
        messages.append({"role": "user", "content": f"Add Ada, who is {random.getrandbits(32)}."})
        times.append(timed(port, path, turn(path, tools, messages))[0])
        messages.append({"role": "assistant", "content": "I have added her to the list."})
    return 1e3 * statistics.median(times[1:])


def token(is_constrained: bool, port: int) -> float:
    """The milliseconds for each token of a long list in JSON."""
    question = {"role": "user", "content": "List fifty people with their names and ages, in JSON."}
    body: Json = {"messages": [question], "max_tokens": ANSWER_TOKENS}
    if is_constrained:
        schema = {"name": "people", "schema": {"type": "array", "items": PERSON, "minItems": 50}}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    timed(port, CHAT, body | {"max_tokens": 1})
    seconds, reply = timed(port, CHAT, body)
    return 1e3 * seconds / int(reply["usage"]["completion_tokens"])


def read(is_scored: bool, port: int) -> float:
    """The milliseconds to read a prompt that no cache holds."""
    body: Json = {"prompt": random.choices(range(1000, 40000), k=SCORED_TOKENS), "max_tokens": 1}
    return (
        1e3
        * timed(
            port, "/v1/completions", body | ({"echo": True, "logprobs": 1} if is_scored else {})
        )[0]
    )


def works() -> list[tuple[str, Callable[[int], float], bool]]:
    """Each piece of work, and whether llama.cpp is timed on it too."""
    turns = [
        (f"Next turn, tools: {tools}, `{path}`", partial(next_turn, path, tools), path == CHAT)
        for tools in TOOL_COUNTS
        for path in (CHAT, RESPONSES, MESSAGES)
    ]
    return [
        *turns,
        ("A free token", partial(token, False), True),
        ("A token under a schema", partial(token, True), True),
        (f"Reading {SCORED_TOKENS:,} tokens", partial(read, False), False),
        (f"Scoring {SCORED_TOKENS:,} tokens", partial(read, True), False),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder that build.sh made")
    parser.add_argument("--laneway", type=Path, default=Path("target/release/laneway"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    llama = Llama(args.peer / "build/bin", args.peer / "granite-bf16.gguf", args.threads)
    is_ahead = True
    with (
        host.serving(Laneway(args.laneway, MODEL, args.threads).command("serve")) as ours,
        host.serving([*llama.server(slots=1, context=16384), "--jinja"]) as theirs,
    ):
        print("| Milliseconds | Laneway | llama.cpp | Ratio |\n|---|---|---|---|")
        for name, work, has_peer in works():
            pairs = [(work(ours), work(theirs) if has_peer else 0) for _ in range(args.rounds)]
            own, peer = ([pair[side] for pair in pairs] for side in (0, 1))
            ratios = [peer / own for own, peer in pairs]
            row(name, spread(own), *([spread(peer), spread(ratios, 2)] if has_peer else ["", ""]))
            is_ahead &= not has_peer or statistics.median(ratios) >= 1
    return int(not is_ahead)


if __name__ == "__main__":
    sys.exit(main())
