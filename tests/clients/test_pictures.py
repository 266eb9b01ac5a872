"""Pictures as data: URLs, through OpenAI's client and a real vision model."""

import base64
import json
from collections.abc import Iterator

import openai
import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionContentPartParam
from servers import CASES, serve

REFERENCE = json.loads((CASES / "smolvlm.json").read_text())
CASE = REFERENCE["cases"][0]
PICTURE = (CASES / CASE["picture"]).read_bytes()


@pytest.fixture(scope="module")
def client() -> Iterator[OpenAI]:
    with serve("--kv-tokens", "4096", "--name", "eyes", model=REFERENCE["model"]) as replica:
        yield replica.client


def ask(client: OpenAI, question: str, *pictures: bytes, max_tokens: int = 1) -> ChatCompletion:
    urls = [f"data:image/png;base64,{base64.b64encode(it).decode()}" for it in pictures]
    parts: list[ChatCompletionContentPartParam] = [
        {"type": "image_url", "image_url": {"url": url}} for url in urls
    ]
    parts.append({"type": "text", "text": question})
    return client.chat.completions.create(
        model="eyes",
        messages=[{"role": "user", "content": parts}],
        temperature=0,
        max_tokens=max_tokens,
    )


def test_the_model_reads_the_picture_once(client: OpenAI) -> None:
    first, again = (ask(client, CASE["question"], PICTURE, max_tokens=12) for _ in range(2))
    assert "NORTH" in (first.choices[0].message.content or "")
    assert first.usage and first.usage.prompt_tokens == len(CASE["prompt_ids"])
    assert again.choices == first.choices
    assert again.usage and again.usage.prompt_tokens_details
    assert (again.usage.prompt_tokens_details.cached_tokens or 0) > 500


def test_a_damaged_picture_is_named(client: OpenAI) -> None:
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\]\.content\[1\]\.image_url"):
        ask(client, "What is this?", PICTURE, b"not a picture")


def test_the_picture_token_in_a_message_is_not_one_token(client: OpenAI) -> None:
    typed, plain = ask(client, "<image>").usage, ask(client, "a").usage
    assert typed and plain and typed.prompt_tokens > plain.prompt_tokens
