"""Reading a marker: the unsigned list of a run's files and checksums that the run's producer wrote.

Each producer has its own form, which is recognised from the content. An unknown form is reported as unknown, and not
as damage. To add a form, write a function that reads it into a `Marker`, and list it in `FORMS`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from evibag.bundle.codes import Code, SealCode
from evibag.bundle.evidence.documents import checksum_in, media_type_in
from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.json_parts import LongArray, read_long
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import is_relative_path

NAME = "seal.json"
"""A file of this name is a marker whatever it holds."""
INVENTORY_NAME = "inventory.json"
"""The RAES adapters' marker. Other programs use this name too, so the content decides."""
NAMES = (NAME, INVENTORY_NAME)
"""If a folder has both, the first is its marker."""
LFS_POINTER = b"version https://git-lfs"

_OUTCOME = "outcome.json"
_ADAPTERS_FIELDS = {"path", "sha256", "size_bytes"}
_ADAPTERS_RUN_RECORD = re.compile(r"(?:(.+)/)?runs/[^/]+/run\.json")
# Any other schema_version is free text from the run, which no message quotes.
_NAMES_A_FORM = re.compile(r"[A-Za-z0-9._-]{1,64}/v[0-9][A-Za-z0-9.]{0,15}")
_LOOKS_LIKE_AN_INVENTORY = re.compile(rb'^\W{0,64}"artifacts"\s*:\s*\[|"artifacts"\s*:\s*\[.*"sha256"', re.DOTALL)


class _Malformed(ValueError):
    """A marker breaks a rule of its form. The text completes the sentence "The marker ..."."""


class Listing(NamedTuple):
    """A file that a seal lists. The checksum is None only while `evibag seal` has yet to compute it."""

    path: str
    checksum: str | None
    size: int | None = None
    media_type: str | None = None


class Marker(NamedTuple):
    """A parsed marker, of any form."""

    name: str
    """Its file name in the run."""
    run_id: str | None
    run_record: str | None
    """The checksum of the listed file that tells how the run went."""
    inventory: list[Listing]
    limitations: list[str]
    """JSON Pointers to where it lists a limitation or says that it is incomplete."""


class Form(NamedTuple):
    """One producer's kind of marker. `read` may raise `KeyError` or `TypeError` for a malformed one."""

    name: str
    """The name of its file."""
    title: str
    """Its `schema_version`, or a description if it has none."""
    read: Callable[[Json], Marker]


def _listings(name: str, entries: Json, checksum_of: Callable[[Json], Json]) -> list[Listing]:
    """Validate the entries of the marker `name`. `checksum_of` returns an entry's `{algorithm, value}` object."""
    found = []
    for entry in entries:
        path, size, checksum = entry["path"], entry["size_bytes"], checksum_in(checksum_of(entry))
        if not is_relative_path(path) or path == name:
            raise _Malformed(f"lists {shown(path)}, which is not a plain path to another file inside the run")
        if checksum is None or type(size) is not int or size < 0:
            raise _Malformed(f"gives {shown(path)} no valid checksum and size")
        if size > limits.MEMBER_BYTES:
            limits.require(size, limits.MEMBER_BYTES, f"The size of {shown(path)}")
        found.append(Listing(path, checksum, size, media_type_in(entry.get("media_type"))))
    limits.require(len(found), limits.MEMBERS, "The number of sealed files")
    paths = len({listing.path for listing in found})
    if paths != len(found) and paths != len({listing[:3] for listing in found}):
        raise _Malformed("lists one path twice, with different content")
    return found


def _run_id(seal: Json) -> str | None:
    return None if seal["run_id"] is None else str(seal["run_id"])


def _require_sealed(state: Json) -> None:
    if state != "sealed":
        raise _Malformed("does not say that the run is sealed")


def _limitations(seal: Json) -> list[str]:
    """JSON Pointers to the limitations in a seal's `completeness`. A value that is no list counts as one."""
    completeness = seal.get("completeness")
    if type(completeness) is not dict:
        return [] if completeness is None else ["/completeness"]
    listed = completeness.get("limitations")
    if not listed:
        return [] if completeness.get("complete", True) is True else ["/completeness/complete"]
    if type(listed) is list:
        return [f"/completeness/limitations/{n}" for n in range(len(listed))]
    return ["/completeness/limitations"]


def _read_aptl(seal: Json) -> Marker:
    """Read APTL's marker, which LilRAE also writes."""
    _require_sealed(seal["seal_state"])
    inventory = _listings(NAME, seal["inventory"], lambda entry: entry["checksum"])
    return Marker(NAME, _run_id(seal), seal["run_record_digest"].lower(), inventory, _limitations(seal))


def _bigrae_inventory(seal: Json) -> list[Listing]:
    """Read BigRAE's entries. Its models have defaults for `seal_state` and `algorithm`, so either may be absent."""
    _require_sealed(seal.get("seal_state", "sealed"))
    return _listings(NAME, seal["inventory"], lambda entry: {"algorithm": "sha256", **entry["checksum"]})


def _read_bigrae_trial(seal: Json) -> Marker:
    record = seal["run_record_digest"].lower()
    return Marker(NAME, _run_id(seal), record, _bigrae_inventory(seal), _limitations(seal))


def _read_bigrae_assigned_trial(seal: Json) -> Marker:
    outcome, inventory = seal["outcome_digest"].lower(), _bigrae_inventory(seal)
    if not any(listing.path == _OUTCOME and listing.checksum == outcome for listing in inventory):
        raise _Malformed(f"does not list an {_OUTCOME} with its outcome_digest")
    return Marker(NAME, _run_id(seal), outcome, inventory, _limitations(seal))


def _read_adapters(value: Json) -> Marker:
    """Read the RAES adapters' marker, which names neither its form nor a run."""
    listed = _listings(
        INVENTORY_NAME, value["artifacts"], lambda entry: {"algorithm": "sha256", "value": entry["sha256"]}
    )
    return Marker(INVENTORY_NAME, None, None, listed, [])


_ADAPTERS = Form(INVENTORY_NAME, "the RAES adapters' inventory", _read_adapters)
FORMS = (
    Form(NAME, "aptl.run-seal/v1", _read_aptl),
    Form(NAME, "bigrae.trial-seal/v1", _read_bigrae_trial),
    Form(NAME, "bigrae.assigned-trial-seal/v1", _read_bigrae_assigned_trial),
    _ADAPTERS,
)


def _form_of(value: Json) -> Form | None:
    """Recognise a marker by its `schema_version` or, for the adapters' inventory, by its shape."""
    if type(value) is not dict:
        return None
    if "schema_version" in value:
        return next((form for form in FORMS if form is not _ADAPTERS and form.title == value["schema_version"]), None)
    artifacts: Json = value.get("artifacts")
    entries = (entry for entry in artifacts if type(entry) is dict) if type(artifacts) in (list, LongArray) else ()
    # Two fields of the three suffice, so that a marker that has lost one is called damaged and not ignored.
    return (
        _ADAPTERS if any("sha256" in entry and len(_ADAPTERS_FIELDS & entry.keys()) > 1 for entry in entries) else None
    )


def folder_of_marker(path: str) -> str | None:
    """If `path` is FOLDER/runs/ID/run.json, return FOLDER, where the RAES adapters put their marker. Else None."""
    record = _ADAPTERS_RUN_RECORD.fullmatch(path)
    return (record[1] or "") if record else None


def is_marker(name: str, data: bytes) -> bool:
    """True if a file with one of the `NAMES` is meant as a marker, even a damaged one."""
    if name == NAME:
        return True
    try:
        form = _form_of(strict_json.parse_lenient(data))
    except strict_json.JsonError:
        head = data[:4096].replace(b"\0", b"")  # It may have been saved as UTF-16.
        return head.startswith(LFS_POINTER) or bool(_LOOKS_LIKE_AN_INVENTORY.search(head))
    return form is not None and form.name == name


def _unknown(value: Json, where: str) -> EvibagError:
    """The error for a marker of an unknown form."""
    version = value.get("schema_version") if type(value) is dict else None
    if type(version) is not str:
        said = "a form without a schema_version"
    else:
        said = f"the form {shown(version)}" if _NAMES_A_FORM.fullmatch(version) else "a form of an unknown name"
    known = ", ".join(form.title for form in FORMS)
    return SealCode.UNKNOWN_FORM(f"{where} is in {said}, which this evibag does not read. It reads {known}.")


def _malformed(where: str, cause: object) -> EvibagError:
    return Code.SEAL_MALFORMED(f"{where} {cause}.", "Restore it from a good copy of the run.")


def parse_marker(data: bytes, path: str | None = None) -> Marker:
    """Parse a marker of any known form. If `path` is given, its file name must be the form's.

    Raises `seal.unknown-form` or `seal.malformed`.
    """
    where = shown(path) if path else "The run's marker"

    def read(value: Json) -> Marker:
        form = _form_of(value)
        if form is None or (path and path.rpartition("/")[2] != form.name):
            raise _unknown(value, where)
        try:
            return form.read(value)
        except _Malformed as error:
            cause = str(error)
        except (AttributeError, KeyError, TypeError):
            cause = f"lacks a field of {form.title}, or has one of the wrong type"
        raise _malformed(shown(path or form.name), cause)

    if data.startswith(LFS_POINTER):
        raise Code.SEAL_MALFORMED(f"{where} is a Git LFS pointer.", "Run `git lfs pull`.")
    try:
        return read_long(data, ("inventory", "artifacts"), read)
    except strict_json.JsonError as error:
        raise _malformed(where, error) from None
