#!/usr/bin/env python3
"""Follows guides as a new user would, each in an empty folder, with `laneway` on the path.

    .ci/checks/guides.py REPOSITORY FOLDER docs/guides/*.md

A fence whose first line names a file is saved as that file. The commands of a `console` fence are
run, and must print its lines in order, among others. There, `...` stands for any text and a number
for any number. A command must fail if one of its lines starts with "error", and otherwise succeed.
"""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from pages import Page

# What the guides call the repository.
PLACEHOLDER = "/path/to/laneway"

# Cargo builds nothing of a dependency that has no library, but turns its features on. So a guide's
# crate is given such a dependency, which in turn depends on the command. The guide then shares the
# outside crates that were built for the command, which saves minutes.
SAME_FEATURES = """
[target.'cfg(not(fuzzing))'.dependencies]
same-features = { path = "same-features" }
"""
SAME_FEATURES_MANIFEST = f"""
[package]
name = "same-features"
edition = "2024"

[dependencies]
laneway-cli = {{ git = "file://{PLACEHOLDER}" }}
"""


class Astray(Exception):
    """Something did not go as the guide says."""


def follow(guide: Page, repository: Path, folder: Path) -> None:
    for fence in guide.fences:
        if fence.file:
            save(folder / fence.file, fence.body, repository, is_root=fence.file == "Cargo.toml")
        elif fence.kind == "console":
            for command, said in fence.session():
                if command.startswith("cd "):
                    folder /= command.removeprefix("cd ")
                else:
                    run(command, said, folder)


def save(path: Path, text: str, repository: Path, is_root: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_root:
        text += SAME_FEATURES
        crate = path.parent / "same-features"
        save(crate / "Cargo.toml", SAME_FEATURES_MANIFEST, repository, is_root=False)
        save(crate / "src/main.rs", "fn main() {}\n", repository, is_root=False)
        shutil.copy(repository / "Cargo.lock", path.parent)
    path.write_text(text.replace(PLACEHOLDER, str(repository)))


def run(command: str, said: list[str], folder: Path) -> None:
    start = time.monotonic()
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1; {command}"],
        cwd=folder,
        check=False,
        capture_output=True,
        errors="replace",
    )
    print(f"{time.monotonic() - start:5.0f} s  {command}", flush=True)
    if bool(done.returncode) != any(line.lower().startswith("error") for line in said):
        raise Astray(f"{done.stdout}\n`{command}` ended with status {done.returncode}")
    printed = iter(done.stdout.splitlines())
    for line in filter(str.strip, said):
        if not any(pattern(line).fullmatch(it.strip()) for it in printed):
            raise Astray(f"{done.stdout}\n`{command}` did not print: {line}")


def pattern(line: str) -> re.Pattern[str]:
    parts = re.split(r"(\.\.\.|\d[\d,]*(?:\.\d+)?(?: m?s\b)?|\s+)", line.strip())
    number = r"[\d,.]+(?: m?s)?"
    gaps = [".*" if it == "..." else r"\s+" if it.isspace() else number for it in parts[1::2]]
    return re.compile("".join(re.escape(text) + gap for text, gap in zip(parts[::2], [*gaps, ""])))


if __name__ == "__main__":
    repository, scratch, *guides = (Path(word).resolve() for word in sys.argv[1:])
    for guide in guides:
        folder = scratch / guide.stem
        folder.mkdir(parents=True)
        try:
            follow(Page(guide), repository, folder)
        except Astray as error:
            sys.exit(f"{guide.name}: {error}")
