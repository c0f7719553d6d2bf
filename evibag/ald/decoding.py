"""The size limits of an ALD bundle, and the decoding of the JSON, base64, gzip and game files inside it.

Each document's fields are declared as a msgspec struct, which both checks and types them: jsonschema is too slow
for 128,000 descriptor rows. An error names the place and the rule, and never quotes a value. Nothing is truncated.
"""

from __future__ import annotations

import re
import struct
import zlib
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, field

from evibag.ald.codes import AldCode
from evibag.cas.base import strict_json
from evibag.cas.base.digest import digest_of, digest_of_chunks, hex_of
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.strict_json import Json

REMEDY = "The format fixes this limit, and nothing is cut to fit. Use a smaller run or file."

Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
Amount = Annotated[float, Meta(ge=0)]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]

Value = TypeVar("Value")

_PLACE = re.compile(r" - at `\$\.?([\w.\[\]]{1,200})`\Z", re.ASCII)
_KEY = re.compile(r"Object (?:missing required|contains unknown) field `(\w{1,40})`", re.ASCII)
_BOUND = re.compile(r"Expected (`[a-z]+` (?:of length )?[<>]=? [\d.]+)")
_TYPE = re.compile(r"Expected `([a-z |]+)`, got ")

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP = 16 + zlib.MAX_WBITS
_SLICE = 4096  # Deflate expands at most about 1,000 times, so one slice gives at most 4 MiB.


@dataclass(frozen=True)
class Limits:
    """Maximum sizes in bytes, or in rows for `*_rows`. `stars` says whether an archive may hold stars.json."""

    bundle: int = 48 << 20
    bundle_v1: int = 48 << 20
    network: int = 4 << 20
    track: int = 1 << 20
    game_file_expanded: int = 4 << 20
    recipe: int = 32 << 10
    receipt: int = 512 << 10
    history_rows: int = 2_000
    archive: int = 32 << 20
    archive_expanded: int = 256 << 20
    archive_members: int = 192 << 20
    analysis_json: int = 512 << 10
    winner: int = 4 << 20
    descriptor_rows: int = 128_000
    descriptor_row: int = 64 << 10
    stars: bool = True


# The format's description and the app's validator differ. READ allows what either does, and WRITE what both do.
READ = Limits()
WRITE = replace(READ, bundle_v1=8 << 20, history_rows=1_000, winner=1 << 20, stars=False)


def require(amount: int, limit: int, what: str, unit: str = "bytes") -> None:
    """Raise `limit.exceeded` if `amount` is above `limit`."""
    if amount > limit:
        raise CasCode.LIMIT(f"{what} has {amount:,} {unit}; the limit is {limit:,}.", REMEDY)


class Exact(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A JSON object with exactly the declared keys. A key with a default may be absent."""


def misshapen(error: msgspec.ValidationError, what: str) -> EvibagError:
    """Reword msgspec's error about the document `what`, leaving out any input that it quotes."""
    text = str(error)
    place, key = _PLACE.search(text[-250:]), _KEY.match(text)
    subject = f"In {what}, {place[1]}" if place else f"The top level of {what}"
    if text.startswith("Object contains unknown"):
        field = f"the field {shown(key[1])}" if key else "a field"
        return AldCode.MALFORMED(f"{subject} has {field}, which is not allowed.", "Remove it: the fields are fixed.")
    if key:
        return AldCode.MALFORMED(f"{subject} lacks the field {shown(key[1])}.")
    if expected := _TYPE.match(text):
        return AldCode.MALFORMED(f"{subject} has the wrong type: it must be {expected[1]}.")
    if text.startswith("Invalid base64"):
        return AldCode.MALFORMED(f"{subject} is not standard, padded base64.")
    rule = f": it must be {bound[1].replace('`', '')}" if (bound := _BOUND.match(text)) else ""
    return AldCode.MALFORMED(f"{subject} has a value or a length that the format does not allow{rule}.")


def shaped(value: Json, shape: type[Value], what: str) -> Value:
    """Convert parsed JSON to the struct `shape`, or raise `ald.malformed`. `what` names it in the message."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise misshapen(error, what) from None


def read(data: bytes, shape: type[Value], what: str) -> Value:
    """Parse strict JSON into the struct `shape`, or raise `ald.malformed`. `what` names it in the message."""
    try:
        return shaped(strict_json.parse(data), shape, what)
    except strict_json.JsonError as error:
        raise AldCode.MALFORMED(f"Cannot read {what}: it {error}.") from None


def agree(one: object, other: object, what: str, with_what: str) -> None:
    """Raise `ald.unbound` unless two values are equal. `what` and `with_what` name them in the message."""
    if one != other:
        raise AldCode.UNBOUND(f"{what} does not match {with_what}.")


def sha256_of(data: bytes) -> str:
    """Return the SHA-256 of `data`, in hex."""
    return hex_of(digest_of(data))


class Payload(Exact, frozen=True):
    """A file embedded in JSON as base64, with its stated length and SHA-256."""

    size: Count = field(name="bytes")
    sha256: Sha256
    data: bytes = field(name="data_base64")

    def checked(self, limit: int, what: str) -> bytes:
        """Return the bytes, after checking them against `limit` and the stated length and SHA-256."""
        require(len(self.data), limit, what)
        if len(self.data) != self.size:
            raise AldCode.DAMAGED(f"{what} does not have the length that is stated for it.")
        if sha256_of(self.data) != self.sha256:
            raise AldCode.DAMAGED(f"{what} does not have the SHA-256 that is stated for it.")
        return self.data


def _expanded_size(data: bytes, limit: int, what: str) -> int:
    inflater, size = zlib.decompressobj(_GZIP), 0
    for start in range(0, len(data), _SLICE):
        size += len(inflater.decompress(data[start : start + _SLICE]))
        if size > limit:
            raise CasCode.LIMIT(f"Expanded, {what} has more than the limit of {limit:,} bytes.", REMEDY)
        if inflater.unused_data:
            raise AldCode.MALFORMED(f"More bytes follow the one gzip member of {what}.")
    if not inflater.eof:
        raise AldCode.DAMAGED(f"The gzip data of {what} is cut off.")
    return size


def expand(data: bytes, limit: int, what: str) -> bytes:
    """Decompress one gzip member. A first pass only measures it, so nothing past `limit` is allocated."""
    if not data.startswith(_GZIP_MAGIC):
        raise AldCode.MALFORMED(f"Cannot read {what}: it is not gzip data.", "Give it as the app wrote it, compressed.")
    try:
        return zlib.decompress(data, _GZIP, _expanded_size(data, limit, what) + 1)
    except zlib.error:
        raise AldCode.DAMAGED(f"The gzip data of {what} is damaged.") from None


class _Layers(msgspec.Struct, rename="pascal"):
    shape: list[Positive]
    weights: list[list[list[float]]]
    biases: list[list[float]]

    def fit_their_shape(self) -> bool:
        """True if each layer's weights and biases have the sizes that `shape` gives."""
        if not len(self.shape) - 1 == len(self.weights) == len(self.biases) > 0:
            return False
        # Whether a row belongs to an input or to an output is not documented.
        return all(
            len(biases) == outputs
            and {(len(rows), len(row)) for row in rows} in ({(inputs, outputs)}, {(outputs, inputs)})
            for (inputs, outputs), rows, biases in zip(pairwise(self.shape), self.weights, self.biases, strict=True)
        )


class _Network(msgspec.Struct, rename="pascal"):
    neural_network: _Layers


def read_game_file(data: bytes, shape: type[Value], limits: Limits, what: str) -> Value:
    """Parse a network or a track, which is a JSON object and usually gzipped, into `shape`. It is never run."""
    return read(expand(data, limits.game_file_expanded, what) if data.startswith(_GZIP_MAGIC) else data, shape, what)


def weights_sha256(data: bytes, limits: Limits, what: str) -> str:
    """Check a network, and hash it as little-endian doubles: for each layer, its rows and then its biases."""
    layers = read_game_file(data, _Network, limits, what).neural_network
    if not layers.fit_their_shape():
        raise AldCode.MALFORMED(f"In {what}, the Weights and Biases do not have the sizes that Shape gives.")
    rows = chain.from_iterable((*rows, biases) for rows, biases in zip(layers.weights, layers.biases, strict=True))
    return hex_of(digest_of_chunks(struct.pack(f"<{len(row)}d", *row) for row in rows))
