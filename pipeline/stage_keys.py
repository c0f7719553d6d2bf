"""A stage's key: its name, parameters, input digests, code and library releases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import metadata

import msgspec

from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import requiring, shown
from evibag.cas.base.strict_json import Json
from evibag.cas.results import KeyParts
from evibag.pipeline.fingerprint import fingerprint
from evibag.pipeline.graph import Node


@cache
def release_of(library: str) -> str:
    with requiring(library, "This stage"):
        return metadata.version(library)


def key_parts(node: Node, inputs: Mapping[str, Digest]) -> KeyParts:
    # Every port is encoded by msgspec.
    releases = {library: release_of(library) for library in (*node.libraries, "msgspec")}
    settings = msgspec.json.decode(msgspec.json.encode(node.settings)) or {}
    return KeyParts(node.name, node.module, node.world is None, settings, inputs, fingerprint(node.module), releases)


def as_of_today(parts: KeyParts) -> KeyParts:
    """The same request, with the code and the libraries that are installed now."""
    releases = {library: release_of(library) for library in parts.libraries}
    return replace(parts, code=fingerprint(parts.module), libraries=releases)


def in_words(settings: Mapping[str, Json]) -> dict[str, str]:
    words: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            words |= {f"{name} {inner}": text for inner, text in in_words(value).items()}
        else:
            words[name] = shown(" ".join(map(str, value)) if isinstance(value, list) else str(value))[1:-1]
    return words


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return [(name, before.get(name) or "none", after.get(name) or "none") for name in names]


def differences(old: KeyParts, new: KeyParts) -> list[str]:
    """Which parts of a key changed, in words."""
    asked = _changed(old.libraries, new.libraries) + _changed(in_words(old.parameters), in_words(new.parameters))
    found = [f"{name} {was} → {now}" for name, was, now in asked]
    found += [f"code changed in {name}" for name, _, _ in _changed(old.code, new.code)]
    nodes = dict.fromkeys(name.partition("/")[0] for name, _, _ in _changed(old.inputs, new.inputs))
    return found + [f"input from {node} changed" for node in nodes]
