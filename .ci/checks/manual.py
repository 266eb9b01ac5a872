#!/usr/bin/env python3
"""Checks the manual's links, and that each of its snippets is compiled or parsed.

    .ci/checks/manual.py target/debug/laneway

Three kinds are checked elsewhere, and this sees to it that they are: Rust by the doctests of
examples/manual.rs, the guides by guides.py, and `laneway` commands by the command's own tests.
"""

import ast
import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT, Fence, Page, conclude, pages


class Snippets:
    """Each method raises `ValueError` or `SyntaxError` if a snippet is wrong."""

    def __init__(self, root: Path, laneway: Path) -> None:
        self.root, self.laneway = root, laneway

    def check(self, page: Page, fence: Fence) -> None:
        match fence.kind:
            case "rust" | "rust,no_run":
                self.rust(page, fence)
            case "lane":
                self.policy(fence.body)
            case "toml":
                self.toml(fence.body)
            case "sh":
                run(["bash", "-n"], fence.body)
            case "console":
                if not fence.body.startswith("$ "):
                    raise ValueError("a console fence starts with a command, after `$ `")
                run(["bash", "-n"], "\n".join(command for command, _ in fence.session()))
            case "python":
                ast.parse(fence.body)
            case "json":
                json.loads(fence.body)
            case "jsonl":
                self.load(fence.body, "simulate", "--trace")
            case "text":
                self.output(fence.body)
            case _:
                raise ValueError(f"nothing checks a fence of the kind {fence.kind!r}")

    def rust(self, page: Page, fence: Fence) -> None:
        name = page.path.relative_to(self.root).as_posix()
        if name.startswith("docs/guides/"):
            if not fence.file:
                raise ValueError("a guide's Rust is built only if its first line names its file")
        elif f'"../{name}"' not in (self.root / "examples/manual.rs").read_text():
            raise ValueError("the page is not in examples/manual.rs, so its Rust is not compiled")
        elif "#[test]" in fence.body:
            raise ValueError("a doctest leaves out what is under #[test]")

    def policy(self, text: str) -> None:
        self.load(text, "simulate", "--generate", "1", "--json", "--policy")

    def toml(self, text: str) -> None:
        """It is a profile, or else a part of a Cargo manifest."""
        table = tomllib.loads(text)
        if not table.keys() & {"package", "dependencies", "dev-dependencies", "profile"}:
            return self.load(text, "simulate", "--generate", "1", "--profile")
        ours = tomllib.loads((self.root / "runtime/laneway/Cargo.toml").read_text())["features"]
        for feature in table.get("dependencies", {}).get("laneway", {}).get("features", []):
            if feature not in ours:
                raise ValueError(f"laneway has no feature {feature}")

    def output(self, text: str) -> None:
        try:
            self.policy(text)
        except ValueError:
            return
        raise ValueError("text is for output, and this is a policy: make it a lane fence")

    def load(self, text: str, *words: str) -> None:
        """Has the command read `text` as a file. If it gets as far as figures, the file loaded."""
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(text)
            file.flush()
            done = subprocess.run(
                [self.laneway, *words, file.name], check=False, capture_output=True, text=True
            )
        if not done.stdout:
            raise ValueError(done.stderr.strip())


def run(command: list[str], text: str) -> None:
    done = subprocess.run(command, input=text, check=False, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr.strip())


def broken_links(page: Page) -> Iterator[str]:
    for line, link in page.links():
        if link.startswith(("https://", "http://")):
            continue
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        if not target.exists():
            yield f"{line}: there is no {file}"
        elif anchor and anchor not in Page(target).anchors():
            yield f"{line}: {target.name} has no heading #{anchor}"


def faults(root: Path, laneway: Path) -> Iterator[str]:
    snippets, manual = Snippets(root, laneway), pages(root)
    linked = {
        (it.path.parent / link.split("#")[0]).resolve() for it in manual for _, link in it.links()
    }
    for page in manual:
        name = page.path.relative_to(root)
        yield from (f"{name}:{fault}" for fault in broken_links(page))
        if page.path.resolve() not in linked and page.path.name != "README.md":
            yield f"{name}: no page links to it"
        if "```" in page.prose:
            yield f"{name}: a fence is not closed"
        for fence in page.fences:
            try:
                snippets.check(page, fence)
            except (ValueError, SyntaxError) as error:
                yield f"{name}:{fence.line}: {error}"


if __name__ == "__main__":
    conclude(faults(ROOT, Path(sys.argv[1]).resolve()))
