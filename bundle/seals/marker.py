"""A marker: a producer's own, unsigned list of a run's files and their checksums, in any known form.

The form is told from the bytes. One that is not known is named as that, and never as damage.
"""

from __future__ import annotations

import re

from evibag.bundle.codes import Code
from evibag.bundle.seals import adapters, aptl, bigrae
from evibag.bundle.seals.codes import SealCode
from evibag.bundle.seals.form import Form, Listing, Malformed, Marker
from evibag.cas.base import strict_json
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.json_parts import read_long
from evibag.cas.base.strict_json import Json

__all__ = ["LFS_POINTER", "NAME", "NAMES", "Listing", "Marker", "is_marker", "parse_marker"]

FORMS = (
    aptl.RUN_SEAL,
    bigrae.TRIAL_SEAL,
    bigrae.ASSIGNED_TRIAL_SEAL,
    adapters.INVENTORY,
)
NAMES = tuple(dict.fromkeys(form.name for form in FORMS))
"""Where a folder has several, the first is its marker."""
NAME = NAMES[0]
"""A file of this name is a marker whatever it holds. The others are common names, which other programs use too."""

LFS_POINTER = b"version https://git-lfs"
# Any other schema_version is free text from the run, which no message quotes.
_NAMES_A_FORM = re.compile(r"[A-Za-z0-9._-]{1,64}/v[0-9][A-Za-z0-9.]{0,15}")
_LOOKS_LIKE_AN_INVENTORY = re.compile(rb'^\W{0,64}"artifacts"\s*:\s*\[|"artifacts"\s*:\s*\[.*"sha256"', re.DOTALL)


def _form_of(value: Json) -> Form | None:
    return next((form for form in FORMS if type(value) is dict and form.recognises(value)), None)


def is_marker(name: str, data: bytes) -> bool:
    """Whether a file with one of the `NAMES` is meant as a marker, sound or not."""
    if name == NAME:
        return True
    try:
        form = _form_of(strict_json.parse_lenient(data))
    except strict_json.JsonError:
        head = data[:4096].replace(b"\0", b"")  # It may have been saved as UTF-16.
        return head.startswith(LFS_POINTER) or bool(_LOOKS_LIKE_AN_INVENTORY.search(head))
    return form is not None and form.name == name


def _unknown(value: Json, where: str) -> EvibagError:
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
    """Read a marker of any form. If its `path` is given, the form must be one that is kept under that name."""
    where = shown(path) if path else "The run's marker"

    def read(value: Json) -> Marker:
        form = _form_of(value)
        if form is None or (path and path.rpartition("/")[2] != form.name):
            raise _unknown(value, where)
        try:
            return form.read(value)
        except Malformed as error:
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
