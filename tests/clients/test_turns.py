"""Each turn of a long tool loop reads only its new tokens and part of a page, on every protocol.

That holds only if the model's own calls, sent back as each protocol's client sends them, are
tokenised to the ids that the model wrote.
"""

from collections.abc import Callable, Iterator
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

import anthropic
import pytest
from servers import GRANITE, KEY, PATIENCE, Replica

PAGE = 64
TURNS = 10
TOOL: dict[str, Any] = {"name": "read_page", "description": "Read one page of a book."}
SCHEMA = {
    "type": "object",
    "properties": {"book": {"type": "string"}, "page": {"type": "integer"}},
    "required": ["book", "page"],
    "additionalProperties": False,
}
# Every reply must be a call, since so small a model wouldn't keep going by itself.
SETTINGS: dict[str, Any] = {"model": GRANITE, "temperature": 0, "tool_choice": "required"}


class Turn(NamedTuple):
    prompt: int
    cached: int
    answer: int


def task(book: str) -> list[Any]:
    """Each loop has its own book, so that none finds another's turns in the cache."""
    return [{"role": "user", "content": f"Read the book {book}, one page at a time, from page 1."}]


def result(page: int) -> str:
    return f"Page {page} is about the sea. Now read page {page + 1}."


def completions(server: Replica) -> Iterator[Turn]:
    messages = task("Moby Dick")
    tools: list[Any] = [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]
    for page in count(1):
        reply = server.client.chat.completions.create(
            messages=messages, tools=tools, parallel_tool_calls=False, **SETTINGS
        )
        usage, message = reply.usage, reply.choices[0].message
        [call] = message.tool_calls
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result(page)}]
        cached = usage.prompt_tokens_details.cached_tokens
        yield Turn(usage.prompt_tokens, cached, usage.completion_tokens)


def responses(server: Replica) -> Iterator[Turn]:
    items = task("Treasure Island")
    tools: list[Any] = [{"type": "function", **TOOL, "parameters": SCHEMA}]
    for page in count(1):
        reply = server.client.responses.create(
            input=items, tools=tools, parallel_tool_calls=False, **SETTINGS
        )
        usage, [call] = reply.usage, reply.output
        items += [
            call,
            {"type": "function_call_output", "call_id": call.call_id, "output": result(page)},
        ]
        yield Turn(
            usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens
        )


def messages(server: Replica) -> Iterator[Turn]:
    client = anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0, timeout=PATIENCE)
    history = task("Robinson Crusoe")
    tools: list[Any] = [{**TOOL, "input_schema": SCHEMA}]
    for page in count(1):
        reply = client.messages.create(
            model=GRANITE,
            max_tokens=256,
            messages=history,
            tools=tools,
            tool_choice={"type": "any", "disable_parallel_tool_use": True},
            extra_body={"temperature": 0},
        )
        usage, [call] = reply.usage, reply.content
        assert call.type == "tool_use"
        block = {"type": "tool_result", "tool_use_id": call.id, "content": result(page)}
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [block]}]
        # Here `input_tokens` counts only what the cache didn't supply.
        cached = usage.cache_read_input_tokens or 0
        yield Turn(usage.input_tokens + cached, cached, usage.output_tokens)


@pytest.mark.parametrize("loop", [completions, responses, messages])
def test_a_turn_reads_its_new_tokens_and_part_of_a_page(
    granite: Replica, loop: Callable[[Replica], Iterator[Turn]]
) -> None:
    turns = list(islice(loop(granite), TURNS))
    print(*turns, sep="\n")
    for before, turn in pairwise(turns):
        # An answer's last token is drawn but never read, so the cache has no entry for it.
        known = before.prompt + before.answer - 1
        assert turn.cached == known - known % PAGE
    # Otherwise every answer could be read again without the counts showing it.
    assert sum(turn.cached > before.prompt for before, turn in pairwise(turns)) >= 2
