"""The producer's marker: `seal.json`, an unsigned `aptl.run-seal/v1` inventory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import checksum_in, media_type_in
from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import is_relative_path

NAME = "seal.json"
CONTRACT = "aptl.run-seal/v1"


class Listing(NamedTuple):
    """A file that a seal names. Only `evibag seal` lists one without a checksum."""

    path: str
    checksum: str | None
    size: int | None = None
    media_type: str | None = None


@dataclass(frozen=True)
class Marker:
    run_id: str
    run_record: str
    inventory: list[Listing]
    limitations: list[str]
    """Where it lists a limitation or says that it is incomplete."""


def _malformed(cause: str) -> EvibagError:
    return Code.SEAL_MALFORMED(f"{NAME} {cause}.")


def _listing(entry: Json) -> Listing:
    path, size, checksum = entry["path"], entry["size_bytes"], checksum_in(entry["checksum"])
    if not is_relative_path(path) or path == NAME:
        raise _malformed(f"lists {shown(path)}, which is not a plain path to another file inside the run")
    if checksum is None or type(size) is not int or size < 0:
        raise _malformed(f"gives {shown(path)} no valid checksum and size")
    if size > limits.MEMBER_BYTES:
        limits.require(size, limits.MEMBER_BYTES, f"The size of {shown(path)}")
    return Listing(path, checksum, size, media_type_in(entry.get("media_type")))


def parse_marker(data: bytes) -> Marker:
    try:
        seal = strict_json.parse(data)
        if seal["schema_version"] != CONTRACT:
            raise _malformed(f"is not an {CONTRACT} marker")
        if seal["seal_state"] != "sealed":
            raise _malformed("does not say that the run is sealed")
        limits.require(len(seal["inventory"]), limits.MEMBERS, "The number of sealed files")
        inventory = [_listing(entry) for entry in seal["inventory"]]
        completeness = seal.get("completeness") or {}
        limitations = [f"/completeness/limitations/{n}" for n in range(len(completeness.get("limitations") or ()))]
        if not limitations and completeness.get("complete") is False:
            limitations = ["/completeness/complete"]
        marker = Marker(str(seal["run_id"]), seal["run_record_digest"].lower(), inventory, limitations)
    except strict_json.JsonError as error:
        raise _malformed(str(error)) from None
    except (AttributeError, KeyError, TypeError):
        raise _malformed(f"lacks a field of {CONTRACT}, or has one of the wrong type") from None
    paths = len({listing.path for listing in inventory})
    if paths != len(inventory) and paths != len({listing[:3] for listing in inventory}):
        raise _malformed("lists one path twice, with different content")
    return marker
