"""All that a stage is given. It reads the ports of the nodes that it needs, and writes its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import CHUNK
from evibag.cas.base.strict_json import Json
from evibag.cas.store import Store

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Port:
    """An output of a stage, as plain bytes. Its name is the file that `stage run -o` writes."""

    name: str


@dataclass(frozen=True)
class ValuePort(Port, Generic[Kind]):
    """One value, as JSON."""

    kind: type[Kind]


@dataclass(frozen=True)
class RowsPort(Port, Generic[Kind]):
    """Any number of rows, as JSON Lines."""

    kind: type[Kind]


@cache
def _decoder(port: ValuePort[Any] | RowsPort[Any]) -> msgspec.json.Decoder[Any]:
    """Cached, since making a decoder costs more than decoding a small run's rows."""
    return msgspec.json.Decoder(port.kind)


def as_lines(rows: Iterable[object]) -> Iterator[bytes]:
    """Encode rows as JSON Lines, many lines at a time."""
    source, encoder = iter(rows), msgspec.json.Encoder()
    while batch := list(islice(source, 1024)):
        yield encoder.encode_lines(batch)


class DigestsByKey(Protocol):
    """Where a stage keeps its partial results. A dict will do."""

    def get(self, key: str, /) -> Digest | None: ...
    def __setitem__(self, key: str, digest: Digest, /) -> None: ...


@dataclass(frozen=True)
class Task:
    """One run of a stage: its inputs and settings, the store, and the outputs that it has given so far."""

    objects: Store
    inputs: Mapping[str, Digest]
    """By `<node>/<port>`."""
    parameters: Mapping[str, Json] = field(default_factory=dict)
    releases: Mapping[str, str] = field(default_factory=dict)
    """The release of each library that the node declares."""
    outputs: dict[str, Digest] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """What an impure stage must remember to tell whether its record still holds. No other stage sees it."""
    earlier: Task | None = None
    """For an impure stage, the outputs of its last run on these inputs."""
    partial_results: DigestsByKey | None = None
    """None when all work must be done afresh, as under `--recheck`."""

    def recall(self, key: str) -> Digest | None:
        """Return the object that this stage, with this code and these libraries, remembered under `key`, if any."""
        digest = None if self.partial_results is None else self.partial_results.get(key)
        if digest:
            self.objects.keep(digest)
        return digest

    def remember(self, key: str, digest: Digest) -> None:
        """Keep a stored object for later runs of this stage. `key` must cover every input and setting it depends on."""
        if self.partial_results is not None:
            self.partial_results[key] = digest

    def settings(self, kind: type[Kind]) -> Kind:
        """Return the node's settings as a `kind`."""
        return msgspec.convert(self.parameters, kind)

    def digests(self, port: Port) -> list[Digest]:
        """What each node gave for the port, in the order of the nodes' names."""
        return [digest for name, digest in sorted(self.inputs.items()) if name.rpartition("/")[2] == port.name]

    def has(self, port: Port) -> bool:
        """True if some node gave the port."""
        return bool(self.digests(port))

    def digest(self, port: Port) -> Digest:
        """Return the digest of a port that exactly one node gave."""
        (digest,) = self.digests(port)
        return digest

    def read(self, port: Port) -> bytes:
        """Return the bytes of a port that exactly one node gave."""
        return self.objects.read(self.digest(port))

    def value(self, port: ValuePort[Kind]) -> Kind:
        """Decode the value that one node gave for the port."""
        value: Kind = _decoder(port).decode(self.read(port))
        return value

    def blocks(self, port: Port) -> Iterator[bytes]:
        """Whole lines, many at a time, from every node that gave the port."""
        for digest in self.digests(port):
            with self.objects.open(digest) as file:
                while block := file.read(CHUNK) + file.readline():
                    yield block

    def rows(self, port: RowsPort[Kind], containing: bytes = b"") -> Iterator[Kind]:
        """Yield every node's rows for the port. Lines without the bytes `containing` are skipped, undecoded."""
        decoder = _decoder(port)
        for block in self.blocks(port):
            if not containing:
                yield from decoder.decode_lines(block)
            elif containing in block:
                yield from (decoder.decode(line) for line in block.split(b"\n") if containing in line)

    def give(self, port: Port, digest: Digest) -> None:
        """Make a stored object this stage's output for the port."""
        self.outputs[port.name] = digest

    def put(self, port: ValuePort[Kind], value: Kind) -> None:
        """Store a value as this stage's output for the port."""
        self.give(port, self.objects.put(msgspec.json.encode(value)))

    def put_rows(self, port: RowsPort[Kind], rows: Iterable[Kind]) -> None:
        """Store rows as this stage's output for the port."""
        self.give(port, self.objects.add(as_lines(rows)).digest)
