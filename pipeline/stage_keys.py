"""A stage's key: its name, settings, input digests, code and library releases, and how two keys differ.

A stage's code is its own folder and the shared folders that any stage may import. The files are hashed, not imported.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from evibag.cas.base.digest import Digest, digest_of, hex_of
from evibag.cas.base.errors import CasCode, requiring, shown
from evibag.cas.base.strict_json import Json
from evibag.cas.results import KeyParts
from evibag.pipeline.graph import Node

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

_SHARED_FOLDERS = ("cas", "bundle", "sources", "stages/values")
_ERROR_TABLES = ("codes.py", "errors.py")  # Left out of keys: an error's text is never a stage's output.


def _short_digest(data: bytes) -> str:
    return hex_of(digest_of(data))[:16]


def _file_digests(folder: Traversable, path: str) -> Iterator[tuple[str, str]]:
    """Yield the path and digest of each Python file, and of each file in a `data/` folder, under `folder`."""
    for entry in folder.iterdir():
        name = entry.name
        if name.endswith(".pyc") and not (folder / name[:-1]).is_file():
            raise CasCode.NO_SOURCE_CODE(f"The source of {path}/{name} cannot be found.")
        if name.startswith(".") or name in ("__pycache__", *_ERROR_TABLES):
            continue
        if entry.is_dir():
            yield from _file_digests(entry, f"{path}/{name}")
        elif name.endswith(".py") or "/data/" in f"{path}/":
            yield f"{path}/{name}", _short_digest(entry.read_bytes())


@cache
def _folder_digests(package: str, path: str) -> dict[str, str]:
    root: Traversable = Path(importlib.import_module(package).__path__[0])
    if not root.is_dir():  # It is in a zip file.
        from importlib import resources

        root = resources.files(package)
    return dict(sorted(_file_digests(root / path, path))) if (root / path).is_dir() else {}


@cache
def fingerprint(module: str) -> dict[str, str]:
    """Return a digest for each file in the folder of a stage's module, and one for each shared folder."""
    package, _, path = module.replace(".", "/").partition("/")
    own = _folder_digests(package, path.rpartition("/")[0])
    if f"{path}.py" not in own:
        raise CasCode.NO_SOURCE_CODE(f"The source of {module} cannot be found.")
    shared = {f"{folder}/": _folder_digests(__name__.partition(".")[0], folder) for folder in _SHARED_FOLDERS}
    return own | {folder: _short_digest(repr(files).encode()) for folder, files in shared.items()}


@cache
def _installed_in(folder: str) -> dict[str, str]:
    """Map each library that is installed in `folder` to its metadata folder."""
    names = (name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info")))
    return {re.sub(r"[_.]+", "-", name.rpartition(".")[0].partition("-")[0].lower()): name for name in names}


@cache
def release_of(library: str) -> str:
    """Return the installed release of a library."""
    # The usual install is read directly, since `importlib.metadata` is slow (benchmark row: `medium` again).
    with suppress(OSError, StopIteration):
        folder = next(entry for entry in sys.path if os.path.exists(entry or ".") and library in _installed_in(entry))
        with Path(folder, _installed_in(folder)[library], "METADATA").open(encoding="utf-8") as lines:
            return next(line.partition(":")[2].strip() for line in lines if line.startswith("Version:"))
    from importlib import metadata

    with requiring(library, "This stage"):
        return metadata.version(library)


def key_parts(node: Node, inputs: Mapping[str, Digest]) -> KeyParts:
    """Collect what the key of `node` covers, given the digests of its inputs."""
    # Any stage may encode its outputs with these two.
    releases = {library: release_of(library) for library in (*node.libraries, "msgspec", "rfc8785")}
    settings = msgspec.json.decode(msgspec.json.encode(node.settings)) or {}
    return KeyParts(node.name, node.module, node.world is None, settings, inputs, fingerprint(node.module), releases)


def as_of_today(parts: KeyParts) -> KeyParts:
    """Return the same key parts, with the code and the libraries that are installed now."""
    releases = {library: release_of(library) for library in parts.libraries}
    return replace(parts, code=fingerprint(parts.module), libraries=releases)


def in_words(settings: Mapping[str, Json]) -> dict[str, str]:
    """Flatten nested settings into printable names and values."""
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
    """Describe each part of a key that changed."""
    asked = _changed(old.libraries, new.libraries) + _changed(in_words(old.parameters), in_words(new.parameters))
    found = [f"{name} {was} → {now}" for name, was, now in asked]
    found += [f"code changed in {name}" for name, _, _ in _changed(old.code, new.code)]
    nodes = dict.fromkeys(name.partition("/")[0] for name, _, _ in _changed(old.inputs, new.inputs))
    return found + [f"input from {node} changed" for node in nodes]
