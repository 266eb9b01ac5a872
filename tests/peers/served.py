"""Serves a tiny model with Laneway or with llama.cpp."""

import argparse
import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from host import request, serving


def ask(port: int, route: str, body: object = None) -> Any:
    return json.loads(request(port, route, body).read().decode(errors="replace"))


@dataclass(frozen=True)
class Programs:
    """Where the two engines are."""

    laneway_binary: Path
    llama_bin: Path
    llama_source: Path

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--laneway", type=Path, default=Path("target/release/laneway"))
        parser.add_argument("--llama-bin", type=Path, required=True)
        parser.add_argument("--llama-source", type=Path, required=True)

    @staticmethod
    def of(args: argparse.Namespace) -> "Programs":
        return Programs(args.laneway, args.llama_bin, args.llama_source)

    def laneway(self, model: Path, *flags: object) -> AbstractContextManager[int]:
        sizes = ("--device", "cpu", "--threads", 1, "--slots", 2, "--kv-tokens", 4096)
        return serving([self.laneway_binary, "serve", "--model", model, *sizes, *flags])

    def llama(self, model: Path, *flags: object) -> AbstractContextManager[int]:
        """With keys and values in f32, so that a file in F32 is never rounded."""
        exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
        sizes = ("-t", 1, "-np", 1, "-c", 1024, "--cache-ram", 0, "--no-warmup", "--fit", "off")
        return serving([self.llama_bin / "llama-server", "-m", model, *exact, *sizes, *flags])
