"""`verify --deep`: the documents against the schemas that the bundle carries, offline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence.schema_check import compile_schema
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.bundle.reader.bundle import Bundle
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json


def _schemas(bundle: Bundle) -> dict[str, list[Callable[[Json], bool]]]:
    schemas = defaultdict(list)
    try:
        for entry in bundle.dictionary()["contracts"]:
            member = bundle.member(entry["schema"])
            limits.require(member.size, limits.DOCUMENT_BYTES, f"The size of {member.path}")
            schemas[entry["contract"]].append(compile_schema(bundle.read(member.path)))
    except (strict_json.JsonError, ValueError):
        raise Code.BUNDLE_MALFORMED(f"A schema that {paths.DICTIONARY} names cannot be used offline.") from None
    return schemas


def check_documents(bundle: Bundle) -> int:
    """Return how many documents were checked. Any that fails must be one that the bundle discloses."""
    schemas, checked = _schemas(bundle), 0
    codes = (Limitation.NONCONFORMING.code, Limitation.NOT_VALIDATED.code)
    disclosed = {(row.source, (row.at or "").split("/")[:2][-1]) for row in bundle.limitations() if row.code in codes}
    whole_files = {source for source, _ in disclosed}
    for document in bundle.documents():
        digest, tests = document.member.digest, schemas.get(document.contract, ())
        checked += bool(tests)
        if document.position is None and digest in whole_files:
            continue
        if document.position is not None and (digest, str(document.position)) in disclosed:
            continue
        try:
            conforms = any(test(document.value) for test in tests)
        except ValueError:
            conforms = False
        if not conforms:
            raise Code.BUNDLE_NONCONFORMING(
                f"{document.member.path} passes no {document.contract} schema in the bundle, and no row says so."
            )
    return checked
