"""OpenAI's own client, unchanged, against a real model."""

import json
from typing import Any

import openai
import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam
from servers import CASES, MODEL, Replica, until

# What transformers answers in float32. bf16 may differ by this many nats.
FACT = json.loads((CASES / "smollm2.json").read_text())["cases"][0]
NEAR = 0.3
OPENING = "The capital of Australia is Canberra"


def chat(client: OpenAI, **fields: Any) -> ChatCompletion:
    fields = {"model": MODEL, "messages": FACT["messages"], "temperature": 0, **fields}
    reply = client.chat.completions.create(**fields)
    assert isinstance(reply, ChatCompletion)
    return reply


def text(reply: ChatCompletion) -> str:
    return reply.choices[0].message.content or ""


def test_the_model_is_listed_on_loopback(server: Replica) -> None:
    assert server.url.startswith("http://127.0.0.1:")
    [listed] = server.client.models.list()
    assert listed.id == MODEL
    assert server.client.models.retrieve(MODEL) == listed


def test_a_chat_is_answered_alike_whole_and_streamed(client: OpenAI) -> None:
    whole = chat(client)
    assert text(whole).startswith(OPENING)
    assert whole.choices[0].finish_reason == "stop"
    assert whole.usage and whole.usage.prompt_tokens == len(FACT["prompt_ids"])

    with client.chat.completions.stream(
        model=MODEL,
        messages=FACT["messages"],
        temperature=0,
        stream_options={"include_usage": True},
    ) as stream:
        *tokens, last = [event.chunk for event in stream if event.type == "chunk"]
        joined = stream.get_final_completion().choices[0]
    assert (joined.message.role, joined.message.content) == ("assistant", text(whole))
    assert joined.finish_reason == "stop"
    assert last.usage and not last.choices
    assert len(tokens) == last.usage.completion_tokens == whole.usage.completion_tokens


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_either_limit_cuts_the_answer(client: OpenAI, field: str) -> None:
    reply = chat(client, **{field: 3})
    assert (text(reply), reply.choices[0].finish_reason) == ("The capital of", "length")


def test_a_stop_string_may_span_tokens(client: OpenAI) -> None:
    reply = chat(client, stop=["never", "tal of Aus"])
    assert (text(reply), reply.choices[0].finish_reason) == ("The capi", "stop")


def test_content_may_come_as_parts(client: OpenAI) -> None:
    parts = [
        {**it, "content": [{"type": "text", "text": it["content"]}]} for it in FACT["messages"]
    ]
    assert text(chat(client, messages=parts, max_tokens=6)) == OPENING


def test_a_seed_repeats_choices_that_differ(client: OpenAI) -> None:
    def sample(seed: int) -> list[str | None]:
        reply = chat(client, temperature=2, seed=seed, n=3, max_tokens=5)
        assert [choice.index for choice in reply.choices] == [0, 1, 2]
        return [choice.message.content for choice in reply.choices]

    choices = sample(1)
    assert len(set(choices)) == 3
    assert choices == sample(1) != sample(100)


def test_log_probabilities_are_those_of_transformers(client: OpenAI) -> None:
    expected = [top[0][1] for top in FACT["top_logprobs"][:6]]
    logprobs = chat(client, logprobs=True, top_logprobs=3, max_tokens=6).choices[0].logprobs
    assert logprobs and logprobs.content
    assert [it.logprob for it in logprobs.content] == pytest.approx(expected, abs=NEAR)
    assert b"".join(bytes(it.bytes or []) for it in logprobs.content).decode() == OPENING
    assert all(len(it.top_logprobs) == 3 for it in logprobs.content)

    [choice] = client.completions.create(
        model=MODEL, prompt=FACT["prompt_ids"], temperature=0, logprobs=2, max_tokens=6
    ).choices
    assert choice.text == OPENING
    assert choice.logprobs and choice.logprobs.text_offset == [0, 3, 11, 14, 24, 27]
    assert choice.logprobs.token_logprobs == [it.logprob for it in logprobs.content]


def test_texts_are_continued_in_a_batch(client: OpenAI) -> None:
    prompts = ["one, two, three,", "Monday, Tuesday, Wednesday,"]
    reply = client.completions.create(model=MODEL, prompt=prompts, temperature=0, max_tokens=1)
    assert [choice.text for choice in reply.choices] == [" four", " Thursday"]


def test_ignore_eos_streams_exactly_as_many_events_as_asked(client: OpenAI) -> None:
    """Tools that time a server rely on this, with token ids as the prompt."""
    ids = FACT["prompt_ids"] + FACT["greedy_ids"][:-1]
    for ignore_eos, reasons in [(False, ["stop"]), (True, [None, None, None, "length"])]:
        stream = client.completions.create(
            model=MODEL,
            prompt=ids,
            temperature=0,
            max_tokens=4,
            stream=True,
            extra_body={"ignore_eos": ignore_eos},
        )
        assert [event.choices[0].finish_reason for event in stream] == reasons


def test_a_second_turn_reports_cached_tokens_unless_its_salt_differs(client: OpenAI) -> None:
    def cached(reply: ChatCompletion) -> int | None:
        assert reply.usage and reply.usage.prompt_tokens_details
        return reply.usage.prompt_tokens_details.cached_tokens

    messages: list[Any] = [{"role": "user", "content": "Remember this. " * 30}]
    first = chat(client, messages=messages, max_tokens=2)
    messages += [first.choices[0].message, {"role": "user", "content": "And?"}]
    assert cached(first) == 0
    assert (cached(chat(client, messages=messages, max_tokens=1)) or 0) >= 64
    assert (
        cached(chat(client, messages=messages, max_tokens=1, extra_body={"cache_salt": "x"})) == 0
    )


def test_a_limit_past_the_context_is_only_a_cap(client: OpenAI) -> None:
    assert chat(client, max_tokens=100_000).choices[0].finish_reason == "stop"


def test_a_role_marker_in_a_message_is_not_one_token(client: OpenAI) -> None:
    def length(content: str) -> int:
        messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": content}]
        usage = chat(client, messages=messages, max_tokens=1).usage
        assert usage
        return usage.prompt_tokens

    raw = client.completions.create(model=MODEL, prompt="<|im_start|>", max_tokens=1)
    assert raw.usage and raw.usage.prompt_tokens == 1
    assert length("<|im_start|>") > length("a") + 3


def test_a_format_binds_the_answer(client: OpenAI) -> None:
    choice = {"structured_outputs": {"choice": ["Sydney", "Perth"]}}
    assert text(chat(client, extra_body=choice)) in ("Sydney", "Perth")
    assert text(chat(client, response_format={"type": "json_object"}, max_tokens=3))[0] == "{"


def test_errors_become_the_clients_own(client: OpenAI) -> None:
    with pytest.raises(openai.AuthenticationError):
        chat(client.with_options(api_key="wrong"))
    with pytest.raises(openai.NotFoundError, match="no model `gpt-4`"):
        chat(client, model="gpt-4")
    with pytest.raises(openai.NotFoundError, match="no route /v1/embeddings"):
        client.embeddings.create(model=MODEL, input="a")
    with pytest.raises(openai.BadRequestError, match="don't fit the model's context"):
        chat(client, messages=[{"role": "user", "content": "a " * 9000}])
    with pytest.raises(openai.BadRequestError) as unsupported:
        chat(client, functions=[{"name": "legacy"}], web_search_options={})
    assert unsupported.value.param == "functions"
    assert "`web_search_options`" in unsupported.value.message
    with pytest.raises(openai.APIStatusError) as large:
        client.completions.create(model=MODEL, prompt="a" * (64 << 20))
    assert large.value.status_code == 413


def test_a_timeout_is_not_waited_for_again(server: Replica) -> None:
    timed_out = server.ended("timed_out")
    with pytest.raises(openai.APIStatusError, match="timeout of"):
        chat(server.client.with_options(max_retries=2), extra_body={"timeout_ms": 0.001})
    assert server.ended("timed_out") == timed_out + 1


def test_closing_a_stream_frees_its_slot(server: Replica) -> None:
    cancelled = server.ended("cancelled")
    with server.client.completions.create(
        model=MODEL, prompt="a", max_tokens=4000, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(stream)
        assert server.metric("vllm:num_requests_running", model_name=MODEL) == 1
        assert 0 < server.metric("vllm:kv_cache_usage_perc") < 1
    until(lambda: server.metric("vllm:kv_cache_usage_perc") == 0)
    assert server.metric("vllm:num_requests_running") == 0
    assert server.ended("cancelled") == cancelled + 1
