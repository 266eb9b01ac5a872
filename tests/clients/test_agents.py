"""Five client libraries each stream, finish a tool loop and get a typed object back from Granite.

Each finds the server through its usual environment variables, and keeps its default protocol, modes
and sampling.
"""

import asyncio
import json
from collections.abc import Iterator
from typing import Any, ClassVar

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.responses import ResponseTextDeltaEvent
from pydantic import BaseModel
from servers import GRANITE, KEY, Replica

CAPITAL = "What is the capital of France? Answer in one sentence."
PERSON = "Extract the person: Ada is 36 years old."
PARCEL = "Where is the order of the customer Ada?"
# More replies than a loop needs, so that one that never ends fails.
MOST_REPLIES = 4


class Person(BaseModel):
    name: str
    age: int


# openai-agents keeps its connections between runs, so all runs need the same event loop.
LOOP = asyncio.Runner()
ADA = Person(name="Ada", age=36)
calls: list[tuple[str, str]] = []


def find_order(customer: str) -> str:
    """Find the id of a customer's order."""
    calls.append(("find_order", customer))
    # Without the hint, so small a model answers with the id.
    return "The order's id is B417. Now call track_order with this id."


def track_order(order_id: str) -> str:
    """Find where an order is now."""
    calls.append(("track_order", order_id))
    return "The order is in Lisbon."


class FindOrder(BaseModel):
    """Find the id of a customer's order."""

    customer: str


class TrackOrder(BaseModel):
    """Find where an order is now."""

    order_id: str


@pytest.fixture(autouse=True)
def environment(granite: Replica, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("OPENAI_BASE_URL", f"{granite.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", granite.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    # Otherwise openai-agents uploads traces to OpenAI, and LangChain may to LangSmith.
    agents.set_tracing_disabled(True)
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    yield
    calls.clear()


def user(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


def check_stream(pieces: list[str]) -> None:
    assert len([piece for piece in pieces if piece]) > 3
    assert "Paris" in "".join(pieces)


def check_loop(answer: object) -> None:
    """The second call needs the first one's result, and the answer needs the second one's."""
    assert calls == [("find_order", "Ada"), ("track_order", "B417")]
    assert "Lisbon" in str(answer)


class TestOpenAI:
    settings: ClassVar[dict[str, Any]] = {"model": GRANITE}

    def test_streams(self) -> None:
        client = openai.OpenAI()
        with client.chat.completions.stream(messages=user(CAPITAL), **self.settings) as chat:
            check_stream([event.delta for event in chat if event.type == "content.delta"])
        with client.responses.stream(input=CAPITAL, **self.settings) as events:
            pieces = [e.delta for e in events if e.type == "response.output_text.delta"]
            assert events.get_final_response().output_text == "".join(pieces)
        check_stream(pieces)

    def test_finishes_a_tool_loop(self) -> None:
        client, messages = openai.OpenAI(), user(PARCEL)
        tools = [
            openai.pydantic_function_tool(FindOrder, name="find_order"),
            openai.pydantic_function_tool(TrackOrder, name="track_order"),
        ]
        for _ in range(MOST_REPLIES):
            reply = client.chat.completions.parse(messages=messages, tools=tools, **self.settings)
            messages.append(message := reply.choices[0].message)
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                function = {"find_order": find_order, "track_order": track_order}[
                    call.function.name
                ]
                result = function(*json.loads(call.function.arguments).values())
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        check_loop(message.content)

    def test_gets_a_typed_object(self) -> None:
        client, settings = openai.OpenAI(), self.settings
        chat = client.chat.completions.parse(
            messages=user(PERSON), response_format=Person, **settings
        )
        assert chat.choices[0].message.parsed == ADA
        response = client.responses.parse(input=PERSON, text_format=Person, **settings)
        assert response.output_parsed == ADA


class TestOpenAIAgents:
    def agent(self, **fields: Any) -> agents.Agent:
        # The library takes what comes before the first slash for the provider.
        return agents.Agent(name="Clerk", model=f"openai/{GRANITE}", **fields)

    def test_streams(self) -> None:
        async def pieces() -> list[str]:
            events = agents.Runner.run_streamed(self.agent(), CAPITAL).stream_events()
            raw = [event.data async for event in events if event.type == "raw_response_event"]
            return [event.delta for event in raw if isinstance(event, ResponseTextDeltaEvent)]

        check_stream(LOOP.run(pieces()))

    def test_finishes_a_tool_loop(self) -> None:
        agent = self.agent(tools=[agents.function_tool(it) for it in (find_order, track_order)])
        run = agents.Runner.run(agent, PARCEL, max_turns=MOST_REPLIES)
        check_loop(LOOP.run(run).final_output)

    def test_gets_a_typed_object(self) -> None:
        run = agents.Runner.run(self.agent(output_type=Person), PERSON)
        assert LOOP.run(run).final_output == ADA


class TestPydanticAI:
    def agent(self, **fields: Any) -> pydantic_ai.Agent[None, Any]:
        return pydantic_ai.Agent(f"openai:{GRANITE}", **fields)

    def test_streams(self) -> None:
        async def pieces() -> list[str]:
            async with self.agent().run_stream(CAPITAL) as run:
                return [piece async for piece in run.stream_text(delta=True, debounce_by=None)]

        check_stream(LOOP.run(pieces()))

    def test_finishes_a_tool_loop(self) -> None:
        limits = pydantic_ai.UsageLimits(request_limit=MOST_REPLIES)
        run = self.agent(tools=[find_order, track_order]).run(PARCEL, usage_limits=limits)
        check_loop(LOOP.run(run).output)

    def test_gets_a_typed_object(self) -> None:
        assert LOOP.run(self.agent(output_type=Person).run(PERSON)).output == ADA


class TestLangChain:
    def model(self) -> ChatOpenAI:
        return ChatOpenAI(model=GRANITE)

    def test_streams(self) -> None:
        check_stream([str(chunk.text) for chunk in self.model().stream(CAPITAL)])

    def test_finishes_a_tool_loop(self) -> None:
        tools = {it.__name__: tool(it) for it in (find_order, track_order)}
        model = self.model().bind_tools(list(tools.values()))
        messages: list[BaseMessage] = [HumanMessage(PARCEL)]
        for _ in range(MOST_REPLIES):
            messages.append(reply := model.invoke(messages))
            if not reply.tool_calls:
                break
            messages += [tools[call["name"]].invoke(call) for call in reply.tool_calls]
        check_loop(reply.text)

    def test_gets_a_typed_object(self) -> None:
        assert self.model().with_structured_output(Person).invoke(PERSON) == ADA


class TestAnthropic:
    # The protocol requires a limit.
    settings: ClassVar[dict[str, Any]] = {"model": GRANITE, "max_tokens": 256}

    def test_streams(self) -> None:
        messages = anthropic.Anthropic().messages
        with messages.stream(messages=user(CAPITAL), **self.settings) as stream:
            check_stream(list(stream.text_stream))
            usage = stream.get_final_message().usage
        counted = messages.count_tokens(model=GRANITE, messages=user(CAPITAL))
        assert counted.input_tokens == usage.input_tokens + (usage.cache_read_input_tokens or 0)

    def test_finishes_a_tool_loop(self) -> None:
        runner = anthropic.Anthropic().beta.messages.tool_runner(
            messages=user(PARCEL),
            tools=[anthropic.beta_tool(find_order), anthropic.beta_tool(track_order)],
            max_iterations=MOST_REPLIES,
            **self.settings,
        )
        check_loop(runner.until_done().content)

    def test_gets_a_typed_object(self) -> None:
        messages = anthropic.Anthropic().messages
        reply = messages.parse(messages=user(PERSON), output_format=Person, **self.settings)
        assert reply.parsed_output == ADA
