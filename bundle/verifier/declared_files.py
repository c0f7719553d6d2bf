"""Checking that the files which the export made are those that the envelope and the dictionary name."""

from __future__ import annotations

from collections.abc import Mapping

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import Member
from evibag.cas.base import strict_json

_REQUIRED = (paths.README, paths.DICTIONARY, paths.LIMITATIONS, paths.VALIDATION)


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


def check_declared_files(members: Mapping[str, Member], dictionary: bytes, envelope: Envelope) -> None:
    for path in (*_REQUIRED, *(paths.schema_path("packaging", name) for name in envelope.profile.schemas)):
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
