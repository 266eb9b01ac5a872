#!/usr/bin/env python3
"""Plants one mistake at a time in a copy of the checkout, which the checks must then name.

.ci/checks/test_checks.py target/debug/laneway
"""

import contextlib
import io
import shutil
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterable
from pathlib import Path

import dependencies
import guides
import manual
from pages import ROOT, Page

LANEWAY = Path(sys.argv.pop(1)).resolve()


class Planted(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())) / "laneway"
        shutil.copytree(
            ROOT, self.root, ignore=shutil.ignore_patterns("target", ".git", ".*_cache")
        )

    def names(
        self, check: Callable[[], Iterable[str]], file: str, old: str, new: str, *causes: str
    ) -> None:
        path = self.root / file
        text = path.read_text()
        self.assertIn(old, text)
        path.write_text(text.replace(old, new, 1))
        found = "\n".join(check())
        path.write_text(text)
        for cause in causes:
            self.assertIn(cause, found)

    def test_dependencies(self) -> None:
        def check() -> Iterable[str]:
            return dependencies.faults(self.root)

        for folder, kind, name, cause in [
            ("runtime/engine", "dependencies", "laneway-text", "engine uses laneway-text, which"),
            ("backends/cpu", "dependencies", "laneway-engine", "cpu uses laneway-engine, which"),
            ("runtime/core", "dependencies", "tokio", "core uses tokio, for which"),
            (
                "runtime/offload",
                "dev-dependencies",
                "laneway-sim",
                "use laneway-sim, which depends",
            ),
            ("policies", "dev-dependencies", "smol", "smol among its dev-dependencies"),
            ("policies", "dependencies", "tempfile", "tempfile among its dependencies"),
        ]:
            line = f"[{kind}]\n"
            self.names(check, f"{folder}/Cargo.toml", line, f"{line}{name} = '1'\n", cause)
        self.names(check, "Cargo.toml", "\nhalf =", "\nrand = '1'\nhalf =", "offers rand")
        self.names(check, "docs/dependencies.md", "`toml`", "`toml`, `ron`", "uses ron, but")
        upwards = "presets | `core`, `kit`"
        self.names(check, "docs/architecture.md", "presets | `core`", upwards, "not in a row above")

    def test_manual(self) -> None:
        mistakes = {
            "```yaml\na: 1\n```": "of the kind 'yaml'",
            "```\nbare\n```": "of the kind ''",
            "```rust,ignore\nlet\n```": "of the kind 'rust,ignore'",
            "```rust\nlet a = 1;\n```": "not in examples/manual.rs",
            "```lane\ngiveaway\n```": "no rule called `giveaway`",
            "```text\ngive_way\n```": "make it a lane fence",
            "```toml\nversion = 1\n[seconds]\nstepp = 1\n```": "stepp",
            "```toml\n[dependencies]\nlaneway.features = ['metal']\n```": "no feature metal",
            "```sh\necho 'open\n```": "unexpected EOF",
            "```python\nprint(\n```": "never closed",
            "[a](nowhere.md)": "there is no nowhere.md",
            "[a](language.md#nothing)": "no heading #nothing",
        }
        planted = "\n\n".join(["## The check", *mistakes])
        page, causes = "docs/dependencies.md", mistakes.values()
        self.names(
            lambda: manual.faults(self.root, LANEWAY), page, "## The check", planted, *causes
        )

    def test_guides(self) -> None:
        def follow(session: str) -> None:
            guide = self.root / "guide.md"
            guide.write_text(f"```lane\n# a.lane\nfair\n```\n```console\n{session}\n```\n")
            with contextlib.redirect_stdout(io.StringIO()):
                guides.follow(Page(guide), self.root, self.root)

        follow(
            "$ cat a.lane; echo 'took 12 ms in all'\nfair\ntook 1.5 s ...\n$ echo error; false\nerror"
        )
        for session in [
            "$ false",
            "$ echo error\nerror",
            "$ cat a.lane\nfair\n# a.lane",
            "$ true\nhi",
        ]:
            self.assertRaises(guides.Astray, follow, session)


if __name__ == "__main__":
    unittest.main()
