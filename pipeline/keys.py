"""A stage's key: its name, parameters, input digests, code and library releases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

from cas.digest import Digest
from cas.errors import requiring
from cas.results import KeyParts
from pipeline.fingerprint import fingerprint


@dataclass(frozen=True)
class Node:
    name: str
    module: str
    """Holds the stage's code. For a pure stage it defines `run(task)`."""
    after: tuple[str, ...]
    libraries: tuple[str, ...] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)
    pure: bool = True


@cache
def release_of(library: str) -> str:
    with requiring(library, "This stage"):
        return metadata.version(library)


def key_parts(node: Node, inputs: Mapping[str, Digest]) -> KeyParts:
    releases = {library: release_of(library) for library in node.libraries}
    return KeyParts(node.name, {**node.parameters, "module": node.module}, inputs, fingerprint(node.module), releases)


def differences(old: KeyParts, new: KeyParts) -> list[str]:
    """Which parts of a key changed, in words."""

    def changed(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
        names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
        return [(name, before.get(name) or "none", after.get(name) or "none") for name in names]

    found = [
        f"{name} {was} → {now}"
        for name, was, now in changed(old.libraries, new.libraries) + changed(old.parameters, new.parameters)
    ]
    found += [f"code changed in {name}" for name, _, _ in changed(old.code, new.code)]
    stages = dict.fromkeys(name.partition("/")[0] for name, _, _ in changed(old.inputs, new.inputs))
    return found + [f"input from {stage} changed" for stage in stages]
