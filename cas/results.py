"""Recorded results: what a computation was given, and which objects it produced.

A record is one line of JSON, then a checksum of its key and that line, so a damaged or misplaced one reads as absent.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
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
        """Return the parts as they are hashed and recorded."""
        return {name: value for name, value in vars(self).items() if name != "key"}

    @cached_property
    def key(self) -> StageKey:
        """The digest of all the parts."""
        return StageKey(hex_of(digest_of(canonical_json(self.as_json()))))


@dataclass(frozen=True)
class Result:
    """The record of one stage run: its key's parts, and its outputs by port."""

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
        """Return the ports on which `outputs` differs from this record."""
        return sorted(name for name in {*self.outputs, *outputs} if self.outputs.get(name) != outputs.get(name))


def result_path(store: Store, key: StageKey) -> str:
    """Return where the record for `key` is, or would be."""
    return f"{store.root}/results/{key}"


def _with_checksum(path: str, line: bytes) -> bytes:
    return b"%b\n%b" % (line, digest_of(path.rpartition("/")[2].encode() + line).encode())


def _read_line(path: str) -> bytes | None:
    """Return the line of a record, or None if the file is absent or fails its checksum."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError:
        return None
    line = data.partition(b"\n")[0]
    return line if data == _with_checksum(path, line) else None


def record(store: Store, result: Result) -> None:
    """Write a result under its key, replacing any earlier one."""
    path, line = result_path(store, result.parts.key), json.dumps(vars(result) | {"parts": result.parts.as_json()})
    store.write_file(path, _with_checksum(path, line.encode()))


def load(store: Store, key: StageKey) -> Result | None:
    """Return the record for `key`, whether or not its objects are still there."""
    if line := _read_line(result_path(store, key)):
        with suppress(TypeError, KeyError):  # Another release wrote it, with other fields.
            fields = json.loads(line.decode())
            result = Result(**fields | {"parts": KeyParts(**fields["parts"])})
            vars(result.parts)["key"] = key  # The checksum covers it, so it need not be computed again.
            return result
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

    Keys are private to the stage's name, code and library releases. Each entry is a record that holds one digest.
    """

    def __init__(self, store: Store, parts: KeyParts) -> None:
        self._store = store
        self._parts = parts

    @cached_property
    def _scope(self) -> StageKey:
        return replace(self._parts, parameters={}, inputs={}).key

    def _path(self, key: str) -> str:
        return f"{self._store.root}/{PARTIAL_RESULTS}/{hex_of(digest_of(f'{self._scope}{key}'.encode()))}"

    def get(self, key: str) -> Digest | None:
        """Return the digest kept under `key`, if its object is still in the store and sound."""
        line = _read_line(path := self._path(key))
        if not (line and self._store.holds(digest := Digest(line.decode()))):
            return None
        with suppress(FileNotFoundError):
            os.utime(path)
        return digest

    def __setitem__(self, key: str, digest: Digest) -> None:
        self._store.write_file(path := self._path(key), _with_checksum(path, digest.encode()))


def recorded_keys(store: Store) -> list[StageKey]:
    """Return the key of every record in the store, sound or not."""
    return sorted(map(StageKey, filter(_KEY.fullmatch, os.listdir(store.root / "results"))))


def all_results(store: Store) -> Iterator[Result]:
    """Yield every sound record."""
    return filter(None, (load(store, key) for key in recorded_keys(store)))


def last_used(store: Store, key: StageKey) -> float:
    """Return when a record was last written or reused, or 0 if it is gone."""
    with suppress(FileNotFoundError):
        return os.stat(result_path(store, key)).st_mtime
    return 0.0


def latest_first(store: Store) -> list[Result]:
    """Return every sound record, the most recently used first."""
    return sorted(all_results(store), key=lambda result: -last_used(store, result.parts.key))
