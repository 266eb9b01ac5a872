"""Reads the Markdown pages of a checkout: their fences, headings, links and tables."""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

FENCE = re.compile(r"^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


@dataclass
class Fence:
    line: int
    kind: str
    body: str

    @property
    def file(self) -> str | None:
        """The file that it stands for, if its first line is a comment that names one."""
        named = re.match(r"(?:#|//) ([\w/-]+\.\w+)\n", self.body)
        return named[1] if named else None

    def session(self) -> list[tuple[str, list[str]]]:
        """Each command of a `console` fence, with the lines that it is said to print."""
        turns = re.split(r"^\$ ", self.body.replace("\\\n", " "), flags=re.MULTILINE)[1:]
        return [(command, said) for command, *said in map(str.splitlines, turns)]


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = path.read_text()
        self.fences = [
            Fence(
                text.count("\n", 0, found.start()) + 1, found[2].strip(), textwrap.dedent(found[3])
            )
            for found in FENCE.finditer(text)
        ]
        # The lines keep their numbers.
        self.prose = FENCE.sub(lambda found: "\n" * found[0].count("\n"), text)

    def anchors(self) -> set[str]:
        """What GitHub makes of its headings."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}

    def links(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self.prose.splitlines(), 1):
            for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", line)):
                yield number, target

    def table(self, heading: str) -> list[list[list[str]]]:
        """The words in backticks in each cell, of the table whose first cell is `heading`."""
        rows = self.prose[self.prose.index(f"| {heading} |") :].split("\n\n")[0].splitlines()[2:]
        return [[re.findall(r"`([^`]+)`", cell) for cell in row.split("|")[1:-1]] for row in rows]


def pages(root: Path) -> list[Page]:
    paths = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("tests/*/*.md")]
    return [Page(path) for path in sorted(paths)]


def conclude(faults: Iterable[str]) -> None:
    """Ends the program, which fails if there are faults."""
    sys.exit("\n".join(faults) or 0)
