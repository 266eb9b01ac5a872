#!/usr/bin/env python3
"""Holds the manifests to docs/architecture.md and docs/dependencies.md, and finds unused crates."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pages import ROOT, Page, conclude, pages

SOURCES = {
    "dependencies": ["src/**/*.rs", "fuzz_targets/*.rs"],
    "build-dependencies": ["build.rs"],
    "dev-dependencies": ["**/*.rs"],
}


class Crate:
    def __init__(self, root: Path, folder: str) -> None:
        self.root, self.folder = root, folder
        self.manifest: dict[str, Any] = tomllib.loads((root / folder / "Cargo.toml").read_text())
        self.name: str = self.manifest["package"]["name"]
        self.is_published: bool = self.manifest["package"].get("publish", True)
        # A published crate goes by the end of its folder in the docs.
        self.short = folder.split("/")[-1] if self.is_published else folder

    def needs(self, *kinds: str) -> set[str]:
        tables = [self.manifest, *self.manifest.get("target", {}).values()]
        return {name for table in tables for kind in kinds for name in table.get(kind, {})}

    @property
    def ships_with(self) -> set[str]:
        return self.needs("dependencies", "build-dependencies")

    def code(self, kind: str) -> str:
        """The Rust that may use its dependencies of this kind. Only tests may live in comments."""
        files = [file for glob in SOURCES[kind] for file in (self.root / self.folder).glob(glob)]
        code = "\n".join(file.read_text() for file in files)
        if kind != "dev-dependencies":
            return re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)
        if "../docs/" in code:
            code += "".join(fence.body for page in pages(self.root) for fence in page.fences)
        return code


def direction(root: Path, crates: dict[str, Crate]) -> Iterator[str]:
    """A row may build only on rows above it, so what is allowed has no cycle."""
    by_folder = {crate.folder: crate for crate in crates.values()}
    below: dict[str, set[str]] = {}
    for folders, _, bases in Page(root / "docs/architecture.md").table("Folder"):
        for base in set(bases) - below.keys():
            yield f"docs/architecture.md: {base} is not in a row above {folders[0]}"
        allowed = set(bases).union(*(below.get(base, ()) for base in bases))
        for folder in folders:
            if folder in by_folder:
                below[by_folder[folder].short] = allowed
            else:
                yield f"docs/architecture.md: there is no crate in {folder}"

    def beneath(name: str) -> set[str]:
        direct = crates[name].ships_with & crates.keys()
        return direct.union(*(beneath(it) for it in direct if crates[it].short in below_of(name)))

    def below_of(name: str) -> set[str]:
        return below.get(crates[name].short, set())

    for name, crate in crates.items():
        if crate.short not in below:
            yield f"{crate.folder} has no row in docs/architecture.md"
        for used in sorted(crate.ships_with & crates.keys()):
            if crates[used].short not in below_of(name):
                yield f"{crate.folder} uses {used}, which docs/architecture.md doesn't allow"
        for used in sorted(crate.needs("dev-dependencies") & crates.keys()):
            if name in beneath(used):
                yield f"the tests of {crate.folder} use {used}, which depends on it"


def outsiders(root: Path, crates: dict[str, Crate]) -> Iterator[str]:
    rows = Page(root / "docs/dependencies.md").table("Crates")
    listed = {(user, name) for names, users, _ in rows for name in names for user in users}
    published = [crate for crate in crates.values() if crate.is_published]
    used = {(it.short, name) for it in published for name in it.ships_with - crates.keys()}
    for user, name in sorted(used - listed):
        yield f"{user} uses {name}, for which docs/dependencies.md gives no reason"
    for user, name in sorted(listed - used):
        yield f"docs/dependencies.md says that {user} uses {name}, but it doesn't"


def unused(crate: Crate) -> Iterator[str]:
    metadata = crate.manifest["package"].get("metadata", {})
    excused = set(metadata.get("cargo-machete", {}).get("ignored", []))
    for kind in SOURCES:
        code = crate.code(kind)
        for name in sorted(crate.needs(kind) - excused):
            word = name.replace("-", "_")
            if not re.search(rf"(?<![\w:]){word}::|\buse {word}\b", code):
                yield f"{crate.folder} has {name} among its {kind}, and doesn't use it"


def faults(root: Path) -> Iterator[str]:
    workspace = tomllib.loads((root / "Cargo.toml").read_text())["workspace"]
    folders = workspace["members"] + workspace["exclude"]
    crates = {crate.name: crate for crate in (Crate(root, folder) for folder in folders)}
    yield from direction(root, crates)
    yield from outsiders(root, crates)
    for crate in crates.values():
        yield from unused(crate)
    needed = set().union(*(crate.needs(*SOURCES) for crate in crates.values()))
    for name in sorted(workspace["dependencies"].keys() - needed):
        yield f"Cargo.toml offers {name}, and no crate uses it"


if __name__ == "__main__":
    conclude(faults(ROOT))
