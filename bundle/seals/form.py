"""What every form of marker is read into. A form's reader may let a `KeyError` or `TypeError` escape."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from evibag.bundle.evidence.documents import checksum_in, media_type_in
from evibag.bundle.profiles import limits
from evibag.cas.base.errors import shown
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import is_relative_path


class Malformed(ValueError):
    """A marker breaks a rule of its own form. The text completes "it ..."."""


class Listing(NamedTuple):
    """A file that a seal names. Only `evibag seal` lists one without a checksum."""

    path: str
    checksum: str | None
    size: int | None = None
    media_type: str | None = None


class Marker(NamedTuple):
    name: str
    """Its file name in the run."""
    run_id: str | None
    run_record: str | None
    """The checksum of the listed file that tells how the run went."""
    inventory: list[Listing]
    limitations: list[str]
    """Where it lists a limitation or says that it is incomplete."""


class Form(NamedTuple):
    name: str
    """The file that it is kept in."""
    title: str
    recognises: Callable[[dict[str, Json]], bool]
    read: Callable[[Json], Marker]


def versioned(name: str, version: str, read: Callable[[Json], Marker]) -> Form:
    """A form that names itself in `schema_version`."""
    return Form(name, version, lambda value: value.get("schema_version") == version, read)


def listings(name: str, entries: Json, checksum_of: Callable[[Json], Json]) -> list[Listing]:
    """Read the entries of the marker `name`. `checksum_of` gives an entry's as `{algorithm, value}`."""
    found = []
    for entry in entries:
        path, size, checksum = entry["path"], entry["size_bytes"], checksum_in(checksum_of(entry))
        if not is_relative_path(path) or path == name:
            raise Malformed(f"lists {shown(path)}, which is not a plain path to another file inside the run")
        if checksum is None or type(size) is not int or size < 0:
            raise Malformed(f"gives {shown(path)} no valid checksum and size")
        if size > limits.MEMBER_BYTES:
            limits.require(size, limits.MEMBER_BYTES, f"The size of {shown(path)}")
        found.append(Listing(path, checksum, size, media_type_in(entry.get("media_type"))))
    limits.require(len(found), limits.MEMBERS, "The number of sealed files")
    paths = len({listing.path for listing in found})
    if paths != len(found) and paths != len({listing[:3] for listing in found}):
        raise Malformed("lists one path twice, with different content")
    return found


def run_id_in(seal: Json) -> str | None:
    return None if seal["run_id"] is None else str(seal["run_id"])


def require_sealed(state: Json) -> None:
    if state != "sealed":
        raise Malformed("does not say that the run is sealed")


def limitations_in(seal: Json) -> list[str]:
    """Pointers to what a seal's `completeness` admits. Anything but a list there is one limitation."""
    completeness = seal.get("completeness")
    if type(completeness) is not dict:
        return [] if completeness is None else ["/completeness"]
    listed = completeness.get("limitations")
    if not listed:
        return [] if completeness.get("complete", True) is True else ["/completeness/complete"]
    if type(listed) is list:
        return [f"/completeness/limitations/{n}" for n in range(len(listed))]
    return ["/completeness/limitations"]
