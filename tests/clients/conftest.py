"""The servers that most tests share."""

from collections.abc import Iterator

import pytest
from openai import OpenAI
from servers import GRANITE, KEY, Replica, serve


@pytest.fixture(scope="session")
def server() -> Iterator[Replica]:
    with serve("--api-key", KEY, "--slots", "4", "--kv-tokens", "4096") as replica:
        yield replica


@pytest.fixture(scope="session")
def granite() -> Iterator[Replica]:
    """A model that can call tools."""
    with serve("--api-key", KEY, "--kv-tokens", "8192", model=GRANITE) as replica:
        yield replica


@pytest.fixture
def client(server: Replica) -> OpenAI:
    return server.client
