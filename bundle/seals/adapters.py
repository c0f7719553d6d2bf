"""The RAES adapters' marker. It names neither its form nor a run, so it is known by its shape."""

from __future__ import annotations

import re

from evibag.bundle.seals import form
from evibag.bundle.seals.form import Form, Marker
from evibag.cas.base.json_parts import LongArray
from evibag.cas.base.strict_json import Json

_NAME = "inventory.json"
_FIELDS = {"path", "sha256", "size_bytes"}
_RUN_RECORD = re.compile(r"(?:(.+)/)?runs/[^/]+/run\.json")


def folder_of_marker(path: str) -> str | None:
    """Where the marker belongs, if `path` is that of a run's record: the adapters keep that two folders below."""
    record = _RUN_RECORD.fullmatch(path)
    return (record[1] or "") if record else None


def _recognises(value: dict[str, Json]) -> bool:
    artifacts: Json = value.get("artifacts")
    if "schema_version" in value or type(artifacts) not in (list, LongArray):
        return False
    # Two fields of the three suffice, so that a marker that has lost one is called damaged and not ignored.
    return any(type(entry) is dict and "sha256" in entry and len(_FIELDS & entry.keys()) > 1 for entry in artifacts)


def _read(value: Json) -> Marker:
    listed = form.listings(_NAME, value["artifacts"], lambda entry: {"algorithm": "sha256", "value": entry["sha256"]})
    return Marker(_NAME, None, None, listed, [])


INVENTORY = Form(_NAME, "the RAES adapters' inventory", _recognises, _read)
