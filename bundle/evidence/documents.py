"""Recognising sealed documents and the content that they point to, without RAES.

A document is known by its own `schema_version`, never by its name or role. Nothing here assumes
that it conforms, and nothing here returns free text that could reach new metadata, except a URI.
"""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.metadata.classes import SENSITIVITIES
from evibag.bundle.profiles.registry import WRITTEN
from evibag.cas.base.digest import HEX_LENGTH
from evibag.cas.base.strict_json import Json

RAES_CONTRACTS = WRITTEN.contracts
_MEDIA_TYPES = {name: name for name in WRITTEN.media_types}
_CONTAINERS = frozenset({dict, list})
_HEX = re.compile("[0-9a-fA-F]+")

Steps = tuple[str | int, ...]


class Pointer(NamedTuple):
    """A place where a document names bytes. A record's content may lack a usable checksum."""

    checksum: str | None
    uri: str | None
    size: int | None


def checksum_in(value: Json) -> str | None:
    """Read an `{algorithm, value}` object as `algorithm:hex`, in lowercase."""
    try:
        algorithm, digits = value["algorithm"].lower(), value["value"]
        valid = len(digits) == HEX_LENGTH[algorithm] and _HEX.fullmatch(digits)
    except (AttributeError, KeyError, TypeError):
        return None
    return f"{algorithm}:{digits.lower()}" if valid else None


def media_type_in(value: Json) -> str | None:
    """A declared media type, if it is a well-known one: any other is free text."""
    if type(value) is not str:
        return None
    return _MEDIA_TYPES.get(value) or _MEDIA_TYPES.get(value.partition(";")[0].strip().lower())


def sensitivity_in(holder: Json) -> str | None:
    """A declared sensitivity. One that RAES does not define counts as the strictest."""
    value = holder.get("sensitivity")
    if value is None:
        return None
    return SENSITIVITIES[SENSITIVITIES.index(value) if value in SENSITIVITIES else -1]


def state_in(value: Json) -> str | None:
    """A record's `redaction_state`, however it is spelled."""
    return value.strip().lower() if type(value) is str else None


def contract_of(value: Json) -> str | None:
    version = value.get("schema_version") if type(value) is dict else None
    known = type(version) is str and (version in RAES_CONTRACTS or version in paths.ROLE_OF_CONTRACT)
    return version if known else None


def raes_documents(value: Json, contracts: Container[str | None] = RAES_CONTRACTS) -> list[tuple[Steps, str, Json]]:
    """Each RAES document in a file's value, with its place and its contract."""
    if type(value) is not list:
        return [((), value["schema_version"], value)] if contract_of(value) in contracts else []
    return [((at,), item["schema_version"], item) for at, item in enumerate(value) if contract_of(item) in contracts]


def role_of(contracts: list[str]) -> str:
    return (
        paths.ROLE_OF_CONTRACT.get(contracts[0], paths.OTHER_DOCUMENT) if len(contracts) == 1 else paths.OTHER_DOCUMENT
    )


def _points(part: Json) -> bool:
    return bool(("checksum" in part and "uri" in part) or part.get("content_checksum") or part.get("content_uri"))


def holders_in(value: Json) -> list[Json]:
    """Every artifact reference and content pointer, wherever it is in the value, outermost first."""
    found = []
    pending = [value] if type(value) in _CONTAINERS else []
    for part in pending:
        if type(part) is dict:
            if ("uri" in part or "content_checksum" in part or "content_uri" in part) and _points(part):
                found.append(part)
            part = part.values()
        for child in part:
            if type(child) is not str and type(child) in _CONTAINERS:
                pending.append(child)
    return found


def pointer_in(holder: Json) -> Pointer:
    if "checksum" in holder and "uri" in holder:
        checksum, uri = holder["checksum"], holder["uri"]
    else:
        checksum, uri = holder.get("content_checksum"), holder.get("content_uri")
    size = holder.get("size_bytes")
    return Pointer(checksum_in(checksum), uri if type(uri) is str else None, size if type(size) is int else None)


def content_checksums(record: Json) -> list[str | None]:
    """The checksum of each pointer to an evidence record's own content."""
    return [pointer_in(holder).checksum for holder in holders_in(record.get("raw_content"))]
