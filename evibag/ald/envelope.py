"""The bundle's outer JSON: its version, its fixed slots, and the text of the two that are plain JSON."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from evibag.ald.codes import AldCode
from evibag.ald.limits import REMEDY, Limits, require
from evibag.ald.payloads import Payload
from evibag.ald.receipt import Receipt
from evibag.ald.run_settings import Recipe
from evibag.ald.typed_json import Exact, shaped
from evibag.cas.base import strict_json
from evibag.cas.base.errors import CasCode
from evibag.cas.base.strict_json import Json

SCHEMA = "ald.portable-bundle"

Kind = Literal["input", "result"]

_SPACES = b" \t\r\n"
_SPACE_RUN = re.compile(rb"[ \t\r\n]*")


class Network(Payload, frozen=True):
    format: Literal["evolution"]
    kind: Kind


class UploadedTrack(Payload, frozen=True, tag_field="source", tag="upload"):
    format: Literal["track"]


class BuiltinTrack(Payload, frozen=True, tag_field="source", tag="builtin"):
    format: Literal["track"]
    track_id: str
    display_name: str


class Archive(Payload, frozen=True):
    format: Literal["ald.run-analysis-archive+gzip"]


class Slots(Exact, frozen=True):
    selected_network: Network
    selected_track: UploadedTrack | BuiltinTrack | UnsetType = UNSET
    selected_recipe: Recipe | UnsetType = UNSET
    run_receipt: Receipt | UnsetType = UNSET
    analysis_archive: Archive | UnsetType = UNSET


class Envelope(Exact, frozen=True):
    schema: str
    version: Literal[1, 2]
    artifacts: Slots


class _Texts(msgspec.Struct):
    artifacts: dict[str, msgspec.Raw]


def _bundle_json(data: bytes, limits: Limits) -> Json:
    require(len(data), limits.bundle, "The bundle")
    if data[257:263] == b"ustar\0" or data.startswith(b"\x28\xb5\x2f\xfd"):
        raise AldCode.NOT_A_BUNDLE("This is a tar or zstd file.", "For an evidence bundle, use `evibag verify`.")
    # Parsed, a file of tiny values takes many times its size. Only the recipe and the receipt hold many.
    if sum(map(data.count, (b",", b"[", b"{"))) > limits.recipe + limits.receipt + 100:
        raise CasCode.LIMIT("The file holds more JSON values than a bundle within the limits can.", REMEDY)
    try:
        value = strict_json.parse(data)
    except strict_json.JsonError as error:
        raise AldCode.NOT_A_BUNDLE(f"This is not an ALD bundle: it {error}.") from None
    if not isinstance(value, dict) or value.get("schema") != SCHEMA:
        raise AldCode.NOT_A_BUNDLE(f"This is JSON, but its schema is not {SCHEMA}.")
    if type(value.get("version")) is int and value["version"] not in (1, 2):
        raise AldCode.VERSION("The bundle's version is neither 1 nor 2.")
    return value


def read_envelope(data: bytes, limits: Limits) -> Envelope:
    value = _bundle_json(data, limits)
    envelope = shaped(value, Envelope, "the bundle")
    if envelope.version == 1:
        require(len(data), limits.bundle_v1, "The version 1 bundle")
    for slot, limit in (("selected_recipe", limits.recipe), ("run_receipt", limits.receipt)):
        if slot in value["artifacts"]:
            require(len(msgspec.json.encode(value["artifacts"][slot])), limit, f"Without its spacing, {slot}")
    return envelope


def text_of(data: bytes, slot: str) -> bytes:
    """A plain JSON slot of a valid bundle as it is written there, with the spacing around it."""
    text = bytes(msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_Texts).artifacts[slot])
    start = data.index(text)
    after = _SPACE_RUN.match(data, start + len(text))
    return data[len(data[:start].rstrip(_SPACES)) : start] + text + (after[0] if after else b"")
