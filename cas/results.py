"""Recorded results: what a computation was given, and which objects it produced.

A record is one line of JSON followed by its own digest, so a damaged one reads as absent.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NewType

from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Digest, digest_of, hex_of
from evibag.cas.base.strict_json import Json
from evibag.cas.store import Store

StageKey = NewType("StageKey", str)
"""64 hex digits that identify a computation. It is not the digest of any object."""

PARTIAL_RESULTS = "results/partial"
_KEY = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class KeyParts:
    """Everything that may change a computation's output. Kept, so that a miss can be explained."""

    name: str
    module: str
    pure: bool
    parameters: Mapping[str, Json]
    inputs: Mapping[str, Digest]
    code: Mapping[str, str]
    libraries: Mapping[str, str]

    def as_json(self) -> dict[str, Json]:
        return {name: value for name, value in vars(self).items() if name != "key"}

    @cached_property
    def key(self) -> StageKey:
        return StageKey(hex_of(digest_of(canonical_json(self.as_json()))))


@dataclass(frozen=True)
class Result:
    parts: KeyParts
    outputs: Mapping[str, Digest]
    objects: list[Digest]
    """Every object that the outputs need. If one is gone, so is the result."""
    origin: list[Digest]
    """The digests that identify the source, by which its content can be forgotten."""
    seconds: float
    notes: Mapping[str, str] = field(default_factory=dict)
    """Facts about this machine's run of it, which no later computation may depend on."""
    made_from: list[Digest] = field(default_factory=list)
    """The other sources whose content it holds, as a study holds its runs'."""

    def differing(self, outputs: Mapping[str, Digest]) -> list[str]:
        return sorted(name for name in {*self.outputs, *outputs} if self.outputs.get(name) != outputs.get(name))


def result_path(store: Store, key: StageKey) -> Path:
    return store.root / "results" / key


def record(store: Store, result: Result) -> None:
    line = json.dumps(vars(result) | {"parts": result.parts.as_json()}).encode()
    blob, staged = store.stage((line, b"\n", digest_of(line).encode()))
    store.place(staged, str(result_path(store, result.parts.key)), blob.size)


def load(store: Store, key: StageKey) -> Result | None:
    """Return the record for `key`, whether or not its objects are still there."""
    with suppress(OSError, TypeError, KeyError):
        line, _, digest = result_path(store, key).read_bytes().partition(b"\n")
        if digest_of(line).encode() == digest:
            fields = json.loads(line)
            result = Result(**fields | {"parts": KeyParts(**fields["parts"])})
            return result if result.parts.key == key else None
    return None


def recall(store: Store, key: StageKey) -> Result | None:
    """Return the result for `key` if all its objects are there, and mark them as in use."""
    result = load(store, key)
    if result is None or not all(map(store.touch, result.objects)):
        return None
    with suppress(FileNotFoundError):
        os.utime(result_path(store, key))
    return result


class PartialResults:
    """Digests that one stage keeps under keys of its own choice, to reuse when it runs on other inputs.

    Keys are private to the stage's name, code and library releases. Each entry is a file that holds the digest and a
    checksum of key and digest, so a damaged entry reads as absent.
    """

    def __init__(self, store: Store, parts: KeyParts) -> None:
        self._store = store
        self._parts = parts

    @cached_property
    def _scope(self) -> StageKey:
        return replace(self._parts, parameters={}, inputs={}).key

    def _path(self, key: str) -> str:
        return f"{self._store.root}/{PARTIAL_RESULTS}/{hex_of(digest_of(f'{self._scope}{key}'.encode()))}"

    def _entry(self, key: str, digest: Digest) -> bytes:
        return f"{digest}\n{digest_of(f'{self._scope}{key}{digest}'.encode())}".encode()

    def get(self, key: str) -> Digest | None:
        """Return the digest kept under `key`, if its object is still in the store and sound."""
        try:
            with open(self._path(key), "rb") as file:
                entry = file.read()
                os.utime(file.fileno())
        except OSError:
            return None
        digest = Digest(entry.partition(b"\n")[0].decode(errors="replace"))
        return digest if entry == self._entry(key, digest) and self._store.holds(digest) else None

    def __setitem__(self, key: str, digest: Digest) -> None:
        blob, staged = self._store.stage((self._entry(key, digest),))
        self._store.place(staged, self._path(key), blob.size)


def recorded_keys(store: Store) -> list[StageKey]:
    return sorted(map(StageKey, filter(_KEY.fullmatch, os.listdir(store.root / "results"))))


def all_results(store: Store) -> Iterator[Result]:
    return filter(None, (load(store, key) for key in recorded_keys(store)))


def last_used(store: Store, key: StageKey) -> float:
    with suppress(FileNotFoundError):
        return result_path(store, key).stat().st_mtime
    return 0.0


def latest_first(store: Store) -> list[Result]:
    return sorted(all_results(store), key=lambda result: -last_used(store, result.parts.key))
