"""Checking that the files which the export made are those that the envelope and the dictionary name."""

from __future__ import annotations

from collections.abc import Mapping

from cas import strict_json
from stages.bundle import packaging, paths
from stages.bundle.codes import Code
from stages.bundle.envelope import Envelope
from stages.bundle.rows import Member

_REQUIRED = (
    *(paths.README, paths.DICTIONARY, paths.LIMITATIONS, paths.VALIDATION),
    *(paths.schema_path("packaging", name) for name in packaging.SHAPES),
)


def _described(dictionary: bytes, members: Mapping[str, Member], envelope: Envelope) -> bool:
    value = strict_json.parse_lenient(dictionary)
    contracts, projections = value["contracts"], value["projections"]
    tables = {table["path"]: entry["mapping"] for entry in projections for table in entry["tables"]}
    return (
        all(
            members[entry["schema"]].digest == entry["digest"] and members[entry.get("publication", entry["schema"])]
            for entry in contracts
        )
        and tuple(entry["mapping"] for entry in projections) == envelope.projections
        and tables
        == {path: member.mapping for path, member in members.items() if member.mapping or member.role == "projection"}
        and all(
            path.startswith(paths.projection_path(mapping.partition("@")[0], "")) for path, mapping in tables.items()
        )
    )


def check_generated(members: Mapping[str, Member], dictionary: bytes, envelope: Envelope) -> None:
    for path in _REQUIRED:
        if path not in members:
            raise Code.BUNDLE_MALFORMED(f"The inventory lacks {path}.")
    for path, digest in (
        (paths.MARKER, envelope.account.marker),
        (paths.RUN_ATTESTATION, envelope.account.attestation),
    ):
        if (members[path].digest if path in members else None) != digest:
            raise Code.BUNDLE_UNBOUND(f"{path} is not the one that {paths.ENVELOPE} names.")
    try:
        described = _described(dictionary, members, envelope)
    except (AttributeError, KeyError, TypeError, strict_json.JsonError):
        described = False
    if not described:
        raise Code.BUNDLE_MALFORMED(
            f"The bundle's schemas and projections are not those that {paths.DICTIONARY} and {paths.ENVELOPE} declare."
        )
