"""The servers that most tests share."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from openai import OpenAI
from servers import GRANITE, KEY, Replica, serve


@pytest.fixture(scope="session")
def server() -> Iterator[Replica]:
    with serve("--api-key", KEY, "--slots", "4", "--kv-tokens", "4096") as replica:
        yield replica


@pytest.fixture(scope="session")
def granite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Replica]:
    """A model that can call tools, with a `generation_config.json` that makes it greedy.

    As published it samples at a temperature of 1, where so small a model gives up on some loops.
    """
    folder, settings = tmp_path_factory.mktemp("granite"), "generation_config.json"
    published = Path(snapshot_download(GRANITE, allow_patterns=["*.json", "*.safetensors"]))
    for file in published.iterdir():
        if file.name != settings:
            (folder / file.name).symlink_to(file)
    (folder / settings).write_text('{"do_sample": false}')
    flags = "--name", GRANITE, "--api-key", KEY, "--kv-tokens", "8192"
    with serve(*flags, model=str(folder)) as replica:
        yield replica


@pytest.fixture
def client(server: Replica) -> OpenAI:
    return server.client
